// Package fork keeps what a holder writes to its fork: an overlay whose lower layer is the volume, published read-only.
//
// All of one fork is in one directory, its [Layers], which outlasts its mounts:
//
//	upper, work   overlayfs' own, for a fork with no cap
//	image         for one with a cap: a sparse ext4 of that size, which has those two
//	capped        where the image is mounted
//	mapped        an ID-mapped bind of the volume, while the overlay is being mounted
//	terms         the cap and the ID map, if there is either, for a holder that has lost its record
package fork

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Layers is the directory of one fork. Its paths are absolute.
type Layers struct {
	Dir string
	// Path is where the overlay is mounted.
	Path string
	// Size is the cap in bytes, or 0 for none.
	Size int64
	// IDMap applies to the lower layer, as overlayfs takes none itself. So what is written is stored with the host's ids.
	IDMap mount.IDMap
}

func (l Layers) image() string  { return filepath.Join(l.Dir, "image") }
func (l Layers) capped() string { return filepath.Join(l.Dir, "capped") }
func (l Layers) mapped() string { return filepath.Join(l.Dir, "mapped") }

// Mount mounts the overlay over lower, with what was written to it before, if anything was.
func (l Layers) Mount(ctx context.Context, mounter mount.Mounter, lower kernel.Resolved) error {
	err := l.mount(ctx, mounter, lower)
	if verdict.IsAny(err, errors.ErrUnsupported, fs.ErrInvalid) {
		return volume.Refuse(err)
	}
	return err
}

func (l Layers) mount(ctx context.Context, mounter mount.Mounter, lower kernel.Resolved) error {
	overlayer, ok := mount.AsOverlayer(mounter)
	if !ok {
		return fmt.Errorf("%w: a fork needs a Mounter that is a mount.Overlayer, or unwraps to one, as that of Linux does", errors.ErrUnsupported)
	}
	for _, dir := range []string{l.Dir, l.Path} {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if err := l.noteTerms(); err != nil {
		return err
	}
	// What the volume's mount options forbid, its forks forbid too.
	req := mount.OverlayRequest{Lower: lower.Path, Changes: l.Dir, Target: l.Path, Flags: lower.Flags}
	if l.Size > 0 {
		if err := l.mountImage(ctx, mounter); err != nil {
			return fmt.Errorf("the filesystem that caps the fork: %w", err)
		}
		req.Changes = l.capped()
	}
	if l.IDMap.IsZero() {
		return overlayer.Overlay(ctx, req)
	}
	if err := l.bindMapped(ctx, mounter, lower.Path); err != nil {
		return err
	}
	req.Lower = l.mapped()
	err := overlayer.Overlay(ctx, req)
	return errors.Join(err, mount.Clear(ctx, mounter, l.mapped())) // the overlay has a copy of its own
}

func (l Layers) bindMapped(ctx context.Context, mounter mount.Mounter, lower string) error {
	if err := mount.Clear(ctx, mounter, l.mapped()); err != nil {
		return err
	}
	if err := mount.EnsureBind(ctx, mounter, mount.BindRequest{Source: lower, Target: l.mapped(), ReadOnly: true, IDMap: l.IDMap}); err != nil {
		return err
	}
	info, err := mounter.Inspect(ctx, l.mapped())
	if err == nil && !info.IDMapped {
		return fmt.Errorf("%w: the Mounter does not show the ID map that was asked for", errors.ErrUnsupported)
	}
	return err
}

// Mounts lists where the fork may have a mount, each before those that it depends on.
func (l Layers) Mounts() []string {
	paths := []string{l.Path}
	if !l.IDMap.IsZero() {
		paths = append(paths, l.mapped())
	}
	if l.Size > 0 {
		paths = append(paths, l.capped())
	}
	return paths
}

// Unmount undoes Mount, if there is anything to undo, and keeps what was written.
func (l Layers) Unmount(ctx context.Context, mounter mount.Mounter) error {
	for _, path := range l.Mounts() {
		if err := mount.Clear(ctx, mounter, path); err != nil {
			return err
		}
	}
	return nil
}

// Delete follows Unmount, and deletes what was written. It stops at a mount, with mount.ErrMounted.
func (l Layers) Delete(ctx context.Context, mounter mount.Mounter) error {
	if err := l.detachImage(ctx, mounter); err != nil {
		return err
	}
	if err := mounter.RemoveAll(ctx, l.Dir); err != nil {
		return fmt.Errorf("cannot delete the fork's writes: %w", err)
	}
	return nil
}

// SyncDir makes the names in a directory last through a power cut. One that does not exist has none.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
