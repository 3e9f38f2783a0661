package image

import (
	"context"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

func (it *item) volume() volume.Volume {
	return volume.Volume{Handle: it.id, Size: it.size, Source: it.Source}
}

func (it *item) snapshot() volume.Snapshot {
	return volume.Snapshot{ID: it.id, Volume: it.Source.Volume, Size: it.size, Created: it.Created, Ready: true}
}

func (p *Plugin) list(ctx context.Context, k kind) ([]*item, error) {
	s, err := p.begin(ctx)
	if err != nil {
		return nil, err
	}
	return s.list(ctx, k)
}

// ListVolumes returns the volumes in order of handle.
func (p *Plugin) ListVolumes(ctx context.Context, _ volume.ListVolumesRequest) (found []volume.Volume, err error) {
	items, err := p.list(ctx, volumes)
	for _, it := range items {
		found = append(found, it.volume())
	}
	return found, err
}

// ListSnapshots returns the snapshots that match in order of ID.
func (p *Plugin) ListSnapshots(ctx context.Context, req volume.ListSnapshotsRequest) (found []volume.Snapshot, err error) {
	items, err := p.list(ctx, snapshots)
	for _, it := range items {
		if (req.ID == "" || req.ID == it.id) && (req.Volume == "" || req.Volume == it.Source.Volume) {
			found = append(found, it.snapshot())
		}
	}
	return found, err
}

// Stats gives volume.ErrNotFound unless req.Path shows the volume. It does not wait for a copy in progress.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	if err := check(req.Spec); err != nil {
		return volume.Stats{}, err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return volume.Stats{}, err
	}
	v, err := s.peek(ctx, volumes, req.Spec.Handle)
	if err != nil {
		return volume.Stats{}, err
	}
	if _, err := s.deviceAt(ctx, v, req.Path); err != nil {
		return volume.Stats{}, err
	}
	usage, err := s.Mounter.Usage(ctx, mount.UsageRequest{Path: req.Path})
	return volume.Stats{Bytes: usage.Bytes, Inodes: usage.Inodes}, err
}
