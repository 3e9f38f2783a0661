package csitest

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// snapshot keeps its content in the DataDir of its id.
type snapshot struct {
	Snapshot
	created *timestamppb.Timestamp
	repeats int
}

type group struct {
	id, name string
	members  []*snapshot // at least one
}

func (s *snapshot) describe(cfg *Config) *csi.Snapshot {
	described := &csi.Snapshot{SnapshotId: s.ID, SourceVolumeId: s.Source, GroupSnapshotId: s.Group, SizeBytes: s.Size, CreationTime: s.created, ReadyToUse: s.Ready}
	if cfg.has(RespellsSource) {
		described.SourceVolumeId = "respelt:" + s.Source
	}
	return described
}

func (g *group) describe(cfg *Config) *csi.VolumeGroupSnapshot {
	described := &csi.VolumeGroupSnapshot{GroupSnapshotId: g.id, CreationTime: g.members[0].created, ReadyToUse: g.members[0].Ready}
	for _, member := range g.members {
		described.Snapshots = append(described.Snapshots, member.describe(cfg))
	}
	last := len(g.members) - 1
	switch {
	case cfg.has(OmitsMember):
		described.Snapshots = described.Snapshots[:last]
	case cfg.has(RepeatsMember):
		described.Snapshots = append(described.Snapshots, described.Snapshots[last])
	}
	return described
}

// take makes a snapshot of each source, or of none, unless that name has them already. A single
// snapshot and a group have separate names. The result is to be read under catalog.
func (s controller) take(name string, sources []string, parameters map[string]string, grouped bool) (*group, error) {
	s.d.creating.Lock()
	defer s.d.creating.Unlock()
	if g, err := s.retake(name, sources, parameters, grouped); g != nil || err != nil {
		return g, err
	}
	g := &group{name: name}
	if grouped {
		g.id = s.d.newID(s.cfg, "group")
	}
	for _, source := range sources {
		member := &snapshot{created: timestamppb.Now(), Snapshot: Snapshot{
			ID: s.d.newID(s.cfg, "snap"), Name: name, Source: source, Group: g.id, Parameters: parameters, Ready: s.cfg.ReadyAfter <= 0,
		}}
		g.members = append(g.members, member)
		if err := s.capture(member); err != nil {
			s.d.catalog.Lock()
			defer s.d.catalog.Unlock()
			return nil, cmp.Or(s.drop(g.members...), err)
		}
	}
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	for _, member := range g.members {
		s.d.snapshots[member.ID] = member
	}
	if grouped {
		s.d.groups[g.id] = g
	}
	return g, nil
}

// retake answers a repeat of take. It returns nil if the name is new.
func (s controller) retake(name string, sources []string, parameters map[string]string, grouped bool) (*group, error) {
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	for _, had := range s.d.snapshots {
		if had.Name != name || (had.Group != "") != grouped {
			continue
		}
		g := cmp.Or(s.d.groups[had.Group], &group{members: []*snapshot{had}})
		if !g.matches(sources, func(m *snapshot) string { return m.Source }) || !maps.Equal(parameters, had.Parameters) {
			return nil, status.Error(codes.AlreadyExists, "that name was created with other arguments")
		}
		for _, member := range g.members {
			member.repeats++
			member.Ready = member.Ready || member.repeats >= s.cfg.ReadyAfter
		}
		return g, nil
	}
	return nil, nil
}

// matches says whether ids holds the id of each member, and nothing else.
func (g *group) matches(ids []string, id func(*snapshot) string) bool {
	return len(ids) == len(g.members) && !slices.ContainsFunc(g.members, func(m *snapshot) bool { return !slices.Contains(ids, id(m)) })
}

func (s controller) capture(into *snapshot) error {
	v := s.d.volume(into.Source)
	if v == nil {
		return status.Errorf(codes.NotFound, "there is no volume %q", into.Source)
	}
	defer v.lock()()
	into.Size = v.size.Load()
	if s.cfg.has(SmallSnapshots) {
		into.Size = 12 << 10
	}
	return s.d.disk.save(v, s.d.DataDir(into.ID))
}

// drop deletes snapshots. The caller holds catalog.
func (s controller) drop(snapshots ...*snapshot) error {
	for _, doomed := range snapshots {
		if err := s.d.disk.discard(s.d.DataDir(doomed.ID)); err != nil {
			return err
		}
		delete(s.d.snapshots, doomed.ID)
	}
	return nil
}

func (s controller) CreateSnapshot(_ context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	g, err := s.take(req.GetName(), []string{req.GetSourceVolumeId()}, req.GetParameters(), false)
	if err != nil {
		return nil, err
	}
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	return &csi.CreateSnapshotResponse{Snapshot: g.members[0].describe(s.cfg)}, nil
}

func (s controller) DeleteSnapshot(_ context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	if doomed := s.d.snapshots[req.GetSnapshotId()]; doomed != nil {
		return &csi.DeleteSnapshotResponse{}, s.drop(doomed)
	}
	return &csi.DeleteSnapshotResponse{}, nil
}

func (s controller) ListSnapshots(_ context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	var ids []string
	for id, found := range s.d.snapshots {
		if cmp.Or(req.GetSnapshotId(), id) == id && cmp.Or(req.GetSourceVolumeId(), found.Source) == found.Source {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	ids, next, err := page(s.cfg, req, ids, func(id string) string { return id })
	reply := &csi.ListSnapshotsResponse{NextToken: next}
	for _, id := range ids {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: s.d.snapshots[id].describe(s.cfg)})
	}
	return reply, err
}

func (s controller) CreateVolumeGroupSnapshot(_ context.Context, req *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	g, err := s.take(req.GetName(), req.GetSourceVolumeIds(), req.GetParameters(), true)
	if err != nil {
		return nil, err
	}
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: g.describe(s.cfg)}, nil
}

func (s controller) GetVolumeGroupSnapshot(_ context.Context, req *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	g := s.d.groups[req.GetGroupSnapshotId()]
	if g == nil {
		return nil, status.Errorf(codes.NotFound, "there is no group snapshot %q", req.GetGroupSnapshotId())
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: g.describe(s.cfg)}, nil
}

func (s controller) DeleteVolumeGroupSnapshot(_ context.Context, req *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	if g := s.d.groups[req.GetGroupSnapshotId()]; g != nil {
		if err := s.drop(g.members...); err != nil {
			return nil, err
		}
		delete(s.d.groups, g.id)
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
}
