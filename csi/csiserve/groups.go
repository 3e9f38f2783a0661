package csiserve

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// group is how a group snapshot was asked for. A plugin tells of one only when asked again.
type group struct {
	Name       string               `json:"name"`
	Volumes    []string             `json:"volumes"`
	Parameters map[string]string    `json:"parameters,omitempty"`
	Last       volume.GroupSnapshot `json:"last"`
}

// members checks a caller's list against the record, which may be nil, and completes it: a
// caller that last saw the group before it was ready may know only some members, or none.
func (g *group) members(given []string) ([]string, error) {
	if g == nil || len(g.Last.Members) == 0 {
		return given, nil
	}
	var ids []string
	for _, m := range g.Last.Members {
		ids = append(ids, m.ID)
	}
	for _, id := range given {
		if !slices.Contains(ids, id) {
			return nil, verdict.Invalidf("snapshot %.200q is not a member of the group: correct snapshot_ids", id)
		}
	}
	return ids, nil
}

func (s controllerService) CreateVolumeGroupSnapshot(ctx context.Context, req *pb.CreateVolumeGroupSnapshotRequest) (*pb.CreateVolumeGroupSnapshotResponse, error) {
	if err := volume.Refuse(wire.CheckName(req.Name)); err != nil {
		return nil, err
	}
	g, err := s.takeGroup(ctx, group{Name: req.Name, Volumes: req.SourceVolumeIds, Parameters: own(req.Parameters)}, req.Secrets)
	return &pb.CreateVolumeGroupSnapshotResponse{GroupSnapshot: groupOf(g)}, err
}

func (s controllerService) takeGroup(ctx context.Context, g group, secret volume.Secret) (volume.GroupSnapshot, error) {
	req := volume.CreateGroupSnapshotRequest{Name: g.Name, Parameters: g.Parameters, Secret: secret}
	subjects := []subject{{"group snapshot name", g.Name}}
	for _, handle := range g.Volumes {
		r, err := s.known(handle)
		if err != nil || handle == "" || slices.Contains(subjects, subject{"volume", r.Volume}) {
			return g.Last, cmp.Or(err, verdict.Invalidf("source_volume_ids must name each volume once"))
		}
		req.Specs, subjects = append(req.Specs, r.Spec), append(subjects, subject{"volume", r.Volume})
	}
	release, err := s.hold(ctx, subjects...)
	if err != nil {
		return g.Last, err
	}
	defer release()
	g.Last, err = s.Plugin.(volume.GroupSnapshotter).CreateGroupSnapshot(ctx, req)
	if err := cmp.Or(err, issued(g.Last.ID)); err != nil {
		return g.Last, err
	}
	return g.Last, s.state.put(ctx, key(grouped, g.Last.ID), record{Spec: &volume.Spec{Driver: s.Plugin.GetPluginName()}, Group: &g})
}

func (s controllerService) GetVolumeGroupSnapshot(ctx context.Context, req *pb.GetVolumeGroupSnapshotRequest) (*pb.GetVolumeGroupSnapshotResponse, error) {
	release, err := s.hold(ctx, subject{"group snapshot", req.GroupSnapshotId})
	if err != nil {
		return nil, err
	}
	defer release()
	r, _ := s.state.get(key(grouped, req.GroupSnapshotId))
	if r.Group == nil {
		return nil, verdict.Refusef(volume.ErrNotFound, "there is no group snapshot %.200q", req.GroupSnapshotId)
	}
	if _, err := r.Group.members(req.SnapshotIds); err != nil {
		return nil, err
	}
	g := r.Group.Last
	if !g.Ready {
		g, err = s.takeGroup(ctx, *r.Group, req.Secrets)
	}
	return &pb.GetVolumeGroupSnapshotResponse{GroupSnapshot: groupOf(g)}, err
}

func (s controllerService) DeleteVolumeGroupSnapshot(ctx context.Context, req *pb.DeleteVolumeGroupSnapshotRequest) (*pb.DeleteVolumeGroupSnapshotResponse, error) {
	release, err := s.hold(ctx, subject{"group snapshot", req.GroupSnapshotId})
	if err != nil {
		return nil, err
	}
	defer release()
	r, _ := s.state.get(key(grouped, req.GroupSnapshotId))
	members, err := r.Group.members(req.SnapshotIds)
	if err != nil {
		return nil, err
	}
	err = s.Plugin.(volume.GroupSnapshotter).DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: req.GroupSnapshotId, Members: members, Secret: req.Secrets})
	if err := s.unlessGone(req.GroupSnapshotId, err); err != nil {
		return nil, err
	}
	return &pb.DeleteVolumeGroupSnapshotResponse{}, s.state.forget(ctx, key(grouped, req.GroupSnapshotId))
}

func groupOf(g volume.GroupSnapshot) *pb.VolumeGroupSnapshot {
	out := &pb.VolumeGroupSnapshot{GroupSnapshotId: g.ID, ReadyToUse: g.Ready, CreationTime: &timestamppb.Timestamp{}}
	for _, m := range g.Members {
		m.Group = g.ID
		out.Snapshots, out.CreationTime = append(out.Snapshots, snapshotOf(m)), timestamppb.New(m.Created)
	}
	return out
}
