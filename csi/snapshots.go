package csi

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// CreateSnapshot calls CreateSnapshot once. The snapshot may not be ready yet.
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	const method = pb.Controller_CreateSnapshot_FullMethodName
	about := subject{name: req.Name, spec: req.Spec, secret: req.Secret, parameters: req.Parameters}
	var reply pb.CreateSnapshotResponse
	err := p.control(ctx, method, capability.Snapshot, about, cmp.Or(p.checkSpec(req.Spec), checkName(req.Name)), func(s *session, _ controllerCaps) error {
		err := s.invoke(ctx, method, &pb.CreateSnapshotRequest{
			Name:           req.Name,
			SourceVolumeId: req.Spec.Handle,
			Parameters:     req.Parameters,
			Secrets:        req.Secret,
		}, &reply, about)
		return cmp.Or(err, checkIssued("snapshot", reply.GetSnapshot().GetSnapshotId()))
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	return snapshotOf(reply.GetSnapshot()), nil
}

// DeleteSnapshot calls DeleteSnapshot. Some drivers answer [volume.ErrNotFound] for a snapshot that is gone.
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	const method = pb.Controller_DeleteSnapshot_FullMethodName
	about := subject{name: req.ID, secret: req.Secret}
	return p.control(ctx, method, capability.Snapshot, about, checkID("the snapshot", req.ID, true), func(s *session, _ controllerCaps) error {
		return s.invoke(ctx, method, &pb.DeleteSnapshotRequest{SnapshotId: req.ID, Secrets: req.Secret}, &pb.DeleteSnapshotResponse{}, about)
	})
}

// CreateGroupSnapshot calls CreateVolumeGroupSnapshot once. A group that is not ready may lack members.
func (p *Plugin) CreateGroupSnapshot(ctx context.Context, req volume.CreateGroupSnapshotRequest) (volume.GroupSnapshot, error) {
	const method = pb.GroupController_CreateVolumeGroupSnapshot_FullMethodName
	about := subject{name: req.Name, members: req.Specs, secret: req.Secret, parameters: req.Parameters}
	handles, bad := p.handles(req.Specs)
	var reply pb.CreateVolumeGroupSnapshotResponse
	err := p.control(ctx, method, capability.GroupSnapshot, about, cmp.Or(bad, checkName(req.Name)), func(s *session, _ controllerCaps) error {
		err := s.invoke(ctx, method, &pb.CreateVolumeGroupSnapshotRequest{
			Name:            req.Name,
			SourceVolumeIds: handles,
			Parameters:      req.Parameters,
			Secrets:         req.Secret,
		}, &reply, about)
		err = cmp.Or(err, checkIssued("group snapshot", reply.GetGroupSnapshot().GetGroupSnapshotId()))
		for _, m := range reply.GetGroupSnapshot().GetSnapshots() {
			err = cmp.Or(err, checkIssued("member's snapshot", m.GetSnapshotId()))
		}
		return err
	})
	if err != nil {
		return volume.GroupSnapshot{}, err
	}
	group := volume.GroupSnapshot{ID: reply.GetGroupSnapshot().GetGroupSnapshotId(), Ready: reply.GetGroupSnapshot().GetReadyToUse()}
	for _, m := range reply.GetGroupSnapshot().GetSnapshots() {
		group.Members = append(group.Members, snapshotOf(m))
		group.Ready = group.Ready && m.GetReadyToUse()
	}
	return group, nil
}

// DeleteGroupSnapshot calls DeleteVolumeGroupSnapshot.
func (p *Plugin) DeleteGroupSnapshot(ctx context.Context, req volume.DeleteGroupSnapshotRequest) error {
	const method = pb.GroupController_DeleteVolumeGroupSnapshot_FullMethodName
	about := subject{name: req.ID, secret: req.Secret}
	bad := checkID("the group snapshot", req.ID, true)
	for _, id := range req.Members {
		bad = cmp.Or(bad, checkID("a member", id, true))
	}
	return p.control(ctx, method, capability.GroupSnapshot, about, bad, func(s *session, _ controllerCaps) error {
		return s.invoke(ctx, method, &pb.DeleteVolumeGroupSnapshotRequest{
			GroupSnapshotId: req.ID,
			SnapshotIds:     req.Members,
			Secrets:         req.Secret,
		}, &pb.DeleteVolumeGroupSnapshotResponse{}, about)
	})
}

// handles checks the volumes of a group.
func (p *Plugin) handles(specs []*volume.Spec) ([]string, error) {
	var handles []string
	for _, spec := range specs {
		if err := p.checkSpec(spec); err != nil {
			return nil, err
		}
		handles = append(handles, spec.Handle)
	}
	if len(specs) == 0 || len(slices.Compact(slices.Sorted(slices.Values(handles)))) < len(specs) {
		return nil, invalid("a group snapshot needs one or more volumes, each named once")
	}
	return handles, nil
}

func snapshotOf(s *pb.Snapshot) volume.Snapshot {
	out := volume.Snapshot{
		ID:     s.GetSnapshotId(),
		Volume: s.GetSourceVolumeId(),
		Size:   max(s.GetSizeBytes(), 0),
		Ready:  s.GetReadyToUse(),
		Group:  s.GetGroupSnapshotId(),
	}
	// A time past the year 9999 could not be stored as JSON.
	if t := s.GetCreationTime(); t.IsValid() {
		out.Created = t.AsTime()
	}
	return out
}
