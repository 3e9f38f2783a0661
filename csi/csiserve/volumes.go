package csiserve

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

func (s controllerService) CreateVolume(ctx context.Context, req *pb.CreateVolumeRequest) (*pb.CreateVolumeResponse, error) {
	create, err := s.creation(ctx, req)
	if err != nil {
		return nil, err
	}
	release, err := s.hold(ctx, subject{"volume name", req.Name}, subject{"volume", create.Source.Volume}, subject{"snapshot", create.Source.Snapshot})
	if err != nil {
		return nil, err
	}
	defer release()
	limit := req.CapacityRange.GetLimitBytes()
	lister, canTell := s.Plugin.(volume.VolumeLister)
	var older []volume.Volume
	if canTell = canTell && limit > 0; canTell {
		older, err = lister.ListVolumes(ctx, volume.ListVolumesRequest{})
		canTell = err == nil
	}
	v, err := s.Plugin.(volume.Provisioner).CreateVolume(ctx, create)
	if err := cmp.Or(err, issued(v.Handle)); err != nil {
		return nil, err
	}
	spec := create.Spec.Clone()
	spec.Handle, spec.Attributes, spec.Capacity = v.Handle, v.Attributes, 0
	// Rounded up past the limit: no caller would delete it, as none learns its id.
	if canTell && v.Size > limit && !slices.ContainsFunc(older, func(o volume.Volume) bool { return o.Handle == v.Handle }) {
		if err := s.Plugin.(volume.Provisioner).DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec, Secret: req.Secrets}); err != nil {
			return nil, &volume.Error{Err: err} // the create did happen
		}
		return nil, status.Errorf(codes.OutOfRange, "the nearest size is %d bytes: raise limit_bytes to that", v.Size)
	}
	if err := s.state.put(ctx, key(created, v.Handle), record{Spec: spec, Volume: v.Handle}); err != nil {
		return nil, err
	}
	// It is not deleted: it may be an older volume of the same name.
	if v.Size != 0 && (v.Size < req.CapacityRange.GetRequiredBytes() || limit > 0 && v.Size > limit) {
		return nil, verdict.Refusef(volume.ErrConflict, "volume %q exists with %d bytes, outside the range asked for: widen that, or delete the volume", v.Handle, v.Size)
	}
	v.Size = cmp.Or(v.Size, create.Spec.Capacity)
	return &pb.CreateVolumeResponse{Volume: s.volumeOf(v)}, nil
}

func (s controllerService) creation(ctx context.Context, req *pb.CreateVolumeRequest) (c volume.CreateVolumeRequest, err error) {
	from := req.VolumeContentSource
	c = volume.CreateVolumeRequest{
		Name: req.Name, Parameters: own(req.Parameters), MutableParameters: req.MutableParameters, Secret: req.Secrets,
		Source: wire.Source(from),
	}
	switch {
	case c.Source.Snapshot != "":
		err = s.require(ctx, capability.Restore, codes.InvalidArgument)
	case c.Source.Volume != "":
		_, err = s.known(c.Source.Volume)
		err = cmp.Or(s.require(ctx, capability.Clone, codes.InvalidArgument), err)
	case from != nil:
		err = verdict.Invalidf("volume_content_source names no snapshot and no volume")
	}
	if err == nil && len(c.MutableParameters) > 0 {
		err = s.require(ctx, capability.Modify, codes.InvalidArgument)
	}
	if err := cmp.Or(volume.Refuse(wire.CheckName(req.Name)), err); err != nil {
		return c, err
	}
	// A plugin is told of one use, so it gets the widest.
	width := []volume.AccessMode{volume.ReadWriteOncePod, volume.ReadOnlyMany, volume.ReadWriteOnce, volume.ReadWriteMany}
	for _, use := range req.VolumeCapabilities {
		spec, err := s.spec(ctx, "", use, nil, codes.InvalidArgument)
		switch {
		case err != nil:
			return c, err
		case c.Spec != nil && (spec.Block != c.Spec.Block || spec.FSType != c.Spec.FSType):
			return c, verdict.Invalidf("the volume capabilities must agree on block or mount, and on the filesystem type")
		case c.Spec == nil || slices.Index(width, spec.AccessMode) > slices.Index(width, c.Spec.AccessMode):
			c.Spec = spec
		}
	}
	if c.Spec.Capacity, err = sizeOf(req.CapacityRange); err != nil {
		return c, err
	}
	where := req.AccessibilityRequirements
	for _, t := range slices.Concat(where.GetPreferred(), where.GetRequisite()) {
		if place, here := s.place(t); here {
			c.Topology = place
			return c, nil
		}
	}
	if len(where.GetRequisite()) > 0 {
		return c, verdict.Refusef(volume.ErrExhausted, "this driver makes volumes only on node %q", s.Host.NodeName)
	}
	return c, nil
}

func (s controllerService) volumeOf(v volume.Volume) *pb.Volume {
	out := &pb.Volume{VolumeId: v.Handle, CapacityBytes: v.Size, VolumeContext: v.Attributes, ContentSource: wire.ContentSource(v.Source)}
	if len(v.Topology) == 0 && s.NodeLocal {
		v.Topology = []map[string]string{nil}
	}
	for _, place := range v.Topology {
		out.AccessibleTopology = append(out.AccessibleTopology, s.topology(place))
	}
	return out
}

func (s controllerService) DeleteVolume(ctx context.Context, req *pb.DeleteVolumeRequest) (*pb.DeleteVolumeResponse, error) {
	spec, release, err := s.holdKnown(ctx, req.VolumeId)
	if err != nil {
		return &pb.DeleteVolumeResponse{}, s.unlessGone(req.VolumeId, err)
	}
	defer release()
	if err := s.idle(ctx, req.VolumeId); err != nil {
		return nil, err
	}
	err = s.Plugin.(volume.Provisioner).DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec, Secret: req.Secrets})
	if err := s.unlessGone(req.VolumeId, err); err != nil {
		return nil, err
	}
	return &pb.DeleteVolumeResponse{}, s.state.forget(ctx, key(created, req.VolumeId))
}

func (s controllerService) ControllerExpandVolume(ctx context.Context, req *pb.ControllerExpandVolumeRequest) (*pb.ControllerExpandVolumeResponse, error) {
	size, err := sizeOf(req.CapacityRange)
	if err != nil || size == 0 {
		return nil, cmp.Or(err, verdict.Invalidf("capacity_range gives no size"))
	}
	spec, release, err := s.holdKnown(ctx, req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer release()
	o, err := s.offer(ctx)
	if err == nil && o[capability.ExpandOnline].Verdict == capability.No {
		err = s.idle(ctx, req.VolumeId)
	}
	if err != nil {
		return nil, err
	}
	if c := req.VolumeCapability; c.GetBlock() != nil {
		spec.Block, spec.FSType, spec.MountOptions = true, "", nil
	}
	grown, err := s.Plugin.(volume.Expandable).ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: spec, Size: size, Secret: req.Secrets})
	return &pb.ControllerExpandVolumeResponse{CapacityBytes: cmp.Or(grown.Size, size), NodeExpansionRequired: grown.NodeExpand}, err
}

func (s controllerService) ControllerModifyVolume(ctx context.Context, req *pb.ControllerModifyVolumeRequest) (*pb.ControllerModifyVolumeResponse, error) {
	spec, release, err := s.holdKnown(ctx, req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer release()
	return &pb.ControllerModifyVolumeResponse{}, s.Plugin.(volume.Modifiable).ModifyVolume(ctx, volume.ModifyVolumeRequest{
		Spec: spec, MutableParameters: own(req.MutableParameters), Secret: req.Secrets,
	})
}

func (s controllerService) ValidateVolumeCapabilities(ctx context.Context, req *pb.ValidateVolumeCapabilitiesRequest) (*pb.ValidateVolumeCapabilitiesResponse, error) {
	if err := s.exists(ctx, req.VolumeId); err != nil {
		return nil, err
	}
	for _, c := range req.VolumeCapabilities {
		if c.GetAccessMode().GetMode() == pb.VolumeCapability_AccessMode_UNKNOWN || c.GetAccessType() == nil {
			return nil, errPartial
		}
		_, err := s.use(ctx, req.VolumeId, c, req.VolumeContext, codes.InvalidArgument)
		if volume.Retryable(err) && !errors.Is(err, volume.ErrInvalid) && status.Code(err) != codes.InvalidArgument {
			return nil, err // the plugin could not say, which is not a no
		}
		if err != nil {
			return &pb.ValidateVolumeCapabilitiesResponse{Message: s.scrubbed(req, status.Convert(err).Message())}, nil
		}
	}
	return &pb.ValidateVolumeCapabilitiesResponse{Confirmed: &pb.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: req.VolumeContext, VolumeCapabilities: req.VolumeCapabilities,
	}}, nil
}

// exists fails for a volume that the plugin's list lacks. Without a list there is no telling.
func (s *server) exists(ctx context.Context, handle string) error {
	if o, err := s.offer(ctx); err != nil || !o.has(capability.List) {
		return err
	}
	all, err := s.Plugin.(volume.VolumeLister).ListVolumes(ctx, volume.ListVolumesRequest{})
	if err == nil && !slices.ContainsFunc(all, func(v volume.Volume) bool { return v.Handle == handle }) {
		return verdict.Refusef(volume.ErrNotFound, "there is no volume %.200q", handle)
	}
	return err
}

func (s controllerService) GetCapacity(ctx context.Context, req *pb.GetCapacityRequest) (*pb.GetCapacityResponse, error) {
	place, here := s.place(req.AccessibleTopology)
	if !here {
		return &pb.GetCapacityResponse{}, nil
	}
	free, err := s.Plugin.(volume.CapacityReporter).Capacity(ctx, volume.CapacityRequest{Parameters: own(req.Parameters), Topology: place})
	return &pb.GetCapacityResponse{AvailableCapacity: free}, err
}

func sizeOf(r *pb.CapacityRange) (int64, error) {
	least, most := r.GetRequiredBytes(), r.GetLimitBytes()
	switch {
	case least < 0 || most < 0 || most > 0 && least > most:
		return 0, status.Errorf(codes.OutOfRange, "no size is at least %d and at most %d bytes", least, most)
	case least == 0: // storage tends to round up to whole MiB
		return cmp.Or(most&^(1<<20-1), most), nil
	}
	return least, nil
}
