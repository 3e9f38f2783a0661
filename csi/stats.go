package csi

import (
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/volume"
)

const statsName = "GET_VOLUME_STATS"

func (c nodeCaps) stats() bool { return c[pb.NodeServiceCapability_RPC_GET_VOLUME_STATS] }

// Stats calls NodeGetVolumeStats. A negative figure becomes 0, which means "not known".
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	var stats volume.Stats
	err := p.observe(ctx, pb.Node_NodeGetVolumeStats_FullMethodName, req, func(s *session, caps nodeCaps, req volume.StatsRequest) error {
		if !caps.stats() {
			return unsupported(statsName)
		}
		reply, err := s.stats(ctx, req)
		for _, u := range reply.GetUsage() {
			usage := volume.Amount{Total: max(u.GetTotal(), 0), Used: max(u.GetUsed(), 0), Available: max(u.GetAvailable(), 0)}
			switch u.GetUnit() {
			case pb.VolumeUsage_BYTES:
				stats.Bytes = usage
			case pb.VolumeUsage_INODES:
				stats.Inodes = usage
			}
		}
		return err
	})
	return stats, err
}

// observe checks req, and gives it to step with the staging path only if the volume is staged.
func (p *Plugin) observe(ctx context.Context, method string, req volume.StatsRequest, step func(*session, nodeCaps, volume.StatsRequest) error) error {
	return p.run(ctx, p.node, method, subject{spec: req.Spec}, func(s *session) error {
		if err := checkPath("Path", req.Path); err != nil {
			return err
		}
		caps, err := s.nodeCaps(ctx)
		if err != nil {
			return err
		}
		req := req
		if req.StagingPath == "" || !caps.stagesFor(req.Spec) {
			req.StagingPath = ""
		} else if err := checkPath("StagingPath", req.StagingPath); err != nil {
			return err
		}
		return step(s, caps, req)
	})
}

func (s *session) stats(ctx context.Context, req volume.StatsRequest) (*pb.NodeGetVolumeStatsResponse, error) {
	var reply pb.NodeGetVolumeStatsResponse
	err := s.invoke(ctx, pb.Node_NodeGetVolumeStats_FullMethodName, &pb.NodeGetVolumeStatsRequest{
		VolumeId:          req.Spec.Handle,
		VolumePath:        req.Path,
		StagingTargetPath: req.StagingPath,
	}, &reply, subject{spec: req.Spec})
	return &reply, err
}
