package csiserve

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// at holds a volume that is published or staged at path.
func (s *server) at(handle, path string) (r record, release func(), err error) {
	r, ok := s.state.get(key(published, path))
	if !ok {
		r, ok = s.state.get(key(staged, path))
		r.StagingPath = path
	}
	if !ok || handle != r.Spec.Handle && handle != r.Volume {
		return r, nil, verdict.Refusef(volume.ErrNotFound, "volume %.200q is not at %.200q", handle, path)
	}
	r.StagingPath = s.stagedAt(r.StagingPath)
	release, err = s.hold(subject{"volume", r.Volume})
	return r, release, err
}

func (s *server) NodeExpandVolume(ctx context.Context, req *pb.NodeExpandVolumeRequest) (*pb.NodeExpandVolumeResponse, error) {
	size, err := sizeOf(req.CapacityRange)
	if err != nil {
		return nil, err
	}
	r, release, err := s.at(req.VolumeId, req.VolumePath)
	if err != nil {
		return nil, err
	}
	defer release()
	return &pb.NodeExpandVolumeResponse{CapacityBytes: size}, s.Plugin.(volume.Expandable).NodeExpand(ctx, volume.NodeExpandRequest{
		Spec: r.Spec, Path: req.VolumePath, StagingPath: r.StagingPath, Attachment: s.attachment(r.Volume, nil), Size: size, Secret: req.Secrets,
	})
}

func (s *server) NodeGetVolumeStats(ctx context.Context, req *pb.NodeGetVolumeStatsRequest) (*pb.NodeGetVolumeStatsResponse, error) {
	r, release, err := s.at(req.VolumeId, req.VolumePath)
	if err != nil {
		return nil, err
	}
	defer release()
	stats, err := s.Plugin.(volume.StatsReporter).Stats(ctx, volume.StatsRequest{Spec: r.Spec, Path: req.VolumePath, StagingPath: r.StagingPath})
	usage := func(unit pb.VolumeUsage_Unit, u volume.Amount) *pb.VolumeUsage {
		return &pb.VolumeUsage{Unit: unit, Total: u.Total, Used: u.Used, Available: u.Available}
	}
	reply := &pb.NodeGetVolumeStatsResponse{Usage: []*pb.VolumeUsage{usage(pb.VolumeUsage_BYTES, stats.Bytes)}}
	if stats.Inodes != (volume.Amount{}) {
		reply.Usage = append(reply.Usage, usage(pb.VolumeUsage_INODES, stats.Inodes))
	}
	return reply, err
}

func (s *server) NodeGetVolumeHealth(ctx context.Context, req *pb.NodeGetVolumeHealthRequest) (*pb.NodeGetVolumeHealthResponse, error) {
	reply := &pb.NodeGetVolumeHealthResponse{VolumeHealth: &pb.VolumeHealth{VolumeId: req.VolumeId}}
	path := req.VolumePublishPath
	for target := range s.state.of(published, req.VolumeId) {
		path = cmp.Or(path, target)
	}
	if path == "" {
		// A plugin judges only targets, and CSI lists only what is known to be wrong.
		return reply, s.exists(ctx, req.VolumeId)
	}
	r, release, err := s.at(req.VolumeId, path)
	if err != nil {
		return nil, err
	}
	defer release()
	health, err := s.Plugin.(volume.HealthReporter).Health(ctx, volume.StatsRequest{Spec: r.Spec, Path: path, StagingPath: r.StagingPath})
	if health.Abnormal {
		reply.VolumeHealth.HealthStatuses = []*pb.VolumeHealth_VolumeHealthEntry{
			{Status: pb.VolumeHealthErrorType_DEGRADED, Reason: "Abnormal", Message: s.scrubbed(req, health.Message)},
		}
	}
	return reply, err
}
