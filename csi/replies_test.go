package csi_test

import (
	"context"
	"fmt"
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

// faultyController fills every reply from its fields, and has a next page for ever if endless.
type faultyController struct {
	oddController
	id      string
	size    int64
	context map[string]string
	endless bool
}

func (c *faultyController) plugin(t *testing.T, nodeID string) *csi.Plugin {
	c.caps = []pb.ControllerServiceCapability_RPC_Type{
		pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, pb.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		pb.ControllerServiceCapability_RPC_LIST_VOLUMES, pb.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
	}
	return (&oddDriver{controller: c, node: &pb.NodeGetInfoResponse{NodeId: nodeID}}).plugin(t)
}

func (c *faultyController) volume() *pb.Volume {
	return &pb.Volume{VolumeId: c.id, CapacityBytes: c.size, VolumeContext: c.context}
}

func (c *faultyController) CreateVolume(context.Context, *pb.CreateVolumeRequest) (*pb.CreateVolumeResponse, error) {
	return &pb.CreateVolumeResponse{Volume: c.volume()}, nil
}

func (c *faultyController) CreateSnapshot(context.Context, *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	return &pb.CreateSnapshotResponse{Snapshot: &pb.Snapshot{SnapshotId: c.id, SizeBytes: c.size}}, nil
}

func (c *faultyController) ControllerPublishVolume(context.Context, *pb.ControllerPublishVolumeRequest) (*pb.ControllerPublishVolumeResponse, error) {
	return &pb.ControllerPublishVolumeResponse{PublishContext: c.context}, nil
}

func (c *faultyController) ListVolumes(_ context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	reply := &pb.ListVolumesResponse{Entries: []*pb.ListVolumesResponse_Entry{{Volume: c.volume()}}}
	if c.endless {
		if len(req.GetStartingToken()) > 2000 {
			return nil, status.Error(codes.Internal, "the caller never gave up")
		}
		reply.NextToken = req.GetStartingToken() + "x"
	}
	return reply, nil
}

var oddSpec = &volume.Spec{Driver: "odd", Handle: "v"}

func requireFaulty(t *testing.T, err error) {
	t.Helper()
	require.ErrorContains(t, err, "reply is faulty")
	require.NotErrorIs(t, err, volume.ErrInvalid, "the request was good")
	require.True(t, volume.MayHaveHappened(err))
}

func TestListWithEndlessNewTokensEnds(t *testing.T) {
	p := (&faultyController{id: "v", endless: true}).plugin(t, "n")
	requireFaulty(t, errOf(p.ListVolumes(t.Context(), volume.ListVolumesRequest{})))
}

// What the inverse call would refuse must not pass for a success.
func TestRepliesPastTheLimitsAreFaulty(t *testing.T) {
	ctx := t.Context()
	p := (&faultyController{id: strings.Repeat("x", volume.MaxHandleSize+1), context: labels{"k": strings.Repeat("x", volume.MaxMapSize)}}).plugin(t, "n")
	t.Run("publish context", func(t *testing.T) { requireFaulty(t, errOf(p.Attach(ctx, volume.AttachRequest{Spec: oddSpec}))) })
	t.Run("volume id", func(t *testing.T) {
		requireFaulty(t, errOf(p.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "a", Spec: oddSpec})))
	})
	t.Run("snapshot id", func(t *testing.T) {
		requireFaulty(t, errOf(p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: "a", Spec: oddSpec})))
	})
	t.Run("node id", func(t *testing.T) {
		p := (&faultyController{}).plugin(t, strings.Repeat("x", volume.MaxNameSize+1))
		requireNoEffect(t, errOf(p.Attach(ctx, volume.AttachRequest{Spec: oddSpec})), volume.ErrUnavailable)
	})
	t.Run("message", func(t *testing.T) {
		p := (&faultyController{context: labels{"k": strings.Repeat("x", 5<<20)}}).plugin(t, "n")
		err := errOf(p.Attach(ctx, volume.AttachRequest{Spec: oddSpec}))
		assert.True(t, volume.MayHaveHappened(err))
		assert.NotErrorIs(t, err, volume.ErrExhausted, "the node is not full")
	})
}

func TestNegativeSizesAreNotKnown(t *testing.T) {
	p := (&faultyController{id: "v", size: -1}).plugin(t, "n")
	all, err := p.ListVolumes(t.Context(), volume.ListVolumesRequest{})
	require.NoError(t, err)
	assert.Equal(t, []volume.Volume{{Handle: "v"}}, all)
	snapshot, err := p.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Name: "a", Spec: oddSpec})
	require.NoError(t, err)
	assert.Zero(t, snapshot.Size)
	// Here 0 would read as "as asked", and hide the fault from a caller that compares sizes.
	made, err := p.CreateVolume(t.Context(), volume.CreateVolumeRequest{Name: "a", Spec: oddSpec})
	require.NoError(t, err)
	assert.Negative(t, made.Size)
}

func TestEmptyHealthReplyIsNotHealthy(t *testing.T) {
	r := newRig(t, csitest.Config{VolumeHealth: true})
	r.must(t, publish)
	r.FailBefore("NodeGetVolumeHealth", nil)
	requireFaulty(t, errOf(r.plugin.Health(t.Context(), r.statsRequest())))
}

func TestPreconditionsThatNoRetryMends(t *testing.T) {
	r, ctx := newRig(t, full()), t.Context()
	r.must(t, attach, stage, publish)
	for method, call := range map[string]func() error{
		"NodeExpandVolume": func() error {
			return r.plugin.NodeExpand(ctx, volume.NodeExpandRequest{Spec: r.spec, Path: r.target, StagingPath: r.staging})
		},
		"CreateVolumeGroupSnapshot": func() error {
			return errOf(r.plugin.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: "g", Specs: []*volume.Spec{r.spec}}))
		},
	} {
		r.FailBefore(method, status.Error(codes.FailedPrecondition, "no"))
		err := call()
		requireNoEffect(t, err, volume.ErrConflict)
		assert.False(t, volume.Retryable(err), method)
	}
}

func TestMountFlagsKeepToFourKiB(t *testing.T) {
	r := newRig(t, csitest.Config{})
	for i := range 64 {
		r.spec.MountOptions = append(r.spec.MountOptions, fmt.Sprintf("%064d", i))
	}
	require.NoError(t, errOf(r.plugin.Describe(r.spec)))
	r.spec.MountOptions = append(r.spec.MountOptions, "x")
	requireNoEffect(t, r.step(t.Context(), publish), volume.ErrInvalid)
	assert.Empty(t, r.Calls())
}
