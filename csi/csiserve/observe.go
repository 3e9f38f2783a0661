package csiserve

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// location is a path on record, with the record.
type location struct {
	record
	path string
}

// at holds a volume that shows at path.
func (s nodeService) at(ctx context.Context, handle, path string) (l location, release func(), err error) {
	if l, err = s.locate(ctx, handle, path); err != nil {
		return l, nil, err
	}
	if release, err = s.hold(ctx, subject{"volume", l.Volume}); err != nil {
		return l, nil, err
	}
	// The call that was waited for may have been its teardown.
	if l, err = s.locate(ctx, handle, l.path); err != nil {
		release()
		return l, nil, err
	}
	l.StagingPath = s.stagedAt(l.StagingPath)
	return l, release, nil
}

// locate finds the volume's target or staging path that path stands for.
func (s nodeService) locate(ctx context.Context, handle, path string) (location, error) {
	r, ok := s.state.get(key(published, path))
	if !ok {
		r, ok = s.state.get(key(staged, path))
		r.StagingPath = path
	}
	if ok && (handle == r.Spec.Handle || handle == r.Volume) {
		return location{r, path}, nil
	}
	// kubelet binds a block target to a path of its own, and names that one.
	for target, r := range s.state.of(published, handle) {
		if r.Spec.Block && s.sameDevice(ctx, path, target) {
			return location{r, target}, nil
		}
	}
	return location{}, verdict.Refusef(volume.ErrNotFound, "volume %.200q is not at %.200q", handle, path)
}

// sameDevice reports whether both paths are known to show one device node.
func (s nodeService) sameDevice(ctx context.Context, path, target string) bool {
	if checkPath(path) != nil {
		return false
	}
	a, errA := s.Host.Mounter.Inspect(ctx, path)
	b, errB := s.Host.Mounter.Inspect(ctx, target)
	return errA == nil && errB == nil && a.Kind == mount.BlockDevice && a.FileID == b.FileID
}

func (s nodeService) NodeExpandVolume(ctx context.Context, req *pb.NodeExpandVolumeRequest) (*pb.NodeExpandVolumeResponse, error) {
	size, err := sizeOf(req.CapacityRange)
	if err != nil {
		return nil, err
	}
	r, release, err := s.at(ctx, req.VolumeId, req.VolumePath)
	if err != nil {
		return nil, err
	}
	defer release()
	return &pb.NodeExpandVolumeResponse{CapacityBytes: size}, s.Plugin.(volume.Expandable).NodeExpand(ctx, volume.NodeExpandRequest{
		Spec: r.Spec, Path: r.path, StagingPath: r.StagingPath, Attachment: s.attachment(r.Volume, nil), Size: size, Secret: req.Secrets,
	})
}

func (s nodeService) NodeGetVolumeStats(ctx context.Context, req *pb.NodeGetVolumeStatsRequest) (*pb.NodeGetVolumeStatsResponse, error) {
	r, release, err := s.at(ctx, req.VolumeId, req.VolumePath)
	if err != nil {
		return nil, err
	}
	defer release()
	stats, err := s.Plugin.(volume.StatsReporter).Stats(ctx, volume.StatsRequest{Spec: r.Spec, Path: r.path, StagingPath: r.StagingPath})
	usage := func(unit pb.VolumeUsage_Unit, u volume.Amount) *pb.VolumeUsage {
		return &pb.VolumeUsage{Unit: unit, Total: u.Total, Used: u.Used, Available: u.Available}
	}
	reply := &pb.NodeGetVolumeStatsResponse{Usage: []*pb.VolumeUsage{usage(pb.VolumeUsage_BYTES, stats.Bytes)}}
	if stats.Inodes != (volume.Amount{}) {
		reply.Usage = append(reply.Usage, usage(pb.VolumeUsage_INODES, stats.Inodes))
	}
	return reply, err
}

func (s nodeService) NodeGetVolumeHealth(ctx context.Context, req *pb.NodeGetVolumeHealthRequest) (*pb.NodeGetVolumeHealthResponse, error) {
	reply := &pb.NodeGetVolumeHealthResponse{VolumeHealth: &pb.VolumeHealth{VolumeId: req.VolumeId}}
	path := req.VolumePublishPath
	for target := range s.state.of(published, req.VolumeId) {
		path = cmp.Or(path, target)
	}
	if path == "" {
		// A plugin judges only targets, and CSI lists only what is known to be wrong.
		return reply, s.exists(ctx, req.VolumeId)
	}
	r, release, err := s.at(ctx, req.VolumeId, path)
	if err != nil {
		return nil, err
	}
	defer release()
	health, err := s.Plugin.(volume.HealthReporter).Health(ctx, volume.StatsRequest{Spec: r.Spec, Path: r.path, StagingPath: r.StagingPath})
	if health.Abnormal {
		reply.VolumeHealth.HealthStatuses = []*pb.VolumeHealth_VolumeHealthEntry{
			{Status: pb.VolumeHealthErrorType_DEGRADED, Reason: "Abnormal", Message: s.scrubbed(req, health.Message)},
		}
	}
	return reply, err
}
