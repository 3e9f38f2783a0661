package csitest

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (d *Driver) free(cfg *Config) int64 {
	free := cfg.Capacity
	for _, v := range d.all() {
		free = max(free-v.size.Load(), 0)
	}
	return free
}

// room refuses more bytes than are free. The caller holds catalog.
func (d *Driver) room(cfg *Config, more int64) error {
	if cfg.Capacity > 0 && more > d.free(cfg) {
		return status.Errorf(codes.ResourceExhausted, "only %d bytes are free", d.free(cfg))
	}
	return nil
}

func (s controller) GetCapacity(_ context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	if !s.cfg.within(req.GetAccessibleTopology()) {
		return &csi.GetCapacityResponse{}, nil
	}
	return &csi.GetCapacityResponse{AvailableCapacity: s.d.free(s.cfg)}, nil
}

// grow makes v at least size bytes, for the node too if it sees that. The caller holds v's lock.
func (d *Driver) grow(cfg *Config, v *vol, size int64, nodeSees bool) error {
	d.catalog.Lock()
	defer d.catalog.Unlock()
	size = max(size, v.size.Load())
	if err := d.room(cfg, size-v.size.Load()); err != nil {
		return err
	}
	v.size.Store(size)
	if !nodeSees {
		return nil
	}
	v.nodeSize.Store(size)
	return d.disk.growDevices(v)
}

// expand does an expansion, and returns the size to answer with.
func (d *Driver) expand(f *flight, r *csi.CapacityRange, nodeSees bool) (int64, error) {
	size := max(r.GetRequiredBytes(), f.vol.size.Load())
	switch {
	case exceeds(size, r):
		return 0, status.Errorf(codes.OutOfRange, "the volume has %d bytes and cannot shrink", size)
	case f.cfg.has(FakeExpansion):
		return f.cfg.reported(size), nil
	}
	return f.cfg.reported(size), d.grow(f.cfg, f.vol, size, nodeSees)
}

func (s controller) ControllerExpandVolume(ctx context.Context, req *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	size, err := s.d.expand(flightOf(ctx), req.GetCapacityRange(), !s.cfg.NodeExpand)
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: s.cfg.NodeExpand}, err
}

func (s node) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	f := flightOf(ctx)
	if err := s.findAt(ctx, f.vol, f.Path); err != nil {
		return nil, err
	}
	size, err := s.d.expand(f, req.GetCapacityRange(), true)
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, err
}
