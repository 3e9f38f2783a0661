package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/blockfs"
	"github.com/volkit/volkit/internal/bytelock"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// A pool is an item like a reserved xfs volume, whose filesystem is the site of other items.
//
// Nothing counts its users. Each call that works in it shares its use lock, and the kernel keeps it mounted
// for each loop device whose file is in it. So whoever gets the use lock alone may try to unmount it.

// poolSectorSize is that of the filesystems in a pool. xfs takes direct I/O on a reflinked file only in whole blocks.
const poolSectorSize = 4096

// afterUse says when a call tries to unmount the pool that it has used.
type afterUse bool

const (
	letGo afterUse = true
	// linger is for a call that is likely to be followed by another.
	linger afterUse = false
)

const (
	lingerTime = time.Second
	// letGoTimeout bounds the unmount, which outlasts the call that leads to it.
	letGoTimeout = time.Minute
)

func useLock(pool string) string { return pool + ".use" }

// usingPool runs f while no one unmounts the pool.
func (s *store) usingPool(ctx context.Context, pool string, then afterUse, f func() error) error {
	err := s.withLock(ctx, useLock(pool), bytelock.Shared, f)
	if errors.Is(err, volume.ErrUnavailable) {
		then = letGo // or frequent retries would keep a dead pool mounted for ever
	}
	// Busy may mean that the kernel has yet to close a device's file, so that gets a second try too.
	if then == linger || s.tryLetGo(pool) != nil {
		s.lingering.add(pool, func() { _ = s.tryLetGo(pool) })
	}
	return err
}

// preparePool makes, mounts and grows a class's pool, as far as each is needed.
func (s *store) preparePool(ctx context.Context, at site, c class) error {
	_, err := s.create(ctx, pools, c.poolName(), volume.Source{}, s.at(at.disk()), func(pool *item) error {
		pool.Reserved = true
		pool.Class = c.name
		pool.Thin = !c.reserve
		return s.format(ctx, pool, Spec("", Options{FSType: xfs}), c.poolSize)
	})
	if err != nil {
		return fmt.Errorf("make the class's pool: %w", err)
	}
	if err := s.mountPool(ctx, at.Pool); err != nil {
		return err
	}
	return s.with(ctx, pools, at.Pool, func(pool *item) error {
		if !c.reserve && !pool.Thin {
			pool.Thin = true
			if err := pool.save(); err != nil {
				return noRoom(err)
			}
		}
		return s.growPool(ctx, pool, c.poolSize)
	})
}

// mountPool gives volume.ErrNotFound for a pool that does not exist. The caller has its use lock.
func (s *store) mountPool(ctx context.Context, id string) error {
	target := s.root(site{Pool: id})
	info, err := s.Mounter.Inspect(ctx, target)
	if err != nil || info.Mounted {
		return volume.Postpone(err)
	}
	return s.with(ctx, pools, id, func(pool *item) error {
		loop, err := s.attach(ctx, pool, false)
		if err == nil {
			err = os.MkdirAll(filepath.Dir(target), 0o700)
		}
		if err == nil {
			options := []string{"nosuid", "nodev", "noexec", "noatime"}
			err = blockfs.Mount(ctx, s.VolumeHost, blockfs.Request{Device: loop.Device, Name: pool.image(), Target: target, FSType: xfs, Options: options})
		}
		if err != nil {
			return volume.Postpone(unavailable{fmt.Errorf("cannot mount the pool %s: %w", pool.image(), err)})
		}
		return nil
	})
}

// growPool never shrinks one. The pool is mounted, and the caller has its lock.
func (s *store) growPool(ctx context.Context, pool *item, size int64) error {
	if pool.fills(size) {
		return nil
	}
	if err := pool.canGrow(size); err != nil {
		return err
	}
	if err := s.lengthen(ctx, pool, size); err != nil {
		return fmt.Errorf("grow the class's pool: %w", err)
	}
	if err := flush(pool.image()); err != nil {
		return err
	}
	loop, err := s.deviceAt(ctx, pool, s.root(pool.inside()))
	if err != nil {
		return err
	}
	return s.grow(ctx, pool, loop, s.root(pool.inside()))
}

// GrowPool grows the pool of a class to the poolSize in its parameters, which CreateVolume does too.
// It does nothing if there is no such pool, or if that is as large already.
func (p *Plugin) GrowPool(ctx context.Context, className string, parameters map[string]string) error {
	c, err := parseClass(className, parameters)
	if err != nil || c.poolSize == 0 {
		return err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return err
	}
	pool, err := s.peek(ctx, pools, c.poolID())
	if errors.Is(err, volume.ErrNotFound) || err == nil && pool.fills(c.poolSize) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.within(ctx, pool.inside(), letGo, func() error {
		return s.with(ctx, pools, pool.id, func(pool *item) error { return s.growPool(ctx, pool, c.poolSize) })
	})
}

// inside returns the site that a pool is.
func (it *item) inside() site {
	at := it.site
	at.Pool = it.id
	return at
}

// tryLetGo unmounts a pool that nothing uses, and deletes one that holds nothing. It is silent about one that is in use.
func (s *store) tryLetGo(id string) error {
	unlock, err := s.tryLock(useLock(id), bytelock.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(context.Background(), letGoTimeout)
	defer cancel()
	err = s.letGo(ctx, s.locate(pools, id))
	if err != nil && !verdict.IsAny(err, mount.ErrBusy, volume.ErrConflict) {
		s.Log().Warn("cannot let go of a pool", slog.String("pool", id), logging.Error(err))
	}
	return err
}

func (s *store) letGo(ctx context.Context, pool *item) error {
	target := s.root(pool.inside())
	info, err := s.Mounter.Inspect(ctx, target)
	if err != nil {
		return err
	}
	mounted := info.Mounted
	if !mounted && s.mayBeEmpty(pool.id) {
		mounted = s.mountPool(ctx, pool.id) == nil // one that cannot be looked into is kept
	}
	empty := false
	if mounted {
		s.sweep(ctx, pool.inside())
		empty = holdsNothing(target)
		if empty {
			s.noteRoom(pool.id, mount.Amount{}) // so that a later try looks again, should this one fail
		}
		usage, usageErr := s.Mounter.Usage(ctx, mount.UsageRequest{Path: target})
		if err := s.Mounter.Unmount(ctx, mount.UnmountRequest{Target: target, Once: true}); err != nil {
			return err
		}
		if usageErr == nil && !empty {
			s.noteRoom(pool.id, usage.Bytes)
		}
	}
	// Removing the mount point frees its copies in other mount namespaces.
	if err := s.Mounter.Remove(ctx, target); err != nil {
		return err
	}
	if empty {
		return s.discard(ctx, pool)
	}
	return s.free(ctx, pool, false)
}

// mayBeEmpty reports whether a pool lacks the note that it gets when it is unmounted with something in it.
func (d directory) mayBeEmpty(id string) bool {
	pool, err := d.load(pools, id)
	return err == nil && pool.Room == mount.Amount{}
}

// holdsNothing reports whether a mounted pool has only the plugin's own empty directories. Doubt counts as no.
func holdsNothing(root string) bool {
	entries, err := os.ReadDir(root)
	for _, e := range entries {
		if !isEmptyDir(filepath.Join(root, e.Name())) {
			return false
		}
	}
	return err == nil
}

func isEmptyDir(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = dir.Close() }()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// noteRoom keeps how full a pool is, so that Disks need not mount it. The note is only advice, and may be lost.
func (d directory) noteRoom(id string, room mount.Amount) {
	pool, err := d.load(pools, id)
	if err == nil && pool.Room != room {
		pool.Room = room
		_ = pool.save()
	}
}

// lingering has the pools that are to be let go in a moment.
type lingering struct {
	mu     sync.Mutex
	timers map[string]*time.Timer
	// pending counts the timers that have been set, and have neither been stopped nor run to their end.
	pending sync.WaitGroup
}

// add calls try once the pool has not been added for lingerTime.
func (l *lingering) add(pool string, try func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if timer := l.timers[pool]; timer != nil && timer.Stop() {
		l.pending.Done()
	}
	if l.timers == nil {
		l.timers = map[string]*time.Timer{}
	}
	l.pending.Add(1)
	l.timers[pool] = time.AfterFunc(lingerTime, func() {
		defer l.pending.Done()
		try()
	})
}

// finish makes every try now, and waits for them.
func (l *lingering) finish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, timer := range l.timers {
		if timer.Stop() {
			timer.Reset(0)
		}
	}
	clear(l.timers)
	l.pending.Wait()
}
