package csiserve

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/volume"
)

func (s controllerService) CreateSnapshot(ctx context.Context, req *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	if err := volume.Refuse(wire.CheckName(req.Name)); err != nil {
		return nil, err
	}
	spec, release, err := s.holdKnown(ctx, req.SourceVolumeId, subject{"snapshot name", req.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	snapshot, err := s.Plugin.(volume.Snapshotter).CreateSnapshot(ctx, volume.CreateSnapshotRequest{
		Name: req.Name, Spec: spec, Parameters: own(req.Parameters), Secret: req.Secrets,
	})
	snapshot.Volume = cmp.Or(snapshot.Volume, req.SourceVolumeId)
	return &pb.CreateSnapshotResponse{Snapshot: snapshotOf(snapshot)}, cmp.Or(err, issued(snapshot.ID))
}

func (s controllerService) DeleteSnapshot(ctx context.Context, req *pb.DeleteSnapshotRequest) (*pb.DeleteSnapshotResponse, error) {
	release, err := s.hold(ctx, subject{"snapshot", req.SnapshotId})
	if err != nil {
		return nil, err
	}
	defer release()
	err = s.Plugin.(volume.Snapshotter).DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: req.SnapshotId, Secret: req.Secrets})
	return &pb.DeleteSnapshotResponse{}, s.unlessGone(req.SnapshotId, err)
}

func snapshotOf(s volume.Snapshot) *pb.Snapshot {
	return &pb.Snapshot{
		SnapshotId: s.ID, SourceVolumeId: s.Volume, SizeBytes: s.Size,
		CreationTime: timestamppb.New(s.Created), ReadyToUse: s.Ready, GroupSnapshotId: s.Group,
	}
}
