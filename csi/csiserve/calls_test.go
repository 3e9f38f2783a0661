package csiserve_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/volumetest"
)

func (d *driver) stage(handle, path string) error {
	return d.adapter.MountDevice(d.t.Context(), volume.MountDeviceRequest{Spec: d.spec(handle), StagingPath: path})
}

func (d *driver) spec(handle string) *volume.Spec {
	return &volume.Spec{Driver: d.adapter.GetPluginName(), Handle: handle}
}

func TestAdvertisesWhatThePluginHas(t *testing.T) {
	fake := func(cfg volumetest.FakeConfig) volume.VolumePlugin { return volumetest.NewFake(t, cfg).Plugin() }
	for _, p := range []volume.VolumePlugin{
		emptydir.New(), &probe{}, fake(volumetest.FakeConfig{Attach: true}), fake(volumetest.FakeConfig{Stage: true, Stats: true}),
		fake(volumetest.FakeConfig{Create: true, Snapshot: true}), fake(volumetest.FakeConfig{Expand: true}),
	} {
		d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
		want, err := volume.Capabilities(t.Context(), p)
		d.NoError(err)
		got, err := volume.Capabilities(t.Context(), d.adapter)
		d.NoError(err)
		for f, answer := range want.Features {
			if f != capability.Block { // CSI cannot say
				d.Equal(answer.Verdict, got.Features[f].Verdict, "%T: %s", p, f)
			}
		}
		_, err = d.GetCapacity(t.Context(), &pb.GetCapacityRequest{})
		d.gets(codes.Unimplemented, err)
	}
}

func TestErrorsSurviveTheSocket(t *testing.T) {
	p, plain := &probe{}, errors.New("plain")
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	for _, c := range []struct{ sent, cause error }{
		{volume.Refuse(volume.ErrInvalid), volume.ErrInvalid},
		{volume.Refuse(volume.ErrConflict), volume.ErrConflict},
		{volume.Postpone(volume.ErrConflict), volume.ErrConflict},
		{volume.Postpone(volume.ErrNotFound), volume.ErrNotFound},
		{volume.Postpone(volume.ErrExhausted), volume.ErrExhausted},
		{volume.Refuse(errors.ErrUnsupported), errors.ErrUnsupported},
		{volume.Refuse(fs.ErrPermission), fs.ErrPermission},
		{volume.ErrPending, volume.ErrPending},
		{volume.ErrUnavailable, volume.ErrUnavailable},
		{context.DeadlineExceeded, context.DeadlineExceeded},
		{volume.Refuse(plain), nil}, {volume.Postpone(plain), nil}, {plain, nil},
		// These may have had an effect, which matters more than their cause.
		{volume.ErrInvalid, nil}, {volume.ErrNotFound, nil}, {volume.ErrExhausted, nil},
	} {
		on(p, func(volume.AttachRequest) error { return c.sent })
		_, err := d.adapter.Attach(t.Context(), volume.AttachRequest{Spec: d.spec("v")})
		d.ErrorContains(err, c.sent.Error())
		d.Equal(volume.MayHaveHappened(c.sent), volume.MayHaveHappened(err), "%v", err)
		d.Equal(volume.Retryable(c.sent), volume.Retryable(err), "%v", err)
		if c.cause != nil {
			d.ErrorIs(err, c.cause)
		}
	}
}

func TestRequestsArriveWholeAndStayPrivate(t *testing.T) {
	const label = "system_u:object_r:container_file_t:s0:c1,c2"
	for _, inSecret := range []bool{false, true} {
		p, ctx := &probe{}, t.Context()
		d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
		a := csi.New("probe.test", d.cfg.Endpoint, csi.WithSettings(volume.DriverSettings{
			WorkloadInfo: true, TokenRequests: []volume.TokenRequest{{Audience: "vault"}}, TokensInSecret: inSecret,
		}))
		t.Cleanup(func() { _ = a.Close() })
		spec := &volume.Spec{
			Driver: "probe.test", Handle: "v", AccessMode: volume.ReadOnlyMany, FSType: "xfs",
			Attributes: map[string]string{"pool": "private-pool"}, MountOptions: []string{"key=private-option"},
		}
		req := volume.SetUpRequest{
			Spec: spec, TargetPath: d.path("target"), StagingPath: d.path("staging"), ReadOnly: true,
			Secret: volume.Secret{"password": "private-secret"}, FSGroup: new(int64(2000)), SELinuxLabel: label,
			WorkloadInfo: volume.WorkloadInfo{Name: "web", Namespace: "shop", UID: "u", ServiceAccount: "sa"},
			Tokens:       map[string]volume.Token{"vault": {Value: "private-token", Expires: time.Unix(2e9, 0).UTC()}},
		}
		var err error
		req.Attachment, err = a.Attach(ctx, volume.AttachRequest{Spec: spec, Secret: req.Secret})
		d.NoError(err)
		d.NoError(a.MountDevice(ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: req.StagingPath, Secret: req.Secret}))
		d.NoError(a.SetUp(ctx, req))
		want, calls := req, p.take()
		want.Spec, want.Attachment = spec.Clone(), probeAttachment
		want.Spec.Driver = "test/probe"
		d.True(calls[1].(volume.MountDeviceRequest).NoFormat)
		d.Equal(want, calls[2])

		// The bare client scrubs nothing, and a teardown does not even carry what is echoed.
		on(p, func(r volume.TearDownRequest) error {
			return fmt.Errorf("echo %v %v", r.Spec.Attributes, r.Spec.MountOptions)
		})
		err = d.unpublish("v", req.TargetPath)
		d.ErrorContains(err, "echo")
		d.NotContains(err.Error(), "private-")
		on(p, func(r volume.SetUpRequest) error {
			return fmt.Errorf("echo %s %s", r.Secret["password"], r.Tokens["vault"].Value)
		})
		d.ErrorContains(a.SetUp(ctx, req), "echo")
		health, err := d.NodeGetVolumeHealth(ctx, &pb.NodeGetVolumeHealthRequest{VolumeId: "v"})
		d.NoError(err)
		d.Contains(health.String(), "lost")
		told := fmt.Sprint(health, d.logs.All())
		d.Contains(told, "echo")
		d.NotContains(told, "private-")
		state, err := os.ReadFile(d.path("state/csiserve.db"))
		d.NoError(err)
		d.Contains(string(state), "private-pool")
		d.NotRegexp("private-(secret|token)", string(state))
	}
}

func TestPagesSurviveChanges(t *testing.T) {
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: volumetest.NewFake(t, volumetest.FakeConfig{Create: true}).Plugin()})
	for _, name := range []string{"c", "a", "b"} {
		_, err := d.adapter.CreateVolume(t.Context(), volume.CreateVolumeRequest{Name: name, Spec: d.spec("")})
		d.NoError(err)
	}
	first, err := d.ListVolumes(t.Context(), &pb.ListVolumesRequest{MaxEntries: 2})
	d.NoError(err)
	d.Len(first.Entries, 2)
	d.NoError(d.adapter.DeleteVolume(t.Context(), volume.DeleteVolumeRequest{Spec: d.spec("volume-a")}))
	rest, err := d.ListVolumes(t.Context(), &pb.ListVolumesRequest{MaxEntries: 2, StartingToken: first.NextToken})
	d.NoError(err)
	d.Len(rest.Entries, 1)
	d.Equal("volume-c", rest.Entries[0].Volume.VolumeId)
	d.Empty(rest.NextToken)
	_, err = d.ListVolumes(t.Context(), &pb.ListVolumesRequest{StartingToken: "2"})
	d.gets(codes.Aborted, err)
}

func TestNodeLocal(t *testing.T) {
	p, ctx := &probe{}, t.Context()
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p, NodeLocal: true})
	node, err := d.adapter.NodeInfo(ctx)
	d.NoError(err)
	d.Equal(volume.NodeInfo{ID: "here", Topology: map[string]string{"probe.test/node": "here"}, MaxVolumes: 5, MountGroup: true}, node)
	v, err := d.adapter.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "v", Spec: d.spec(""), Topology: node.Topology})
	d.NoError(err)
	d.Equal([]map[string]string{node.Topology}, v.Topology)
	d.Empty(p.take()[0].(volume.CreateVolumeRequest).Topology)
	_, err = d.adapter.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "w", Spec: d.spec(""), Topology: map[string]string{"probe.test/node": "there"}})
	d.ErrorIs(err, volume.ErrExhausted)
	d.Empty(p.take())
}

// kubelet sends no unstage after an error that it takes for final.
func TestFailedStageLeavesNothingAttached(t *testing.T) {
	for _, failure := range []error{errors.New("half done"), volume.Refuse(volume.ErrInvalid)} {
		p := &probe{}
		d := start(t, mounttest.New(t), csiserve.Config{Plugin: p, AttachOnStage: true})
		on(p, func(volume.MountDeviceRequest) error { return failure })
		d.Error(d.stage("v", d.path("staging")))
		calls := p.take()
		d.IsType(volume.AttachRequest{}, calls[0])
		d.IsType(volume.DetachRequest{}, calls[len(calls)-1])
		d.NoError(d.adapter.UnmountDevice(t.Context(), volume.UnmountDeviceRequest{Spec: d.spec("v"), StagingPath: d.path("staging")}))
		d.Empty(p.take(), "it is forgotten")
	}
}

func TestGroupSnapshotsAndModify(t *testing.T) {
	p, ctx := &probe{}, t.Context()
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	groups := pb.NewGroupControllerClient(d.conn)
	taken, err := d.adapter.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: "g", Specs: []*volume.Spec{d.spec("v")}})
	d.NoError(err)
	d.Equal(volume.GroupSnapshot{ID: "g", Ready: true, Members: []volume.Snapshot{{ID: "s", Volume: "v", Ready: true, Group: "g"}}}, taken)
	got, err := groups.GetVolumeGroupSnapshot(ctx, &pb.GetVolumeGroupSnapshotRequest{GroupSnapshotId: "g"})
	d.NoError(err)
	d.Equal("s", got.GroupSnapshot.Snapshots[0].SnapshotId)
	d.NoError(d.adapter.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{"s"}}))
	_, err = groups.GetVolumeGroupSnapshot(ctx, &pb.GetVolumeGroupSnapshotRequest{GroupSnapshotId: "g"})
	d.gets(codes.NotFound, err)

	iops := map[string]string{"iops": "100"}
	d.NoError(d.adapter.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: d.spec("v"), MutableParameters: iops}))
	d.Equal([]any{
		volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{"s"}},
		volume.ModifyVolumeRequest{Spec: &volume.Spec{Driver: "test/probe", Handle: "v"}, MutableParameters: iops},
	}, p.take()[1:])
}

// picky cannot describe a volume without its attributes.
type picky struct{ probe }

func (*picky) Describe(spec *volume.Spec) (volume.Traits, error) {
	if spec.Attributes["pool"] == "" {
		return volume.Traits{}, volume.Refuse(volume.ErrInvalid)
	}
	return volume.Traits{}, nil
}

func TestInversesRepeatOnceTheSpecIsForgotten(t *testing.T) {
	p, ctx := &picky{}, t.Context()
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	spec := d.spec("")
	v, err := d.adapter.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "v", Spec: spec})
	d.NoError(err)
	spec.Handle, spec.Attributes = v.Handle, v.Attributes
	_, err = d.adapter.Attach(ctx, volume.AttachRequest{Spec: spec})
	d.NoError(err)
	for range 2 {
		d.NoError(d.adapter.Detach(ctx, volume.DetachRequest{Spec: spec}))
		d.NoError(d.adapter.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec}))
	}
	d.Len(p.take(), 4, "a spec that the plugin refuses is not acted on")
}

func TestALimitOnSizeLeaksNoVolume(t *testing.T) {
	d := start(t, mounttest.KernelWithDisks(t), csiserve.Config{Plugin: image.New()})
	create := func(name string, least, most int64) error {
		_, err := d.CreateVolume(t.Context(), &pb.CreateVolumeRequest{
			Name: name, VolumeCapabilities: []*pb.VolumeCapability{mounted()},
			CapacityRange: &pb.CapacityRange{RequiredBytes: least, LimitBytes: most},
		})
		return err
	}
	d.NoError(create("at most", 0, 5e6))
	d.gets(codes.AlreadyExists, create("at most", 1e6, 2e6))
	d.gets(codes.OutOfRange, create("exactly", 5e6, 5e6))
	listed, err := d.ListVolumes(t.Context(), &pb.ListVolumesRequest{})
	d.NoError(err)
	d.Len(listed.Entries, 1)
	d.EqualValues(4<<20, listed.Entries[0].Volume.CapacityBytes)
}
