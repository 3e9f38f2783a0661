package image

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Maintain implements volume.Maintainer. It trims the thin volumes in use whose files have been deleted,
// gives a reserved one any room that it has lost, and clears away the pools and unfinished images that a killed process left.
func (p *Plugin) Maintain(ctx context.Context) error {
	s, err := p.begin(ctx)
	if errors.Is(err, mount.ErrNoDisks) {
		return nil
	}
	if err != nil {
		return err
	}
	dirs, dirsErr := s.dirs()
	for _, at := range append(dirs, site{}) {
		s.sweep(ctx, at)
	}
	poolIDs, poolsErr := s.ids(pools)
	for _, id := range poolIDs {
		_ = s.tryLetGo(id)
	}
	volumeIDs, volumesErr := s.ids(volumes)
	failures := []error{dirsErr, poolsErr, volumesErr}
	if len(volumeIDs) == 0 {
		return errors.Join(failures...)
	}
	mounts, err := s.Mounter.List(ctx, "/")
	if err != nil {
		return err
	}
	mountedAt := map[string]string{}
	for _, m := range slices.Backward(mounts) { // the first is the staging path
		mountedAt[m.Source] = m.Path
	}
	for _, id := range volumeIDs {
		err := s.visitIfInUse(ctx, id, func() error { return s.maintain(ctx, volumes, id, mountedAt) })
		failures = append(failures, err)
	}
	for _, id := range poolIDs {
		failures = append(failures, s.maintain(ctx, pools, id, nil))
	}
	return errors.Join(failures...)
}

// maintain looks after one item, if it is attached. mountedAt has a mount point of each device.
func (s *store) maintain(ctx context.Context, k kind, id string, mountedAt map[string]string) error {
	loop, err := s.disks.FindLoop(ctx, s.locate(k, id).image())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	it, err := s.load(k, id)
	switch at := mountedAt[loop.Device]; {
	case err != nil:
	case it.Reserved && it.taken < it.size:
		err = s.with(ctx, k, id, func(it *item) error { return s.lengthen(ctx, it, it.size) })
	case s.canTrim(ctx, it, at):
		err = s.trimIfWorthwhile(ctx, it, at)
	}
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	}
	return verdict.Wrap("maintain", id, err)
}
