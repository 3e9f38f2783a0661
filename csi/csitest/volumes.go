package csitest

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

func (s controller) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	s.d.creating.Lock()
	defer s.d.creating.Unlock()
	if err := s.cfg.mutate(req.GetMutableParameters()); err != nil {
		return nil, err
	}
	var err error
	v := s.d.volumeNamed(req.GetName())
	if v == nil {
		v, err = s.create(req)
	} else {
		err = s.recreate(v, req)
	}
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: s.describe(v)}, nil
}

func (d *Driver) volumeNamed(name string) *vol {
	if v, ok := d.named.Load(name); ok {
		return v.(*vol)
	}
	return nil
}

func (s controller) create(req *csi.CreateVolumeRequest) (*vol, error) {
	if places := req.GetAccessibilityRequirements().GetRequisite(); len(places) > 0 && !slices.ContainsFunc(places, s.cfg.within) {
		return nil, status.Error(codes.ResourceExhausted, "there is no storage in the requisite topology")
	}
	v, err := s.d.newVolume(s.cfg, s.d.newID(s.cfg, "vol"))
	if err != nil {
		return nil, internal(err)
	}
	if s.cfg.has(FillsTemplates) {
		v.data = s.d.DataDir(subDir(req.GetParameters()))
		if err := os.MkdirAll(v.data, 0o750); err != nil {
			return nil, internal(err)
		}
	}
	v.request, v.mutable = req, maps.Clone(req.GetMutableParameters())
	if place := s.cfg.topology(); place != nil {
		v.topology = []*csi.Topology{place}
	}
	sourceSize, err := s.fill(v, req.GetVolumeContentSource())
	if err == nil {
		err = s.register(v, req.GetCapacityRange(), sourceSize)
	}
	if err != nil {
		return nil, cmp.Or(s.d.disk.discard(v.data), err)
	}
	return v, nil
}

// subDir fills in those templates of the "subDir" parameter for which there is metadata.
func subDir(parameters map[string]string) string {
	dir := parameters["subDir"]
	for _, key := range []string{"pvc/name", "pvc/namespace", "pv/name"} {
		if value, ok := parameters["csi.storage.k8s.io/"+key]; ok {
			dir = strings.ReplaceAll(dir, "${"+strings.Replace(key, "/", ".metadata.", 1)+"}", value)
		}
	}
	return dir
}

// fill copies a new volume's source into it, and returns the source's size.
func (s controller) fill(v *vol, source *csi.VolumeContentSource) (int64, error) {
	if id := source.GetVolume().GetVolumeId(); id != "" {
		from := s.d.volume(id)
		defer from.lock()()
		switch {
		case from == nil:
			return 0, status.Errorf(codes.NotFound, "there is no volume %q", id)
		case s.cfg.has(ClonesEmpty):
			return from.size.Load(), nil
		}
		return from.size.Load(), s.d.disk.save(from, v.data)
	}
	if id := source.GetSnapshot().GetSnapshotId(); id != "" {
		s.d.catalog.Lock()
		defer s.d.catalog.Unlock()
		switch from := s.d.snapshots[id]; {
		case from == nil:
			return 0, status.Errorf(codes.NotFound, "there is no snapshot %q", id)
		case s.cfg.has(RestoresEmpty):
			return from.Size, nil
		default:
			return from.Size, s.d.disk.copy(s.d.DataDir(id), v.data)
		}
	}
	return 0, nil
}

// register gives a new volume its size, and lists it.
func (s controller) register(v *vol, r *csi.CapacityRange, sourceSize int64) error {
	size := cmp.Or(r.GetRequiredBytes(), sourceSize, min(defaultSize, cmp.Or(r.GetLimitBytes(), defaultSize)))
	if size < sourceSize || exceeds(size, r) {
		return status.Errorf(codes.OutOfRange, "the source takes %d bytes", sourceSize)
	}
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	if err := s.d.room(s.cfg, size); err != nil {
		return err
	}
	v.size.Store(size)
	v.nodeSize.Store(size)
	if s.cfg.NodeExpand {
		v.nodeSize.Store(cmp.Or(sourceSize, size))
	}
	s.d.volumes.Store(v.handle, v)
	s.d.named.Store(v.request.GetName(), v)
	return nil
}

func exceeds(size int64, r *csi.CapacityRange) bool {
	return r.GetLimitBytes() > 0 && size > r.GetLimitBytes()
}

func (s controller) recreate(v *vol, req *csi.CreateVolumeRequest) error {
	defer v.lock()()
	r := req.GetCapacityRange()
	isNew := func(c *csi.VolumeCapability) bool {
		return !slices.ContainsFunc(v.request.GetVolumeCapabilities(), func(had *csi.VolumeCapability) bool { return proto.Equal(c, had) })
	}
	switch {
	case !maps.Equal(req.GetParameters(), v.request.GetParameters()), slices.ContainsFunc(req.GetVolumeCapabilities(), isNew),
		!proto.Equal(req.GetVolumeContentSource(), v.request.GetVolumeContentSource()), exceeds(v.size.Load(), r):
	case r.GetRequiredBytes() <= v.size.Load(), s.cfg.has(RecreateKeepsSize):
		return nil
	case s.cfg.has(RecreateGrows):
		return s.d.grow(s.cfg, v, r.GetRequiredBytes(), true)
	}
	return status.Error(codes.AlreadyExists, "a volume of that name was created with other arguments")
}

func (s controller) describe(v *vol) *csi.Volume {
	described := &csi.Volume{VolumeId: v.handle, CapacityBytes: s.cfg.reported(v.size.Load()), VolumeContext: v.attributes, AccessibleTopology: v.topology}
	if !s.cfg.has(OmitsContentSource) {
		described.ContentSource = v.request.GetVolumeContentSource()
	}
	return described
}

func (c *Config) reported(size int64) int64 {
	if c.has(ZeroCapacity) {
		return 0
	}
	return size
}

func (c *Config) topology() *csi.Topology {
	if len(c.Topology) == 0 {
		return nil
	}
	return &csi.Topology{Segments: c.Topology}
}

// within says whether the node lies in a topology.
func (c *Config) within(t *csi.Topology) bool {
	for key, value := range t.GetSegments() {
		if c.Topology[key] != value {
			return false
		}
	}
	return true
}

func (s controller) DeleteVolume(ctx context.Context, _ *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if v := flightOf(ctx).vol; v != nil {
		if err := s.d.disk.discard(v.data); err != nil {
			return nil, err
		}
		s.d.deleted.Store(v.handle, true)
		s.d.volumes.CompareAndDelete(v.handle, v)
		s.d.named.CompareAndDelete(v.request.GetName(), v)
	}
	return &csi.DeleteVolumeResponse{}, nil
}

// mutate refuses parameters that are not mutable.
func (c *Config) mutate(parameters map[string]string) error {
	for key := range parameters {
		if c.MutableKeys != nil && !slices.Contains(c.MutableKeys, key) {
			return status.Errorf(codes.InvalidArgument, "the parameter %q is not mutable", key)
		}
	}
	return nil
}

func (s controller) ControllerModifyVolume(ctx context.Context, req *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	if err := s.cfg.mutate(req.GetMutableParameters()); err != nil {
		return nil, err
	}
	v := flightOf(ctx).vol
	if v.mutable == nil {
		v.mutable = map[string]string{}
	}
	maps.Copy(v.mutable, req.GetMutableParameters())
	return &csi.ControllerModifyVolumeResponse{}, nil
}

func (s controller) ListVolumes(_ context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	all := slices.DeleteFunc(s.d.all(), func(v *vol) bool { return v.ephemeral })
	volumes, next, err := page(s.cfg, req, all, func(v *vol) string { return v.handle })
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{Volume: s.describe(v)})
	}
	return reply, err
}

type listRequest interface {
	GetMaxEntries() int32
	GetStartingToken() string
}

// page cuts a page from a list sorted by id. A token names an id, so it outlives changes to the list.
func page[T any](cfg *Config, req listRequest, list []T, id func(T) string) (entries []T, next string, err error) {
	const prefix = "from:"
	from, ok := strings.CutPrefix(req.GetStartingToken(), prefix)
	if !ok && from != "" {
		return nil, "", status.Error(codes.Aborted, "starting_token is not one of this driver's: start again without one")
	}
	list = slices.DeleteFunc(list, func(entry T) bool { return id(entry) < from })
	n := min(cmp.Or(int(req.GetMaxEntries()), len(list)), cmp.Or(max(cfg.PageSize, 0), len(list)))
	if n >= len(list) {
		return list, "", nil
	}
	return list[:n], prefix + id(list[n]), nil
}

func (s controller) ControllerGetVolume(ctx context.Context, _ *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	return &csi.ControllerGetVolumeResponse{Volume: s.describe(flightOf(ctx).vol), Status: &csi.ControllerGetVolumeResponse_VolumeStatus{}}, nil
}
