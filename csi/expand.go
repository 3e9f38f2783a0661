package csi

import (
	"context"
	"errors"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/volume"
)

func (c nodeCaps) expands() bool { return c[pb.NodeServiceCapability_RPC_EXPAND_VOLUME] }

func (c controllerCaps) expands() bool { return c[pb.ControllerServiceCapability_RPC_EXPAND_VOLUME] }

const expandName = "EXPAND_VOLUME"

// ExpandVolume calls ControllerExpandVolume. A driver that expands only on the node gets no call,
// and NodeExpand does all the work. Whether the volume may be in use is for the caller to decide.
func (p *Plugin) ExpandVolume(ctx context.Context, req volume.ExpandVolumeRequest) (volume.ExpandVolumeResult, error) {
	const method = pb.Controller_ControllerExpandVolume_FullMethodName
	about := subject{spec: req.Spec, secret: req.Secret}
	var reply pb.ControllerExpandVolumeResponse
	var nodeOnly bool
	err := p.run(ctx, p.controller, method, about, func(s *session) error {
		if req.Size <= 0 {
			return invalid("the new size must be above 0, not %d", req.Size)
		}
		caps, err := s.controllerCaps(ctx)
		if nodeOnly = !caps.expands(); err != nil || nodeOnly {
			return err
		}
		return s.invoke(ctx, method, &pb.ControllerExpandVolumeRequest{
			VolumeId:         req.Spec.Handle,
			CapacityRange:    atLeast(req.Size),
			VolumeCapability: volumeCapability(p.withDefaults(req.Spec), caps.multiWriter()),
			Secrets:          req.Secret,
		}, &reply, about)
	})
	if err == nil && nodeOnly {
		err = p.run(ctx, p.node, method, about, func(s *session) error {
			caps, err := s.nodeCaps(ctx)
			switch {
			case status.Code(err) == codes.Unimplemented:
				return s.link.unavailable(errors.New("the controller does not expand, and the socket does not serve the node, which may"))
			case err == nil && !caps.expands():
				return unsupported(expandName)
			}
			return err
		})
	}
	if err != nil {
		return volume.ExpandVolumeResult{}, err
	}
	return volume.ExpandVolumeResult{Size: reply.GetCapacityBytes(), NodeExpand: nodeOnly || reply.GetNodeExpansionRequired()}, nil
}

// NodeExpand calls NodeExpandVolume, if the node expands.
func (p *Plugin) NodeExpand(ctx context.Context, req volume.NodeExpandRequest) error {
	const method = pb.Node_NodeExpandVolume_FullMethodName
	about := subject{spec: req.Spec, attachment: req.Attachment, secret: req.Secret}
	return p.run(ctx, p.node, method, about, func(s *session) error {
		caps, err := s.nodeCaps(ctx)
		if err != nil || !caps.expands() {
			return err
		}
		if err := checkPath("Path", req.Path); err != nil {
			return err
		}
		if req.Size < 0 {
			return invalid("the new size must not be negative")
		}
		staging, err := caps.staging(req.Spec, req.StagingPath)
		if err != nil {
			return err
		}
		return s.invoke(ctx, method, withSecret(&pb.NodeExpandVolumeRequest{
			VolumeId:          req.Spec.Handle,
			VolumePath:        req.Path,
			StagingTargetPath: staging,
			CapacityRange:     atLeast(req.Size),
			VolumeCapability:  volumeCapability(p.withDefaults(req.Spec), caps.multiWriter()),
		}, req.Secret), &pb.NodeExpandVolumeResponse{}, about)
	})
}
