package fork

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/volkit/volkit/internal/blockfs"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// The limits of a cap. Below the first, the filesystem's own journal and tables take most of it.
// The second is within the largest file of ext4.
const (
	MinSize = 4 << 20
	MaxSize = 8 << 40
)

const capFSType = "ext4"

// mountImage mounts the filesystem that caps the fork, and makes it if there is none.
func (l Layers) mountImage(ctx context.Context, mounter mount.Mounter) error {
	disks, err := mount.AsDisks(mounter)
	if err != nil {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	// An overlay is about to be mounted, so a mount that is left here has no use, and may be dead.
	if err := mount.Clear(ctx, mounter, l.capped()); err != nil {
		return err
	}
	_, err = os.Lstat(l.image())
	if errors.Is(err, fs.ErrNotExist) {
		err = l.makeImage(ctx, disks)
	}
	if err != nil {
		return err
	}
	loop, err := disks.AttachLoop(ctx, mount.LoopRequest{File: l.image()})
	if err != nil {
		return err
	}
	filesystem := blockfs.Request{Device: loop.Device, Name: l.image(), Target: l.capped(), FSType: capFSType}
	return blockfs.Mount(ctx, volume.VolumeHost{Mounter: mounter}, filesystem)
}

// ProbeCap asks the filesystem that caps the fork, if there is one, whether it works. An overlay does not pass that on.
func (l Layers) ProbeCap(root kernel.Root) error {
	if l.Size == 0 {
		return nil
	}
	err := root.Probe(l.capped())
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the overlay has a mount of its own
	}
	return err
}

// makeImage names the image once it is complete, so that one which has its name is never formatted.
func (l Layers) makeImage(ctx context.Context, disks mount.Disks) error {
	if err := disks.CanFormat(capFSType); err != nil {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	draft := l.image() + ".new"
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(draft, l.Size); err != nil {
		return err
	}
	if err := disks.Format(ctx, mount.FormatRequest{Device: draft, FSType: capFSType}); err != nil {
		return err
	}
	if err := os.Rename(draft, l.image()); err != nil {
		return err
	}
	return SyncDir(l.Dir)
}

func (l Layers) detachImage(ctx context.Context, mounter mount.Mounter) error {
	disks, err := mount.AsDisks(mounter)
	if l.Size == 0 || errors.Is(err, mount.ErrNoDisks) {
		return nil
	}
	err = disks.DetachLoop(ctx, l.image())
	if errors.Is(err, mount.ErrBusy) { // another mount namespace has the fork, and the device frees itself after that
		return nil
	}
	return err
}
