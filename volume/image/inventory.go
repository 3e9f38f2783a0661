package image

import (
	"context"

	"github.com/volkit/volkit/volume"
)

var _ interface {
	volume.Finder
	volume.UsageReporter
} = (*Plugin)(nil)

// FindVolume describes the volume of a handle as it was made, whatever else the spec says.
func (p *Plugin) FindVolume(ctx context.Context, req volume.FindVolumeRequest) (volume.FoundVolume, error) {
	v, err := p.peek(ctx, req.Spec)
	if err != nil {
		return volume.FoundVolume{}, err
	}
	return volume.FoundVolume{Volume: v.volume(), Block: v.block(), FSType: v.FSType}, nil
}

// Usage returns the room that an image has on the host's disk. Blocks that copies share by reflink count for each of them.
func (p *Plugin) Usage(ctx context.Context, req volume.UsageRequest) (int64, error) {
	k, id := snapshots, req.Snapshot
	if req.Spec != nil {
		k, id = volumes, req.Spec.Handle
	}
	s, err := p.begin(ctx)
	if err != nil {
		return 0, err
	}
	it, err := s.peek(ctx, k, id)
	if err != nil {
		return 0, err
	}
	return it.taken, nil
}

// peek reads a volume's description without waiting for a call in progress.
func (p *Plugin) peek(ctx context.Context, spec *volume.Spec) (*item, error) {
	if err := check(spec); err != nil {
		return nil, err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return nil, err
	}
	return s.peek(ctx, volumes, spec.Handle)
}
