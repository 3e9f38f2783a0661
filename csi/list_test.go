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

type page struct {
	ids  []string
	next string
}

// oddController lists the pages that it is given, by token, and heeds no filter.
type oddController struct {
	pb.UnimplementedControllerServer
	caps  []pb.ControllerServiceCapability_RPC_Type
	pages map[string]page
}

func (c *oddController) ControllerGetCapabilities(context.Context, *pb.ControllerGetCapabilitiesRequest) (*pb.ControllerGetCapabilitiesResponse, error) {
	reply := &pb.ControllerGetCapabilitiesResponse{}
	for _, t := range c.caps {
		rpc := &pb.ControllerServiceCapability_Rpc{Rpc: &pb.ControllerServiceCapability_RPC{Type: t}}
		reply.Capabilities = append(reply.Capabilities, &pb.ControllerServiceCapability{Type: rpc})
	}
	return reply, nil
}

func (c *oddController) ListVolumes(_ context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	page := c.pages[req.GetStartingToken()]
	reply := &pb.ListVolumesResponse{NextToken: page.next}
	for _, id := range page.ids {
		reply.Entries = append(reply.Entries, &pb.ListVolumesResponse_Entry{Volume: &pb.Volume{VolumeId: id}})
	}
	return reply, nil
}

func (c *oddController) ListSnapshots(_ context.Context, req *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	page := c.pages[req.GetStartingToken()]
	reply := &pb.ListSnapshotsResponse{NextToken: page.next}
	for _, id := range page.ids {
		reply.Entries = append(reply.Entries, &pb.ListSnapshotsResponse_Entry{Snapshot: &pb.Snapshot{SnapshotId: id, SourceVolumeId: id}})
	}
	return reply, nil
}

func listing(t *testing.T, pages map[string]page) *csi.Plugin {
	caps := []pb.ControllerServiceCapability_RPC_Type{pb.ControllerServiceCapability_RPC_LIST_VOLUMES, pb.ControllerServiceCapability_RPC_LIST_SNAPSHOTS}
	return (&oddDriver{controller: &oddController{caps: caps, pages: pages}}).plugin(t)
}

// listers gives each list as its ids.
var listers = map[string]func(context.Context, *csi.Plugin) ([]string, error){
	"ListVolumes": func(ctx context.Context, p *csi.Plugin) (ids []string, err error) {
		all, err := p.ListVolumes(ctx, volume.ListVolumesRequest{})
		for _, v := range all {
			ids = append(ids, v.Handle)
		}
		return ids, err
	},
	"ListSnapshots": func(ctx context.Context, p *csi.Plugin) (ids []string, err error) {
		all, err := p.ListSnapshots(ctx, volume.ListSnapshotsRequest{})
		for _, s := range all {
			ids = append(ids, s.ID)
		}
		return ids, err
	},
}

func TestListStartsAgainOnABadToken(t *testing.T) {
	for method, list := range listers {
		cfg := full()
		cfg.PageSize = 2
		r := newRig(t, cfg)
		for i := range 5 {
			r.spec = r.AddVolume("vol" + strings.Repeat("x", i))
			require.NoError(t, r.creators(t.Context(), fmt.Sprint(i), nil)["CreateSnapshot"]())
		}
		for bad := range 4 {
			left := make(chan error, bad)
			for range bad {
				left <- status.Error(codes.Aborted, "bad token")
			}
			close(left)
			remove := r.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
				if req, ok := call.Request.(interface{ GetStartingToken() string }); ok && req.GetStartingToken() != "" {
					if err := <-left; err != nil {
						return err
					}
				}
				return act()
			})
			before := r.Count(method)
			ids, err := list(t.Context(), r.plugin)
			remove()
			if bad == 3 {
				require.ErrorContains(t, err, "bad token")
				assert.Empty(t, ids, "half a list must not pass for the whole")
				continue
			}
			require.NoError(t, err)
			assert.Len(t, ids, 5)
			assert.Equal(t, 3+2*bad, r.Count(method)-before)
		}
	}
}

func TestListSurvivesOddPages(t *testing.T) {
	repeats := listing(t, map[string]page{"": {[]string{"a", "", "b"}, "1"}, "1": {nil, "2"}, "2": {[]string{"b", "c", "a"}, ""}})
	loops := listing(t, map[string]page{"": {[]string{"a"}, "1"}, "1": {nil, "2"}, "2": {nil, "1"}})
	var many []string
	for i := range 5000 {
		many = append(many, fmt.Sprintf("%01000d", i))
	}
	large := listing(t, map[string]page{"": {ids: many}})
	for method, list := range listers {
		ids, err := list(t.Context(), repeats)
		require.NoError(t, err)
		assert.Equal(t, []string{"a", "b", "c"}, ids, method)
		assert.ErrorContains(t, errOf(list(t.Context(), loops)), "repeats a page token")
		ids, err = list(t.Context(), large)
		require.NoError(t, err)
		assert.Len(t, ids, len(many))
	}
	for _, filter := range []volume.ListSnapshotsRequest{{ID: "b"}, {Volume: "b"}} {
		got, err := repeats.ListSnapshots(t.Context(), filter)
		require.NoError(t, err)
		assert.Equal(t, []volume.Snapshot{{ID: "b", Volume: "b"}}, got)
	}
}
