package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/volume"
)

// DeleteVolume gives volume.ErrConflict for a volume in use. A loop device that nothing uses goes with the volume.
func (p *Plugin) DeleteVolume(ctx context.Context, req volume.DeleteVolumeRequest) error {
	return p.undo(ctx, req.Spec, func(s *store) error { return p.delete(ctx, s, volumes, req.Spec.Handle) })
}

// DeleteSnapshot does not affect the volumes that were restored from the snapshot.
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	return p.undo(ctx, Spec("", Options{}), func(s *store) error { return p.delete(ctx, s, snapshots, req.ID) })
}

// delete cancels a copy to the item. It waits for a copy from it, which somebody still wants.
func (p *Plugin) delete(ctx context.Context, s *store, k kind, id string) error {
	if !k.valid(id) {
		return nil
	}
	if _, err := p.copies().stop(ctx, id); err != nil {
		return err
	}
	s.sweep(ctx, site{})
	return s.locked(ctx, id, func() error {
		return s.visit(ctx, id, letGo, func() error {
			if _, err := s.load(k, id); err != nil && !errors.Is(err, volume.ErrNotFound) {
				return err
			}
			it := s.locate(k, id)
			s.sweep(ctx, it.site)
			s.clearDrafts(ctx, it.site, id)
			return s.discard(ctx, it)
		})
	})
}

// discard needs no room on the disk. The image goes first: without it, an item does not exist. The record of its site goes last.
func (s *store) discard(ctx context.Context, it *item) error {
	if err := s.free(ctx, it, true); err != nil {
		return err
	}
	if _, err := os.Lstat(it.dir); errors.Is(err, fs.ErrNotExist) {
		return s.unplace(it)
	}
	if err := os.Remove(it.image()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.Mounter.RemoveAll(ctx, it.dir); err != nil {
		return err
	}
	if err := flush(filepath.Dir(it.dir)); err != nil {
		return err
	}
	return s.unplace(it)
}

// unplace forgets where an item was, unless that may be only out of reach.
func (d directory) unplace(it *item) error {
	if err := it.site.checkMounted(); err != nil {
		return err
	}
	return d.place(it.id, site{})
}

// sweep removes what killed processes left half made at a site.
func (s *store) sweep(ctx context.Context, at site) {
	err := s.abandoned(filepath.Join(s.root(at), tmpDir), func(_, path string) error { return s.Mounter.RemoveAll(ctx, path) })
	if err != nil {
		s.Log().Warn("cannot remove an unfinished image", logging.Error(err))
	}
}

// clearDrafts is sweep for the item whose lock the caller has.
func (s *store) clearDrafts(ctx context.Context, at site, id string) {
	dir := filepath.Join(s.root(at), tmpDir)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), id+".") {
			_ = s.Mounter.RemoveAll(ctx, filepath.Join(dir, e.Name())) // or else a sweep does it, or reports it
		}
	}
}
