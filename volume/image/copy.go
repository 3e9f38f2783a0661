package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/mount"
)

// copy makes dst's image what src's is at one instant. The caller has src's lock, so no new user can come.
func (s *store) copy(ctx context.Context, dst, src *item, progress *meter) error {
	dst.FSType, dst.Filled, dst.Made, dst.SectorSize, dst.Quiesced = src.FSType, src.Filled, src.Made, src.SectorSize, src.Quiesced
	// A write to a block that is shared needs new room, so a reserved image shares none.
	private := dst.Reserved || src.Reserved
	progress.wantsReflinks.Store(!private && dst.site == src.site)
	var reflinked bool
	err := s.atOneInstant(ctx, dst, src, func(live bool) (err error) {
		reflinked, err = copyFile(ctx, dst.image(), src.image(), live, progress)
		return err
	})
	if err != nil || !private || !reflinked {
		return err
	}
	return unshare(ctx, dst.image(), progress)
}

// atOneInstant calls f once src's image is consistent. live says that it may change meanwhile.
func (s *store) atOneInstant(ctx context.Context, dst, src *item, f func(live bool) error) error {
	loop, err := s.disks.FindLoop(ctx, src.image())
	if errors.Is(err, fs.ErrNotExist) || err == nil && loop.ReadOnly {
		return f(false)
	} else if err != nil {
		return err
	}
	at, err := s.mountPoint(ctx, loop)
	if err != nil {
		return err
	}
	if at != "" && !src.block() && !src.lent() {
		dst.Quiesced = true
		return s.whileFrozen(ctx, src.id, at, func() error { return f(false) })
	}
	// Whoever has a raw device open cannot be seen, so an attached one counts as in use.
	live, err := claimed(loop.Device)
	if err := cmp.Or(err, flush(loop.Device)); err != nil {
		return err
	}
	return f(live || src.block() || src.lent())
}

// copyFile copies a file that is live, and so may change meanwhile, only if it can in one step. It reports whether it made a reflink.
func copyFile(ctx context.Context, to, from string, live bool, progress *meter) (reflinked bool, _ error) {
	err := withFiles(to, from, func(dst, src *os.File) error {
		err := whenCommitted(ctx, func() error { return reflink(dst, src) })
		if !errors.Is(err, errors.ErrUnsupported) {
			reflinked = true
			return err
		}
		if err := dst.Truncate(0); err != nil { // ZFS may have cloned a part
			return err
		}
		if live {
			return inUse("the volume is in use and cannot be frozen: release it first, or keep it and its copy in one class with a poolSize, which has reflinks")
		}
		return copySparse(ctx, dst, src, progress)
	})
	return reflinked, err
}

// unshare replaces a reflink with a copy of it. The source's writers need not wait for that.
func unshare(ctx context.Context, path string, progress *meter) error {
	link := path + ".shared"
	if err := os.Rename(path, link); err != nil {
		return err
	}
	if err := withFiles(path, link, func(dst, src *os.File) error { return copySparse(ctx, dst, src, progress) }); err != nil {
		return err
	}
	return os.Remove(link)
}

func withFiles(to, from string, f func(dst, src *os.File) error) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(f(dst, src), dst.Close())
}

// commitWait is a little more than the 5 seconds after which ZFS commits what was written.
const commitWait = 7 * time.Second

// whenCommitted repeats a reflink that gives EAGAIN, as on ZFS while the source has blocks that are not committed.
// No sync hastens that, and some versions never clone a file that ends in a hole, so in the end it gives errors.ErrUnsupported.
func whenCommitted(ctx context.Context, reflink func() error) error {
	deadline := time.Now().Add(commitWait)
	for {
		if err := reflink(); !errors.Is(err, syscall.EAGAIN) {
			return err
		}
		if time.Now().After(deadline) {
			return errors.ErrUnsupported
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// freezes is held for reading during each freeze. It is the process's, as is the end that WhileThawed guards.
var freezes sync.RWMutex

// WhileThawed runs f once no Plugin in this process has a filesystem frozen, and lets none freeze meanwhile.
// A freeze outlives its process, so a program that exits without Close, or suspends itself, does that in f.
func WhileThawed(f func()) {
	freezes.Lock()
	defer freezes.Unlock()
	f()
}

// whileFrozen runs f with the filesystem at a mount point frozen. A freeze outlives the process, so it is recorded first.
func (s *store) whileFrozen(ctx context.Context, id, at string, f func() error) (err error) {
	freezes.RLock()
	defer freezes.RUnlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	marker := s.path(frozenDir, id)
	if _, err := os.Lstat(marker); err == nil { // its maker died while this call waited for the lock
		if err := s.thaw(ctx, id, marker); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(s.path(frozenDir), 0o700); err != nil {
		return err
	}
	if err := cmp.Or(os.WriteFile(marker, nil, 0o600), flush(s.path(frozenDir), s.Dir)); err != nil {
		return err
	}
	// A freeze that was given up on could still take hold, after its thaw.
	ctx = context.WithoutCancel(ctx)
	if err := s.disks.Freeze(ctx, at); err != nil {
		return errors.Join(err, os.Remove(marker))
	}
	defer func() { err = errors.Join(err, s.thaw(ctx, id, marker)) }()
	return f()
}

// thawAbandoned thaws what killed processes left frozen. One volume's failure must not fail a call on another.
func (s *store) thawAbandoned(ctx context.Context) {
	err := s.abandoned(s.path(frozenDir), func(id, marker string) error {
		return s.visitIfInUse(ctx, id, func() error { return s.thaw(ctx, id, marker) })
	})
	if err != nil {
		s.Log().Warn("cannot thaw a volume; the next step tries again", logging.Error(err))
	}
}

// thaw finds the filesystem afresh, as a recorded path might show another by now.
func (s *store) thaw(ctx context.Context, id, marker string) error {
	spare := s.path(tmpDir, id+".thaw")
	loop, err := s.disks.FindLoop(ctx, s.locate(volumes, id).image())
	if err == nil {
		err = s.thawDevice(ctx, loop, spare)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err := cmp.Or(err, mount.Clear(ctx, s.Mounter, spare)); err != nil {
		return err
	}
	if err := os.Remove(marker); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *devices) thawDevice(ctx context.Context, loop mount.Loop, spare string) error {
	at, err := d.mountPoint(ctx, loop)
	if err != nil {
		return err
	}
	if at == "" {
		// A frozen filesystem outlives its last mount, and only a new one reaches it.
		if held, err := claimed(loop.Device); err != nil || !held {
			return err
		}
		at = spare
		if err := os.MkdirAll(at, 0o700); err != nil {
			return err
		}
		content, err := d.disks.Examine(ctx, loop.Device)
		if err != nil {
			return err
		}
		if err := d.Mounter.Mount(ctx, mount.MountRequest{Source: loop.Device, Target: at, FSType: content.FSType}); err != nil {
			return err
		}
	}
	return d.disks.Thaw(ctx, at)
}
