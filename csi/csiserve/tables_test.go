package csiserve_test

import (
	"context"
	"os"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// careless gives answers that CSI forbids, and grows only volumes that are not in use.
type careless struct {
	probe
	handles []string
}

var offline = &capability.Provisioner{Features: map[capability.Feature]capability.Answer{capability.ExpandOnline: {Verdict: capability.No}}}

func (*careless) Capabilities(context.Context) (*capability.Provisioner, error)   { return offline, nil }
func (*careless) Capacity(context.Context, volume.CapacityRequest) (int64, error) { return -1, nil }
func (*careless) NodeExpand(context.Context, volume.NodeExpandRequest) error      { return nil }

func (p *careless) ExpandVolume(_ context.Context, r volume.ExpandVolumeRequest) (volume.ExpandVolumeResult, error) {
	return volume.ExpandVolumeResult{}, p.note(r)
}

func (*careless) NodeInfo(context.Context) (volume.NodeInfo, error) {
	return volume.NodeInfo{MaxVolumes: -1, Topology: map[string]string{"zone": "a"}}, nil
}

func (*careless) CreateVolume(context.Context, volume.CreateVolumeRequest) (volume.Volume, error) {
	return volume.Volume{}, nil
}

func (*careless) CreateSnapshot(_ context.Context, r volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	return volume.Snapshot{ID: r.Parameters["id"], Size: -1}, nil
}

func (p *careless) DeleteSnapshot(_ context.Context, r volume.DeleteSnapshotRequest) error {
	return p.note(r)
}

func (p *careless) ListVolumes(context.Context, volume.ListVolumesRequest) (all []volume.Volume, _ error) {
	for _, handle := range p.handles {
		all = append(all, volume.Volume{Handle: handle, Size: -1, Topology: []map[string]string{{"zone": "a"}}})
	}
	return all, nil
}

func errOf[T any](_ T, err error) error { return err }

func TestRepliesKeepToCSI(t *testing.T) {
	d, ctx := start(t, mounttest.New(t), csiserve.Config{Plugin: &careless{handles: []string{"v"}}}), t.Context()
	node, err := d.NodeGetInfo(ctx, &pb.NodeGetInfoRequest{})
	d.NoError(err)
	d.Zero(node.MaxVolumesPerNode)
	d.Nil(node.AccessibleTopology, "topology is not advertised")
	room, err := d.GetCapacity(ctx, &pb.GetCapacityRequest{})
	d.NoError(err)
	d.Zero(room.AvailableCapacity)
	list, err := d.ListVolumes(ctx, &pb.ListVolumesRequest{})
	d.NoError(err)
	d.Zero(list.Entries[0].Volume.CapacityBytes)
	d.Empty(list.Entries[0].Volume.AccessibleTopology)
	taken, err := d.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{Name: "s", SourceVolumeId: "v", Parameters: map[string]string{"id": "s"}})
	d.NoError(err)
	d.Zero(taken.Snapshot.SizeBytes)
	d.Equal("v", taken.Snapshot.SourceVolumeId)
}

func TestNoReplyLacksItsID(t *testing.T) {
	d, ctx := start(t, mounttest.New(t), csiserve.Config{Plugin: &careless{}}), t.Context()
	for _, err := range []error{
		errOf(d.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{Name: "s", SourceVolumeId: "v"})),
		errOf(d.CreateVolume(ctx, &pb.CreateVolumeRequest{Name: "v", VolumeCapabilities: []*pb.VolumeCapability{mounted()}})),
	} {
		d.gets(codes.Internal, err)
		d.ErrorContains(err, "no id")
	}
}

func TestPageTokensAreShort(t *testing.T) {
	long := strings.Repeat("x", volume.MaxHandleSize-1)
	p := &careless{handles: []string{long + "a", long + "b", long[:61], long[:62], "z"}}
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	var got []string
	token := ""
	for range p.handles {
		page, err := d.ListVolumes(t.Context(), &pb.ListVolumesRequest{MaxEntries: 1, StartingToken: token})
		d.NoError(err)
		got, token = append(got, page.Entries[0].Volume.VolumeId), page.NextToken
		d.LessOrEqual(len(token), 128)
	}
	d.Empty(token)
	d.ElementsMatch(p.handles, got)
}

func TestDeletingWhatIsGoneSucceeds(t *testing.T) {
	p, ctx := &careless{}, t.Context()
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	on(&p.probe, func(any) error { return volume.Postpone(volume.ErrNotFound) })
	d.NoError(d.adapter.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: d.spec("v")}))
	d.NoError(d.adapter.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: "s"}))
	d.NoError(d.adapter.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{"s"}}))
	d.Len(p.take(), 3)
}

func TestUnknownVolumeIsNotFound(t *testing.T) {
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: &picky{}})
	d.gets(codes.NotFound, d.adapter.ModifyVolume(t.Context(), volume.ModifyVolumeRequest{Spec: d.spec("v"), MutableParameters: map[string]string{"k": "v"}}))
}

func TestVolumeInUseIsNotDeletedOrGrownOffline(t *testing.T) {
	p, ctx := &careless{}, t.Context()
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	calls := func(want codes.Code) {
		d.gets(want, errOf(d.adapter.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: d.spec("v"), Size: 1})))
		d.gets(want, d.adapter.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: d.spec("v")}))
	}
	d.NoError(d.stage("v", d.path("staging")))
	d.NoError(os.MkdirAll(d.path("staging/data"), 0o700))
	p.take()
	calls(codes.FailedPrecondition)
	d.Empty(p.take())
	d.NoError(os.Remove(d.path("staging/data"))) // as after a reboot, only the record is left
	calls(codes.OK)
}

func TestAttachingAgainDifferentlyAlreadyExists(t *testing.T) {
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: &probe{}})
	attach := func(readOnly bool, c *pb.VolumeCapability) error {
		return errOf(d.ControllerPublishVolume(t.Context(), &pb.ControllerPublishVolumeRequest{VolumeId: "v", NodeId: "here", VolumeCapability: c, Readonly: readOnly}))
	}
	other := mounted()
	other.GetMount().FsType = "xfs"
	d.NoError(attach(false, mounted()))
	d.gets(codes.AlreadyExists, attach(true, mounted()))
	d.gets(codes.AlreadyExists, attach(false, other))
	d.NoError(attach(false, mounted()))
}

func TestGroupMembersMustMatch(t *testing.T) {
	p, ctx := &probe{}, t.Context()
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	d.NoError(errOf(d.adapter.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: "g", Specs: []*volume.Spec{d.spec("v")}})))
	p.take()
	wrong := []string{"s", "another"}
	d.gets(codes.InvalidArgument, errOf(pb.NewGroupControllerClient(d.conn).GetVolumeGroupSnapshot(ctx, &pb.GetVolumeGroupSnapshotRequest{GroupSnapshotId: "g", SnapshotIds: wrong})))
	d.gets(codes.InvalidArgument, d.adapter.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g", Members: wrong}))
	d.NoError(d.adapter.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g"}))
	d.Equal([]any{volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{"s"}}}, p.take())
}

// moody cannot describe the volume "later" yet, and will never take the volume "never".
type moody struct{ probe }

func (*moody) Describe(spec *volume.Spec) (volume.Traits, error) {
	return volume.Traits{}, map[string]error{"later": volume.Postpone(volume.ErrUnavailable), "never": volume.Refuse(volume.ErrInvalid)}[spec.Handle]
}

func TestValidateTellsNoFromFailure(t *testing.T) {
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: &moody{}})
	validate := func(handle string, c *pb.VolumeCapability) (*pb.ValidateVolumeCapabilitiesResponse, error) {
		return d.ValidateVolumeCapabilities(t.Context(), &pb.ValidateVolumeCapabilitiesRequest{VolumeId: handle, VolumeCapabilities: []*pb.VolumeCapability{c}})
	}
	for handle, confirmed := range map[string]bool{"v": true, "never": false} {
		reply, err := validate(handle, mounted())
		d.NoError(err)
		d.Equal(confirmed, reply.Confirmed != nil)
	}
	d.gets(codes.Unavailable, errOf(validate("later", mounted())))
	d.gets(codes.InvalidArgument, errOf(validate("v", &pb.VolumeCapability{})))
}
