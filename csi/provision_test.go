package csi_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/volume"
)

const mib = 1 << 20

type labels = map[string]string

func full(habits ...csitest.Habit) csitest.Config {
	cfg := csitest.Full()
	cfg.Habits = habits
	return cfg
}

func errOf[T any](_ T, err error) error { return err }

func (r *rig) creation(name string, size int64, from volume.Source) volume.CreateVolumeRequest {
	return volume.CreateVolumeRequest{Name: name, Spec: &volume.Spec{Driver: r.Name(), Capacity: size}, Source: from, Secret: r.secret}
}

func (r *rig) create(t *testing.T, name string, size int64, from volume.Source) volume.Volume {
	t.Helper()
	v, err := r.plugin.CreateVolume(t.Context(), r.creation(name, size, from))
	require.NoError(t, err)
	return v
}

// creators has the calls that make something, each with the rig's secret.
func (r *rig) creators(ctx context.Context, name string, parameters labels) map[string]func() error {
	return map[string]func() error{
		"CreateVolume": func() error {
			req := r.creation(name, mib, volume.Source{})
			req.Parameters = parameters
			return errOf(r.plugin.CreateVolume(ctx, req))
		},
		"CreateSnapshot": func() error {
			return errOf(r.plugin.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: name, Spec: r.spec, Parameters: parameters, Secret: r.secret}))
		},
		"CreateVolumeGroupSnapshot": func() error {
			return errOf(r.plugin.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: name, Specs: []*volume.Spec{r.spec}, Parameters: parameters, Secret: r.secret}))
		},
	}
}

func TestProvisioningFromCreateToDelete(t *testing.T) {
	for name, split := range map[string]bool{"unified": false, "split": true} {
		t.Run(name, func(t *testing.T) {
			cfg := full(csitest.LongHandles, csitest.OddCapabilities)
			cfg.Split, cfg.ReadyAfter = split, 1
			r, ctx := newRig(t, cfg), t.Context()
			p := r.plugin
			r.secret = volume.Secret{"key": "sesame"}
			for _, method := range []string{"CreateVolume", "DeleteVolume", "ControllerModifyVolume", "ControllerExpandVolume", "NodeExpandVolume",
				"CreateSnapshot", "DeleteSnapshot", "ListSnapshots", "CreateVolumeGroupSnapshot", "DeleteVolumeGroupSnapshot"} {
				r.RequireSecret(method, r.secret)
			}
			other := r.spec
			v := r.create(t, "a", mib, volume.Source{})
			assert.Equal(t, v, r.create(t, "a", mib, volume.Source{}))
			assert.EqualValues(t, mib, v.Size)
			r.spec = csi.Spec(r.Name(), v.Handle, csi.Options{Attributes: v.Attributes})
			r.must(t, attach, stage, publish)

			grown, err := p.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: r.spec, Size: 2 * mib, Secret: r.secret})
			require.NoError(t, err)
			assert.Equal(t, volume.ExpandVolumeResult{Size: 2 * mib, NodeExpand: true}, grown)
			require.NoError(t, p.NodeExpand(ctx, volume.NodeExpandRequest{Spec: r.spec, Path: r.target, StagingPath: r.staging, Size: 2 * mib, Secret: r.secret}))
			require.NoError(t, p.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: r.spec, MutableParameters: labels{"iops": "9"}, Secret: r.secret}))
			require.NoError(t, p.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: r.spec}), "nothing to change")
			assert.EqualValues(t, 2*mib, r.Volumes()[1].NodeSize)
			assert.Equal(t, labels{"iops": "9"}, r.Volumes()[1].MutableParameters)

			var snap volume.Snapshot
			var group volume.GroupSnapshot
			for _, ready := range []bool{false, true} {
				snap, err = p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: "s", Spec: r.spec, Secret: r.secret})
				require.NoError(t, err)
				assert.False(t, snap.Created.IsZero())
				assert.Equal(t, volume.Snapshot{ID: r.Snapshots()[0].ID, Volume: v.Handle, Size: 2 * mib, Created: snap.Created, Ready: ready}, snap)
				group, err = p.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: "g", Specs: []*volume.Spec{r.spec, other}, Secret: r.secret})
				require.NoError(t, err)
				assert.Equal(t, ready, group.Ready)
			}
			require.Len(t, group.Members, 2)
			assert.Equal(t, group.ID, group.Members[0].Group)
			listed, err := p.ListSnapshots(ctx, volume.ListSnapshotsRequest{ID: snap.ID, Secret: r.secret})
			require.NoError(t, err)
			assert.Equal(t, []volume.Snapshot{snap}, listed)

			handles := []string{v.Handle}
			for name, from := range map[string]volume.Source{"restored": {Snapshot: snap.ID}, "cloned": {Volume: v.Handle}} {
				made := r.create(t, name, 2*mib, from)
				assert.Equal(t, from, made.Source)
				handles = append(handles, made.Handle)
			}
			r.must(t, unpublish, unstage, detach)
			require.NoError(t, p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: snap.ID, Secret: r.secret}))
			require.NoError(t, p.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{
				ID: group.ID, Members: []string{group.Members[0].ID, group.Members[1].ID}, Secret: r.secret}))
			for _, handle := range handles {
				require.NoError(t, p.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: csi.Spec(r.Name(), handle, csi.Options{}), Secret: r.secret}))
			}
			assert.Empty(t, r.Snapshots())
			require.Len(t, r.Volumes(), 1)
			free, err := p.Capacity(ctx, volume.CapacityRequest{})
			require.NoError(t, err)
			assert.Equal(t, cfg.Capacity-r.Volumes()[0].Size, free)
		})
	}
}

func TestCreateSendsWhatTheDriverTakes(t *testing.T) {
	here := labels{"zone": "a"}
	for _, rich := range []bool{false, true} {
		cfg := csitest.Config{Create: true, Capacity: 1 << 30, MultiWriter: rich}
		if rich {
			cfg.Topology = here
		}
		r := newRig(t, cfg)
		req := r.creation("a", mib, volume.Source{})
		req.Topology, req.Parameters, req.Spec.FSType = here, labels{"type": "ssd"}, "xfs"
		v, err := r.plugin.CreateVolume(t.Context(), req)
		require.NoError(t, err)
		require.NoError(t, errOf(r.plugin.Capacity(t.Context(), volume.CapacityRequest{Topology: here, Parameters: req.Parameters})))

		sent, asked := last[*pb.CreateVolumeRequest](r), last[*pb.GetCapacityRequest](r)
		assert.EqualValues(t, mib, sent.GetCapacityRange().GetRequiredBytes())
		assert.Zero(t, sent.GetCapacityRange().GetLimitBytes())
		assert.Equal(t, req.Parameters, sent.GetParameters())
		assert.Equal(t, req.Parameters, asked.GetParameters())
		assert.Equal(t, "xfs", sent.GetVolumeCapabilities()[0].GetMount().GetFsType())
		assert.Equal(t, rich, sent.GetVolumeCapabilities()[0].GetAccessMode().GetMode() == pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER)
		assert.Equal(t, cfg.Topology, asked.GetAccessibleTopology().GetSegments())
		if rich {
			assert.Equal(t, here, sent.GetAccessibilityRequirements().GetRequisite()[0].GetSegments())
			assert.Equal(t, here, sent.GetAccessibilityRequirements().GetPreferred()[0].GetSegments())
			assert.Equal(t, []labels{here}, v.Topology)
		} else {
			assert.Nil(t, sent.GetAccessibilityRequirements())
		}

		r.create(t, "any size", 0, volume.Source{})
		assert.Nil(t, last[*pb.CreateVolumeRequest](r).GetCapacityRange())
		req.MutableParameters = labels{"iops": "9"}
		err = errOf(r.plugin.CreateVolume(t.Context(), req))
		requireNoEffect(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "MODIFY_VOLUME")
		assert.Equal(t, 2, r.Count("CreateVolume"))
	}
}

func TestRepliesAreReturnedAsTheyAre(t *testing.T) {
	for habit, size := range map[csitest.Habit]int64{csitest.RecreateGrows: 2 * mib, csitest.RecreateKeepsSize: mib} {
		r := newRig(t, full(habit))
		r.create(t, "a", mib, volume.Source{})
		assert.Equal(t, size, r.create(t, "a", 2*mib, volume.Source{}).Size, habit)
	}
	r := newRig(t, full(csitest.ZeroCapacity, csitest.OmitsContentSource))
	v := r.create(t, "a", 32*mib, volume.Source{Volume: r.spec.Handle})
	assert.Zero(t, v.Size)
	assert.Zero(t, v.Source)
	grown, err := r.plugin.ExpandVolume(t.Context(), volume.ExpandVolumeRequest{Spec: r.spec, Size: 32 * mib})
	require.NoError(t, err)
	assert.Zero(t, grown.Size)
	requireNoEffect(t, errOf(r.plugin.CreateVolume(t.Context(), r.creation("a", 64*mib, volume.Source{}))), volume.ErrConflict)
}

func TestFailedCreateSaysWhetherItMayHaveHappened(t *testing.T) {
	r := newRig(t, full())
	r.secret = volume.Secret{"key": "sesame"}
	r.spec.Attributes = labels{"server": "private-attribute"}
	for method, create := range r.creators(t.Context(), "mine", labels{"token": "private-parameter"}) {
		r.FailBefore(method, status.Error(codes.ResourceExhausted, "full: sesame private-parameter"))
		err := create()
		requireNoEffect(t, err, volume.ErrExhausted)
		assert.True(t, volume.Retryable(err))
		assert.ErrorContains(t, err, method+` "mine"`)
		assert.NotRegexp(t, "sesame|private", err.Error())

		r.FailBefore(method, status.Error(codes.Internal, "private-attribute"))
		assert.Equal(t, method == "CreateVolume", strings.Contains(create().Error(), "private"), "only a new volume has no attributes")

		r.FailBefore(method, status.Error(codes.ResourceExhausted, "grpc: received message larger than max (5 vs. 4)"))
		assert.True(t, volume.MayHaveHappened(create()), method)

		r.FailBefore(method, nil) // an empty reply
		err = create()
		require.ErrorContains(t, err, " id")
		assert.True(t, volume.MayHaveHappened(err), method)
	}
}

func TestNotFoundOnDeleteIsForTheCallerToJudge(t *testing.T) {
	r, ctx := newRig(t, full()), t.Context()
	for _, method := range []string{"DeleteVolume", "DeleteSnapshot", "DeleteVolumeGroupSnapshot"} {
		r.FailBefore(method, status.Error(codes.NotFound, "gone"))
	}
	requireNoEffect(t, r.plugin.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: r.spec}), volume.ErrNotFound)
	requireNoEffect(t, r.plugin.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: "s"}), volume.ErrNotFound)
	requireNoEffect(t, r.plugin.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{"s"}}), volume.ErrNotFound)
}

func TestBadProvisioningRequestIsNotSent(t *testing.T) {
	r, ctx := newRig(t, full()), t.Context()
	p := r.plugin
	errs := []error{
		errOf(p.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "a"})),
		errOf(p.CreateVolume(ctx, r.creation("a", -1, volume.Source{}))),
		errOf(p.CreateVolume(ctx, r.creation("a", mib, volume.Source{Snapshot: "s", Volume: "v"}))),
		errOf(p.CreateVolume(ctx, r.creation("a", mib, volume.Source{Snapshot: "\xff"}))),
		p.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: &volume.Spec{Driver: r.Name()}}),
		p.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: r.spec, MutableParameters: labels{"k": "\xff"}}),
		errOf(p.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: r.spec})),
		p.NodeExpand(ctx, volume.NodeExpandRequest{Spec: r.spec, Path: "relative", StagingPath: r.staging}),
		p.NodeExpand(ctx, volume.NodeExpandRequest{Spec: r.spec, Path: r.target}),
		p.NodeExpand(ctx, volume.NodeExpandRequest{Spec: r.spec, Path: r.target, StagingPath: r.staging, Size: -1}),
		p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{}),
		p.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{""}}),
		errOf(p.ListSnapshots(ctx, volume.ListSnapshotsRequest{Volume: "\xff"})),
		errOf(p.Capacity(ctx, volume.CapacityRequest{Topology: labels{"\xff": ""}})),
	}
	for _, specs := range [][]*volume.Spec{nil, {nil}, {r.spec, r.spec}} {
		errs = append(errs, errOf(p.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: "g", Specs: specs})))
	}
	for name, parameters := range map[string]labels{"": nil, "a\x00": nil, "\xff": nil, strings.Repeat("x", 129): nil, "good": {"k": "\xff"}} {
		for _, create := range r.creators(ctx, name, parameters) {
			errs = append(errs, create())
		}
	}
	for _, err := range errs {
		requireNoEffect(t, err, volume.ErrInvalid)
	}
	assert.Empty(t, r.Calls())
}

func TestExpansionTakesTheStepsThatTheDriverHas(t *testing.T) {
	const controller, node = "ControllerExpandVolume", "NodeExpandVolume"
	for name, c := range map[string]struct {
		cfg   csitest.Config
		want  volume.ExpandVolumeResult
		calls []string
	}{
		"both":          {csitest.Config{ControllerExpand: true, NodeExpand: true}, volume.ExpandVolumeResult{Size: 32 * mib, NodeExpand: true}, []string{controller, node}},
		"controller":    {csitest.Config{ControllerExpand: true}, volume.ExpandVolumeResult{Size: 32 * mib}, []string{controller}},
		"node":          {csitest.Config{NodeExpand: true, Split: true}, volume.ExpandVolumeResult{NodeExpand: true}, []string{node}},
		"no controller": {csitest.Config{NodeExpand: true, NodeOnly: true}, volume.ExpandVolumeResult{NodeExpand: true}, []string{node}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.cfg)
			r.must(t, publish)
			got, err := r.plugin.ExpandVolume(t.Context(), volume.ExpandVolumeRequest{Spec: r.spec, Size: 32 * mib})
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
			require.NoError(t, r.plugin.NodeExpand(t.Context(), volume.NodeExpandRequest{Spec: r.spec, Path: r.target, StagingPath: r.staging, Size: 32 * mib}))
			assert.Equal(t, c.calls, r.methods()[1:])
			assert.EqualValues(t, 32*mib, r.Volumes()[0].NodeSize)
		})
	}
}

func TestExpansionThroughTheControllerAlone(t *testing.T) {
	r := newRig(t, csitest.Config{ControllerExpand: true, NodeExpand: true, Split: true})
	req := volume.ExpandVolumeRequest{Spec: r.spec, Size: 32 * mib}
	plugins := []*csi.Plugin{
		newPlugin(t, r.Name(), r.ControllerEndpoint()),
		newPlugin(t, r.Name(), socketIn(t, "absent.sock"), csi.WithController(r.ControllerEndpoint())),
	}
	for _, p := range plugins {
		got, err := p.ExpandVolume(t.Context(), req)
		require.NoError(t, err)
		assert.True(t, got.NodeExpand)
	}
	require.NoError(t, r.RestartWith(func(c *csitest.Config) { c.ControllerExpand = false }))
	for _, p := range plugins {
		requireNoEffect(t, errOf(p.ExpandVolume(t.Context(), req)), volume.ErrUnavailable)
	}
}

func TestNodeInfoIsAskedOncePerConnection(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, NodeID: "n1", MaxVolumes: 7, Topology: labels{"zone": "a"}})
	for range 2 {
		info, err := r.plugin.NodeInfo(t.Context())
		require.NoError(t, err)
		require.Equal(t, volume.NodeInfo{ID: "n1", MaxVolumes: 7, Topology: labels{"zone": "a"}}, info)
		clear(info.Topology)
	}
	r.must(t, attach, detach)
	assert.Equal(t, 1, r.Count("NodeGetInfo"))

	require.NoError(t, r.RestartWith(func(c *csitest.Config) { c.NodeID = "n2" }))
	r.FailBefore("NodeGetInfo", status.Error(codes.Internal, "not yet"))
	requireNoEffect(t, errOf(r.plugin.NodeInfo(t.Context())), volume.ErrUnavailable)
	info, err := r.plugin.NodeInfo(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "n2", info.ID)
}

func TestOnlyADriverThatAttachesNeedsNodeInfo(t *testing.T) {
	unadvertised := &pb.NodeGetInfoResponse{MaxVolumesPerNode: -1, AccessibleTopology: &pb.Topology{Segments: labels{"zone": "a"}}}
	for _, reply := range []*pb.NodeGetInfoResponse{nil, unadvertised} {
		info, err := (&oddDriver{node: reply}).plugin(t).NodeInfo(t.Context())
		require.NoError(t, err)
		assert.Zero(t, info)

		attaches := &oddController{caps: []pb.ControllerServiceCapability_RPC_Type{pb.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME}}
		_, err = (&oddDriver{node: reply, controller: attaches}).plugin(t).NodeInfo(t.Context())
		assert.ErrorContains(t, err, "NodeGetInfo")
	}
}
