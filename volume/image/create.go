package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// CreateVolume makes a volume: empty, or a copy of req.Source. A name that is taken by
// a smaller volume, or by one of another kind or source, gives volume.ErrConflict.
func (p *Plugin) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	req = foldFSType(req)
	if err := cmp.Or(checkName(req.Name), checkCreatable(req.Spec), checkKeys("parameter", req.MutableParameters)); err != nil {
		return volume.Volume{}, err
	}
	if req.Source.Snapshot != "" && req.Source.Volume != "" {
		return volume.Volume{}, verdict.Invalidf("the source must be a snapshot or a volume, not both")
	}
	c, err := parseClass(req.Spec.Class, req.Parameters)
	if err != nil {
		return volume.Volume{}, err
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
		v, err = s.create(ctx, volumes, req.Name, req.Source, s.inClass(c), func(v *item) error {
			v.Reserved = c.reserve
			if err := s.checkCanReserve(ctx, v); err != nil {
				return err
			}
			return s.format(ctx, v, req.Spec, cmp.Or(size, defaultSize))
		})
	} else {
		spec := req.Spec.Clone() // the copy may outlast the call
		wanted := copyRequest{kind: volumes, name: req.Name, source: req.Source, size: size, block: spec.Block, fsType: spec.FSType, class: c}
		v, err = p.copies().run(ctx, s, wanted, s.inClass(c), func(ctx context.Context, v *item, progress *meter) error {
			v.Reserved = c.reserve
			return s.restore(ctx, v, spec, size, progress)
		})
	}
	switch {
	case err != nil:
		return volume.Volume{}, err
	case v.size < size:
		return volume.Volume{}, verdict.Refusef(volume.ErrConflict, "the name is taken by a volume of only %d bytes: expand that, or use another name", v.size)
	case v.Reserved != c.reserve || v.site.Dir != c.dir || (v.site.Pool == "") != (c.poolSize == 0):
		return volume.Volume{}, verdict.Refusef(volume.ErrConflict, "the name is taken by a volume with another dir, poolSize or reserve: use another name")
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
	snap, err := p.copies().run(ctx, s, wanted, s.beside(volumes, req.Spec.Handle), func(ctx context.Context, snap *item, progress *meter) error {
		snap.Raw = raw
		return s.with(ctx, volumes, snap.Source.Volume, func(v *item) error { return s.copy(ctx, snap, v, progress) })
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	return snap.snapshot(), nil
}

// create returns the item of that name. If there is none, fill makes its image, out of sight.
func (s *store) create(ctx context.Context, k kind, name string, source volume.Source, where placement, fill func(*item) error) (it *item, err error) {
	id := k.id(name)
	s.sweep(ctx, site{})
	// confirm makes the item durable on a repeat too: the first call may have died just before.
	confirm := func() (err error) {
		it, err = s.load(k, id)
		if err != nil {
			return err
		}
		if it.Source != source {
			return verdict.Refusef(volume.ErrConflict, "the name is taken by a %s with another source: use another name", k.noun)
		}
		root := s.root(it.site)
		return flush(filepath.Dir(it.dir), root, filepath.Dir(root))
	}
	err = s.locked(ctx, id, func() error {
		err := s.visit(ctx, id, linger, confirm)
		if !errors.Is(err, volume.ErrNotFound) {
			return err
		}
		return where(ctx, func(at site) error {
			s.sweep(ctx, at)
			draft := &item{id: id, site: at, dir: s.tempName(at, id), meta: meta{Version: formatVersion, Name: name, Created: time.Now().UTC(), Source: source}}
			if err := s.build(ctx, k, draft, fill); err != nil {
				return err
			}
			return verdict.HadEffect(confirm())
		})
	})
	return it, err
}

// tempName is never the same twice, as the mkfs of a killed process may still be running.
func (d directory) tempName(at site, id string) string {
	return filepath.Join(d.root(at), tmpDir, id+"."+rand.Text())
}

// build puts a finished draft in its place, or leaves nothing.
func (s *store) build(ctx context.Context, k kind, draft *item, fill func(*item) error) (err error) {
	final := s.itemAt(draft.site, k, draft.id)
	defer func() {
		if err != nil {
			err = &volume.Error{Err: draft.site.noRoom(err), NoEffect: true, Permanent: !volume.Retryable(err)}
			_ = os.RemoveAll(draft.dir) // or else the next sweep does it
			_ = s.unplace(final)
		}
	}()
	// An item that has lost its image may still hold the name, and a device.
	// Only then is it worth the search, which looks at every device. Otherwise the next detach frees one.
	former := s.locate(k, draft.id)
	if _, err := os.Lstat(former.dir); err == nil {
		if err := s.discard(ctx, former); err != nil {
			return err
		}
	}
	// The record comes first, so that a delete finds what a crash leaves.
	if err := s.place(draft.id, draft.site); err != nil {
		return err
	}
	s.clearDrafts(ctx, draft.site, draft.id)
	if err := cmp.Or(os.MkdirAll(draft.dir, 0o700), os.MkdirAll(filepath.Dir(final.dir), 0o700)); err != nil {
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
	return os.Rename(draft.dir, final.dir)
}

func (s *store) format(ctx context.Context, v *item, spec *volume.Spec, size int64) error {
	if !spec.Block {
		size = max(size, minExt4Size)
	}
	if spec.Block {
		return s.lengthen(ctx, v, size)
	}
	if err := cmp.Or(s.checkRoom(ctx, v, size), os.Truncate(v.image(), size)); err != nil {
		return err
	}
	if v.site.Pool != "" && size >= minLargeSectorSize {
		v.SectorSize = poolSectorSize
	}
	v.FSType, v.Filled, v.Made = cmp.Or(spec.FSType, ext4), size, size
	if spec.FSType == "" && size >= minXFSSize && s.disks.CanFormat(xfs) == nil {
		v.FSType = xfs
	}
	if v.FSType == xfs && size < minXFSSize {
		return verdict.Refusef(volume.ErrOutOfRange, "xfs needs at least 300 MiB: ask for that much, or for ext4")
	}
	if err := s.disks.CanFormat(v.FSType); err != nil {
		return verdict.Refusef(errors.ErrUnsupported, "%w", err)
	}
	if err := s.disks.Format(ctx, mount.FormatRequest{Device: v.image(), FSType: v.FSType, SectorSize: v.SectorSize}); err != nil {
		return err
	}
	return s.lengthen(ctx, v, size) // only now, as mkfs frees the whole file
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
			return verdict.Refusef(volume.ErrOutOfRange, "the source has %d bytes: ask for at least that many", source.size)
		}
		if err := cmp.Or(source.canGrow(size), s.checkCanReserve(ctx, v), s.checkRoom(ctx, v, size)); err != nil {
			return err
		}
		if err := s.copy(ctx, v, source, progress); err != nil {
			return err
		}
		if v.Reserved {
			v.Quiesced = false // or its first mount would need room to say so
		}
		return s.lengthen(ctx, v, size)
	})
}

// noRoom is the function of that name, with the way out of a full pool.
func (at site) noRoom(err error) error {
	if at.Pool != "" && errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("the class's pool is full: delete volumes or snapshots, or raise its poolSize: %w", err)
	}
	return noRoom(err)
}

// noRoom marks an error that comes from a full disk.
func noRoom(err error) error {
	full := verdict.IsAny(err, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG)
	if full && !errors.Is(err, volume.ErrExhausted) {
		return fmt.Errorf("%w: %w", volume.ErrExhausted, err)
	}
	return err
}
