package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// CreateVolume makes a volume: empty, or a copy of req.Source. A name that is taken by
// a smaller volume, or by one of another kind or source, gives volume.ErrConflict.
func (p *Plugin) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	req = foldFSType(req)
	if err := cmp.Or(checkName(req.Name), checkCreatable(req.Spec), checkKeys("parameter", req.Parameters), checkKeys("parameter", req.MutableParameters)); err != nil {
		return volume.Volume{}, err
	}
	if req.Source.Snapshot != "" && req.Source.Volume != "" {
		return volume.Volume{}, verdict.Invalidf("the source must be a snapshot or a volume, not both")
	}
	size, err := roundUp(req.Spec.Capacity)
	if err != nil {
		return volume.Volume{}, err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return volume.Volume{}, err
	}
	var v *item
	if req.Source == (volume.Source{}) {
		v, err = s.create(ctx, volumes, req.Name, req.Source, func(v *item) error {
			return s.format(ctx, v, req.Spec, cmp.Or(size, defaultSize))
		})
	} else {
		spec := req.Spec.Clone() // the copy may outlast the call
		wanted := copyRequest{kind: volumes, name: req.Name, source: req.Source, size: size, block: spec.Block, fsType: spec.FSType}
		v, err = p.copies().run(ctx, s, wanted, func(ctx context.Context, v *item, progress *meter) error {
			return s.restore(ctx, v, spec, size, progress)
		})
	}
	switch {
	case err != nil:
		return volume.Volume{}, err
	case v.size < size:
		return volume.Volume{}, verdict.Refusef(volume.ErrConflict, "the name is taken by a volume of only %d bytes: expand that, or use another name", v.size)
	case v.suits(req.Spec) != nil:
		return volume.Volume{}, verdict.Refusef(volume.ErrConflict, "the name is taken, and %v", v.suits(req.Spec))
	}
	return v.volume(), nil
}

// CreateSnapshot copies a volume. The snapshot is ready when it is returned.
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	if err := cmp.Or(checkName(req.Name), check(req.Spec), checkKeys("parameter", req.Parameters)); err != nil {
		return volume.Snapshot{}, err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return volume.Snapshot{}, err
	}
	wanted := copyRequest{kind: snapshots, name: req.Name, source: volume.Source{Volume: req.Spec.Handle}}
	raw := isRaw(req.Spec)
	snap, err := p.copies().run(ctx, s, wanted, func(ctx context.Context, snap *item, progress *meter) error {
		snap.Raw = raw
		return s.with(ctx, volumes, snap.Source.Volume, func(v *item) error { return s.copy(ctx, snap, v, progress) })
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	return snap.snapshot(), nil
}

// create returns the item of that name. If there is none, fill makes its image, out of sight.
func (s *store) create(ctx context.Context, k kind, name string, source volume.Source, fill func(*item) error) (it *item, err error) {
	s.sweep(ctx)
	id := k.id(name)
	err = s.locked(ctx, id, func() error {
		if it, err = s.load(k, id); errors.Is(err, volume.ErrNotFound) {
			draft := &item{id: id, dir: s.tempName(id), meta: meta{Version: formatVersion, Name: name, Created: time.Now().UTC(), Source: source}}
			if err := s.build(ctx, k, draft, fill); err != nil {
				return err
			}
			if it, err = s.load(k, id); err != nil {
				return &volume.Error{Err: err} // it exists by now
			}
		}
		if err != nil {
			return err
		}
		if it.Source != source {
			return verdict.Refusef(volume.ErrConflict, "the name is taken by a %s with another source: use another name", k.noun)
		}
		return flush(s.path(k.dir), s.Dir, filepath.Dir(s.Dir)) // on a repeat too: the first call may have died just before
	})
	return it, err
}

// tempName is never the same twice, as the mkfs of a killed process may still be running.
func (s *store) tempName(id string) string { return s.path(tmpDir, id+"."+rand.Text()) }

// build puts a finished draft in its place, or leaves nothing.
func (s *store) build(ctx context.Context, k kind, draft *item, fill func(*item) error) (err error) {
	defer func() {
		if err != nil {
			err = &volume.Error{Err: noRoom(err), NoEffect: true, Permanent: !volume.Retryable(err)}
			_ = os.RemoveAll(draft.dir) // or else the next sweep does it
		}
	}()
	if err := cmp.Or(os.MkdirAll(draft.dir, 0o700), os.MkdirAll(s.path(k.dir), 0o700)); err != nil {
		return err
	}
	if err := os.WriteFile(draft.image(), nil, 0o600); err != nil {
		return err
	}
	if err := fill(draft); err != nil {
		return err
	}
	if err := cmp.Or(flush(draft.image()), draft.save()); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil { // the flush may have taken long
		return err
	}
	// An item that has lost its image may still hold the name, and a device.
	if err := s.discard(ctx, s.locate(k, draft.id)); err != nil {
		return err
	}
	return os.Rename(draft.dir, s.path(k.dir, draft.id))
}

func (s *store) format(ctx context.Context, v *item, spec *volume.Spec, size int64) error {
	if !spec.Block {
		size = max(size, minExt4Size)
	}
	if err := os.Truncate(v.image(), size); err != nil || spec.Block {
		return err
	}
	v.FSType, v.Filled, v.Made = cmp.Or(spec.FSType, ext4), size, size
	if spec.FSType == "" && size >= minXFSSize && s.disks.CanFormat(xfs) == nil {
		v.FSType = xfs
	}
	if v.FSType == xfs && size < minXFSSize {
		return verdict.Invalidf("xfs needs at least 300 MiB: ask for that much, or for ext4")
	}
	if err := s.disks.CanFormat(v.FSType); err != nil {
		return verdict.Refusef(errors.ErrUnsupported, "%w", err)
	}
	return s.disks.Format(ctx, mount.FormatRequest{Device: v.image(), FSType: v.FSType})
}

// restore copies v's source. A filesystem grows into any extra room when it is staged.
func (s *store) restore(ctx context.Context, v *item, spec *volume.Spec, size int64, progress *meter) error {
	k, id := origin(v.Source)
	return s.with(ctx, k, id, func(source *item) error {
		if source.Raw && spec.Block {
			source.meta = meta{} // its bytes, and no more
		}
		if err := source.suits(spec); err != nil {
			return verdict.Invalidf("the source %v", err)
		}
		size = cmp.Or(size, source.size)
		if !source.block() && source.size <= minExt4Size {
			size = max(size, source.size) // it may have been asked for with less too
		}
		if size < source.size {
			return verdict.Invalidf("the source has %d bytes: ask for at least that many", source.size)
		}
		if err := source.canGrow(size); err != nil {
			return err
		}
		if err := s.copy(ctx, v, source, progress); err != nil {
			return err
		}
		return os.Truncate(v.image(), size)
	})
}

// noRoom marks an error that comes from a full disk.
func noRoom(err error) error {
	full := verdict.IsAny(err, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG)
	if full && !errors.Is(err, volume.ErrExhausted) {
		return fmt.Errorf("%w: %w", volume.ErrExhausted, err)
	}
	return err
}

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
	s.sweep(ctx)
	return s.locked(ctx, id, func() error {
		if _, err := s.load(k, id); err != nil && !errors.Is(err, volume.ErrNotFound) {
			return err
		}
		return s.discard(ctx, s.locate(k, id))
	})
}

// discard needs no room on the disk. The image goes first: without it, an item does not exist.
func (s *store) discard(ctx context.Context, it *item) error {
	if err := s.free(ctx, it, true); err != nil {
		return err
	}
	if _, err := os.Lstat(it.dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.Remove(it.image()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.Mounter.RemoveAll(ctx, it.dir); err != nil {
		return err
	}
	return flush(filepath.Dir(it.dir))
}

// sweep removes what killed processes left half made.
func (s *store) sweep(ctx context.Context) {
	if err := s.abandoned(tmpDir, func(_, path string) error { return s.Mounter.RemoveAll(ctx, path) }); err != nil {
		s.Logger.Warn("cannot remove an unfinished image", zap.Error(err))
	}
}
