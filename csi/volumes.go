package csi

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/volume"
)

// CreateVolume calls CreateVolume. The reply's size and source are the driver's own, for the caller to judge.
func (p *Plugin) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	const method = pb.Controller_CreateVolume_FullMethodName
	about := subject{name: req.Name, spec: req.Spec, secret: req.Secret, parameters: req.Parameters, mutable: req.MutableParameters, topology: req.Topology}
	feature, bad := featureFor(req.Source)
	var reply pb.CreateVolumeResponse
	err := p.control(ctx, method, feature, about, cmp.Or(p.checkNewSpec(req.Spec), checkName(req.Name), bad), func(s *session, caps controllerCaps) error {
		if len(req.MutableParameters) > 0 {
			if err := s.require(ctx, caps, capability.Modify); err != nil {
				return err
			}
		}
		here, err := s.topology(ctx, req.Topology)
		if err != nil {
			return err
		}
		call := &pb.CreateVolumeRequest{
			Name:                req.Name,
			CapacityRange:       atLeast(req.Spec.Capacity),
			VolumeCapabilities:  []*pb.VolumeCapability{volumeCapability(p.withDefaults(req.Spec), caps.multiWriter())},
			Parameters:          req.Parameters,
			MutableParameters:   req.MutableParameters,
			VolumeContentSource: wire.ContentSource(req.Source),
			Secrets:             req.Secret,
		}
		if here != nil {
			call.AccessibilityRequirements = requirement(here, req.AllowedTopologies)
		}
		if err := s.invoke(ctx, method, call, &reply, about); err != nil {
			return err
		}
		return checkIssued("volume", reply.GetVolume().GetVolumeId())
	})
	if err != nil {
		return volume.Volume{}, err
	}
	return volumeOf(reply.GetVolume()), nil
}

// DeleteVolume calls DeleteVolume. Some drivers answer [volume.ErrNotFound] for a volume that is gone.
func (p *Plugin) DeleteVolume(ctx context.Context, req volume.DeleteVolumeRequest) error {
	const method = pb.Controller_DeleteVolume_FullMethodName
	about := subject{spec: req.Spec, secret: req.Secret}
	return p.control(ctx, method, capability.Create, about, p.checkSpec(req.Spec), func(s *session, _ controllerCaps) error {
		return s.invoke(ctx, method, &pb.DeleteVolumeRequest{VolumeId: req.Spec.Handle, Secrets: req.Secret}, &pb.DeleteVolumeResponse{}, about)
	})
}

// ModifyVolume calls ControllerModifyVolume, unless there is no parameter to set.
func (p *Plugin) ModifyVolume(ctx context.Context, req volume.ModifyVolumeRequest) error {
	const method = pb.Controller_ControllerModifyVolume_FullMethodName
	about := subject{spec: req.Spec, secret: req.Secret, mutable: req.MutableParameters}
	return p.control(ctx, method, capability.Modify, about, p.checkSpec(req.Spec), func(s *session, _ controllerCaps) error {
		if len(req.MutableParameters) == 0 {
			return nil
		}
		return s.invoke(ctx, method, &pb.ControllerModifyVolumeRequest{
			VolumeId:          req.Spec.Handle,
			MutableParameters: req.MutableParameters,
			Secrets:           req.Secret,
		}, &pb.ControllerModifyVolumeResponse{}, about)
	})
}

// Capacity calls GetCapacity.
func (p *Plugin) Capacity(ctx context.Context, req volume.CapacityRequest) (int64, error) {
	const method = pb.Controller_GetCapacity_FullMethodName
	about := subject{parameters: req.Parameters, topology: req.Topology}
	var reply pb.GetCapacityResponse
	err := p.control(ctx, method, capability.Capacity, about, nil, func(s *session, _ controllerCaps) error {
		here, err := s.topology(ctx, req.Topology)
		if err != nil {
			return err
		}
		return s.invoke(ctx, method, &pb.GetCapacityRequest{Parameters: req.Parameters, AccessibleTopology: here}, &reply, about)
	})
	return max(reply.GetAvailableCapacity(), 0), err
}

// featureFor checks source, and returns the feature that creating a volume from it needs.
func featureFor(source volume.Source) (capability.Feature, error) {
	switch {
	case source.Snapshot != "" && source.Volume != "":
		return capability.Create, invalid("a volume has one source: name a snapshot or a volume, not both")
	case source.Snapshot != "":
		return capability.Restore, checkID("the source snapshot", source.Snapshot, true)
	case source.Volume != "":
		return capability.Clone, checkID("the source volume", source.Volume, true)
	}
	return capability.Create, nil
}

// topology returns nil if segments is empty or the driver's volumes are reachable from everywhere.
func (s *session) topology(ctx context.Context, segments map[string]string) (*pb.Topology, error) {
	id, err := s.identity(ctx)
	if err != nil || !id.topology || len(segments) == 0 {
		return nil, err
	}
	return &pb.Topology{Segments: segments}, nil
}

// requirement allows the given places, or else only here, and prefers those that contain here.
func requirement(here *pb.Topology, allowed []map[string]string) *pb.TopologyRequirement {
	if len(allowed) == 0 {
		allowed = []map[string]string{here.GetSegments()}
	}
	r := &pb.TopologyRequirement{}
	for _, segments := range allowed {
		place := &pb.Topology{Segments: segments}
		r.Requisite = append(r.Requisite, place)
		if contains(place, here) {
			r.Preferred = append(r.Preferred, place)
		}
	}
	return r
}

func contains(place, node *pb.Topology) bool {
	for key, value := range place.GetSegments() {
		if node.GetSegments()[key] != value {
			return false
		}
	}
	return true
}

// atLeast leaves a size of 0 to the driver.
func atLeast(size int64) *pb.CapacityRange {
	if size <= 0 {
		return nil
	}
	return &pb.CapacityRange{RequiredBytes: size}
}

func volumeOf(v *pb.Volume) volume.Volume {
	out := volume.Volume{
		Handle:     v.GetVolumeId(),
		Size:       v.GetCapacityBytes(),
		Attributes: v.GetVolumeContext(),
		Source:     wire.Source(v.GetContentSource()),
	}
	for _, t := range v.GetAccessibleTopology() {
		out.Topology = append(out.Topology, t.GetSegments())
	}
	return out
}
