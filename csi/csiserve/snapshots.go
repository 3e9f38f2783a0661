package csiserve

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/volkit/volkit/volume"
)

func (s *server) CreateSnapshot(ctx context.Context, req *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	if err := checkName(req.Name); err != nil {
		return nil, err
	}
	spec, release, err := s.holdKnown(req.SourceVolumeId, subject{"snapshot name", req.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	snapshot, err := s.Plugin.(volume.Snapshotter).CreateSnapshot(ctx, volume.CreateSnapshotRequest{
		Name: req.Name, Spec: spec, Parameters: own(req.Parameters), Secret: req.Secrets,
	})
	return &pb.CreateSnapshotResponse{Snapshot: snapshotOf(snapshot)}, err
}

func (s *server) DeleteSnapshot(ctx context.Context, req *pb.DeleteSnapshotRequest) (*pb.DeleteSnapshotResponse, error) {
	release, err := s.hold(subject{"snapshot", req.SnapshotId})
	if err != nil {
		return nil, err
	}
	defer release()
	return &pb.DeleteSnapshotResponse{}, s.Plugin.(volume.Snapshotter).DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: req.SnapshotId, Secret: req.Secrets})
}

func (s *server) ListSnapshots(ctx context.Context, req *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	all, err := s.Plugin.(volume.SnapshotLister).ListSnapshots(ctx, volume.ListSnapshotsRequest{ID: req.SnapshotId, Volume: req.SourceVolumeId, Secret: req.Secrets})
	if err != nil {
		return nil, err
	}
	all, next, err := page(all, func(s volume.Snapshot) string { return s.ID }, req.StartingToken, req.MaxEntries)
	reply := &pb.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range all {
		reply.Entries = append(reply.Entries, &pb.ListSnapshotsResponse_Entry{Snapshot: snapshotOf(snapshot)})
	}
	return reply, err
}

func snapshotOf(s volume.Snapshot) *pb.Snapshot {
	return &pb.Snapshot{
		SnapshotId: s.ID, SourceVolumeId: s.Volume, SizeBytes: s.Size,
		CreationTime: timestamppb.New(s.Created), ReadyToUse: s.Ready, GroupSnapshotId: s.Group,
	}
}

// group is how a group snapshot was asked for. A plugin tells of one only when asked again.
type group struct {
	Name       string               `json:"name"`
	Volumes    []string             `json:"volumes"`
	Parameters map[string]string    `json:"parameters,omitempty"`
	Last       volume.GroupSnapshot `json:"last"`
}

func (s *server) CreateVolumeGroupSnapshot(ctx context.Context, req *pb.CreateVolumeGroupSnapshotRequest) (*pb.CreateVolumeGroupSnapshotResponse, error) {
	if err := checkName(req.Name); err != nil {
		return nil, err
	}
	g, err := s.takeGroup(ctx, group{Name: req.Name, Volumes: req.SourceVolumeIds, Parameters: own(req.Parameters)}, req.Secrets)
	return &pb.CreateVolumeGroupSnapshotResponse{GroupSnapshot: groupOf(g)}, err
}

func (s *server) takeGroup(ctx context.Context, g group, secret volume.Secret) (volume.GroupSnapshot, error) {
	req := volume.CreateGroupSnapshotRequest{Name: g.Name, Parameters: g.Parameters, Secret: secret}
	subjects := []subject{{"group snapshot name", g.Name}}
	for _, handle := range g.Volumes {
		r, err := s.known(handle)
		if err != nil || handle == "" || slices.Contains(subjects, subject{"volume", r.Volume}) {
			return g.Last, cmp.Or(err, invalid("source_volume_ids must name each volume once"))
		}
		req.Specs, subjects = append(req.Specs, r.Spec), append(subjects, subject{"volume", r.Volume})
	}
	release, err := s.hold(subjects...)
	if err != nil {
		return g.Last, err
	}
	defer release()
	if g.Last, err = s.Plugin.(volume.GroupSnapshotter).CreateGroupSnapshot(ctx, req); err != nil {
		return g.Last, err
	}
	return g.Last, s.state.put(ctx, key(grouped, g.Last.ID), record{Spec: &volume.Spec{Driver: s.Plugin.GetPluginName()}, Group: &g})
}

func (s *server) GetVolumeGroupSnapshot(ctx context.Context, req *pb.GetVolumeGroupSnapshotRequest) (*pb.GetVolumeGroupSnapshotResponse, error) {
	release, err := s.hold(subject{"group snapshot", req.GroupSnapshotId})
	if err != nil {
		return nil, err
	}
	defer release()
	r, _ := s.state.get(key(grouped, req.GroupSnapshotId))
	if r.Group == nil {
		return nil, refuse(volume.ErrNotFound, "there is no group snapshot %.200q", req.GroupSnapshotId)
	}
	g := r.Group.Last
	if !g.Ready {
		g, err = s.takeGroup(ctx, *r.Group, req.Secrets)
	}
	return &pb.GetVolumeGroupSnapshotResponse{GroupSnapshot: groupOf(g)}, err
}

func (s *server) DeleteVolumeGroupSnapshot(ctx context.Context, req *pb.DeleteVolumeGroupSnapshotRequest) (*pb.DeleteVolumeGroupSnapshotResponse, error) {
	release, err := s.hold(subject{"group snapshot", req.GroupSnapshotId})
	if err != nil {
		return nil, err
	}
	defer release()
	err = s.Plugin.(volume.GroupSnapshotter).DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: req.GroupSnapshotId, Members: req.SnapshotIds, Secret: req.Secrets})
	if err != nil {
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
