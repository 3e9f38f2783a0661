package csiserve

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"unicode"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// maxName is CSI's limit for the name of a volume, snapshot or group.
const maxName = 128

func checkName(name string) error {
	if len(name) > maxName || strings.ContainsFunc(name, func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' }) {
		return invalid("the name must be at most %d bytes without control characters", maxName)
	}
	return nil
}

func (s *server) CreateVolume(ctx context.Context, req *pb.CreateVolumeRequest) (*pb.CreateVolumeResponse, error) {
	create, err := s.creation(ctx, req)
	if err != nil {
		return nil, err
	}
	release, err := s.hold(subject{"volume name", req.Name}, subject{"volume", create.Source.Volume}, subject{"snapshot", create.Source.Snapshot})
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
	if err != nil {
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
		return nil, refuse(volume.ErrConflict, "volume %q exists with %d bytes, outside the range asked for: widen that, or delete the volume", v.Handle, v.Size)
	}
	v.Size = cmp.Or(v.Size, create.Spec.Capacity)
	return &pb.CreateVolumeResponse{Volume: s.volumeOf(v)}, nil
}

func (s *server) creation(ctx context.Context, req *pb.CreateVolumeRequest) (c volume.CreateVolumeRequest, err error) {
	from := req.VolumeContentSource
	c = volume.CreateVolumeRequest{
		Name: req.Name, Parameters: own(req.Parameters), MutableParameters: req.MutableParameters, Secret: req.Secrets,
		Source: volume.Source{Snapshot: from.GetSnapshot().GetSnapshotId(), Volume: from.GetVolume().GetVolumeId()},
	}
	switch {
	case c.Source.Snapshot != "":
		err = s.require(ctx, capability.Restore, codes.InvalidArgument)
	case c.Source.Volume != "":
		_, err = s.known(c.Source.Volume)
		err = cmp.Or(s.require(ctx, capability.Clone, codes.InvalidArgument), err)
	case from != nil:
		err = invalid("volume_content_source names no snapshot and no volume")
	}
	if err == nil && len(c.MutableParameters) > 0 {
		err = s.require(ctx, capability.Modify, codes.InvalidArgument)
	}
	if err := cmp.Or(checkName(req.Name), err); err != nil {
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
			return c, invalid("the volume capabilities must agree on block or mount, and on the filesystem type")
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
		return c, refuse(volume.ErrExhausted, "this driver makes volumes only on node %q", s.Host.NodeName)
	}
	return c, nil
}

func (s *server) volumeOf(v volume.Volume) *pb.Volume {
	out := &pb.Volume{VolumeId: v.Handle, CapacityBytes: v.Size, VolumeContext: v.Attributes}
	if len(v.Topology) == 0 && s.NodeLocal {
		v.Topology = []map[string]string{nil}
	}
	for _, place := range v.Topology {
		out.AccessibleTopology = append(out.AccessibleTopology, s.topology(place))
	}
	if id := v.Source.Snapshot; id != "" {
		out.ContentSource = &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Snapshot{Snapshot: &pb.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
	} else if id := v.Source.Volume; id != "" {
		out.ContentSource = &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Volume{Volume: &pb.VolumeContentSource_VolumeSource{VolumeId: id}}}
	}
	return out
}

func (s *server) DeleteVolume(ctx context.Context, req *pb.DeleteVolumeRequest) (*pb.DeleteVolumeResponse, error) {
	spec, release, err := s.holdKnown(req.VolumeId)
	if err != nil {
		return &pb.DeleteVolumeResponse{}, s.unlessUnknown(req.VolumeId, err)
	}
	defer release()
	if err := s.Plugin.(volume.Provisioner).DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec, Secret: req.Secrets}); err != nil {
		return nil, err
	}
	return &pb.DeleteVolumeResponse{}, s.state.forget(ctx, key(created, req.VolumeId))
}

func (s *server) ControllerExpandVolume(ctx context.Context, req *pb.ControllerExpandVolumeRequest) (*pb.ControllerExpandVolumeResponse, error) {
	size, err := sizeOf(req.CapacityRange)
	if err != nil || size == 0 {
		return nil, cmp.Or(err, invalid("capacity_range gives no size"))
	}
	spec, release, err := s.holdKnown(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer release()
	if c := req.VolumeCapability; c.GetBlock() != nil {
		spec.Block, spec.FSType, spec.MountOptions = true, "", nil
	}
	grown, err := s.Plugin.(volume.Expandable).ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: spec, Size: size, Secret: req.Secrets})
	return &pb.ControllerExpandVolumeResponse{CapacityBytes: cmp.Or(grown.Size, size), NodeExpansionRequired: grown.NodeExpand}, err
}

func (s *server) ControllerModifyVolume(ctx context.Context, req *pb.ControllerModifyVolumeRequest) (*pb.ControllerModifyVolumeResponse, error) {
	spec, release, err := s.holdKnown(req.VolumeId)
	if err != nil {
		return nil, err
	}
	defer release()
	return &pb.ControllerModifyVolumeResponse{}, s.Plugin.(volume.Modifiable).ModifyVolume(ctx, volume.ModifyVolumeRequest{
		Spec: spec, MutableParameters: own(req.MutableParameters), Secret: req.Secrets,
	})
}

func (s *server) ValidateVolumeCapabilities(ctx context.Context, req *pb.ValidateVolumeCapabilitiesRequest) (*pb.ValidateVolumeCapabilitiesResponse, error) {
	if err := s.exists(ctx, req.VolumeId); err != nil {
		return nil, err
	}
	for _, c := range req.VolumeCapabilities {
		if _, err := s.use(ctx, req.VolumeId, c, req.VolumeContext, codes.InvalidArgument); err != nil {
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
		return refuse(volume.ErrNotFound, "there is no volume %.200q", handle)
	}
	return err
}

func (s *server) GetCapacity(ctx context.Context, req *pb.GetCapacityRequest) (*pb.GetCapacityResponse, error) {
	place, here := s.place(req.AccessibleTopology)
	if !here {
		return &pb.GetCapacityResponse{}, nil
	}
	free, err := s.Plugin.(volume.CapacityReporter).Capacity(ctx, volume.CapacityRequest{Parameters: own(req.Parameters), Topology: place})
	return &pb.GetCapacityResponse{AvailableCapacity: free}, err
}

func (s *server) ListVolumes(ctx context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	all, err := s.Plugin.(volume.VolumeLister).ListVolumes(ctx, volume.ListVolumesRequest{})
	if err != nil {
		return nil, err
	}
	all, next, err := page(all, func(v volume.Volume) string { return v.Handle }, req.StartingToken, req.MaxEntries)
	reply := &pb.ListVolumesResponse{NextToken: next}
	for _, v := range all {
		reply.Entries = append(reply.Entries, &pb.ListVolumesResponse_Entry{Volume: s.volumeOf(v)})
	}
	return reply, err
}

// page cuts one page from a list. A token is the last id given out, so changes between pages shift nothing.
func page[T any](all []T, id func(T) string, token string, limit int32) (_ []T, next string, _ error) {
	const prefix = "after-"
	text, ours := strings.CutPrefix(token, prefix)
	last, err := hex.DecodeString(text)
	switch {
	case limit < 0:
		return nil, "", invalid("max_entries must not be negative")
	case token != "" && (!ours || err != nil):
		return nil, "", status.Error(codes.Aborted, "starting_token is not one of this driver's: begin again with none")
	}
	all = slices.DeleteFunc(slices.Clone(all), func(e T) bool { return id(e) <= string(last) })
	slices.SortFunc(all, func(a, b T) int { return strings.Compare(id(a), id(b)) })
	if limit == 0 || len(all) <= int(limit) {
		return all, "", nil
	}
	return all[:limit], prefix + hex.EncodeToString([]byte(id(all[limit-1]))), nil
}
