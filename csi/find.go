package csi

import (
	"context"
	"errors"
	"fmt"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// FindVolume calls ControllerGetVolume or, for a driver without it, ValidateVolumeCapabilities. Of the latter's answers only
// NOT_FOUND counts, since drivers confirm anything, or nothing. A driver that lists its volumes then has the last word.
func (p *Plugin) FindVolume(ctx context.Context, req volume.FindVolumeRequest) (volume.FoundVolume, error) {
	const method = pb.Controller_ValidateVolumeCapabilities_FullMethodName
	about := subject{spec: req.Spec, secret: req.Secret}
	var found volume.FoundVolume
	var lists bool
	err := p.run(ctx, p.controller, method, about, func(s *session) error {
		caps, err := s.controllerCaps(ctx)
		if err != nil {
			return err
		}
		if caps.getsVolumes() {
			found.Volume, err = s.getVolume(ctx, about)
			return err
		}
		lists = caps.lacks(capability.List) == ""
		return s.invoke(ctx, method, &pb.ValidateVolumeCapabilitiesRequest{
			VolumeId:           req.Spec.Handle,
			VolumeContext:      attributes(req.Spec),
			VolumeCapabilities: []*pb.VolumeCapability{volumeCapability(p.withDefaults(req.Spec), caps.multiWriter())},
			Secrets:            req.Secret,
		}, &pb.ValidateVolumeCapabilitiesResponse{}, about)
	})
	if !lists || err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return found, err
	}
	all, err := p.ListVolumes(ctx, volume.ListVolumesRequest{})
	if err != nil {
		return found, err
	}
	for _, v := range all {
		if v.Handle == req.Spec.Handle {
			return volume.FoundVolume{Volume: v}, nil
		}
	}
	return found, volume.Refuse(fmt.Errorf("volume %q %w in the driver's list", req.Spec.Handle, volume.ErrNotFound))
}
