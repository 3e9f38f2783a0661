package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/volkit/volkit/internal/bytelock"
	"github.com/volkit/volkit/volume"
)

// tryLock gives bytelock.ErrLocked if another call, perhaps in another process, is working on id.
func (d directory) tryLock(id string, mode bytelock.Mode) (unlock func(), _ error) {
	lock, err := bytelock.Try(d.path(lockFile), id, mode)
	if err != nil {
		return nil, err
	}
	return lock.Unlock, nil
}

// locked runs f once no other call is working on id.
func (d directory) locked(ctx context.Context, id string, f func() error) error {
	return d.withLock(ctx, id, bytelock.Exclusive, f)
}

func (d directory) withLock(ctx context.Context, id string, mode bytelock.Mode, f func() error) error {
	if err := os.MkdirAll(d.Dir, 0o700); err != nil {
		return volume.Postpone(noRoom(err))
	}
	for {
		unlock, err := d.tryLock(id, mode)
		if err == nil {
			defer unlock()
			return f()
		} else if !errors.Is(err, bytelock.ErrLocked) {
			return volume.Postpone(noRoom(err))
		}
		select { // the kernel's own wait cannot be cancelled
		case <-ctx.Done():
			return volume.Postpone(fmt.Errorf("%w on %s: %w", volume.ErrPending, id, ctx.Err()))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// with runs f on an item that exists, under its lock. That of a snapshot is shared, as f can only read one.
func (s *store) with(ctx context.Context, k kind, id string, f func(*item) error) error {
	// Looking first keeps two creations that name each other as their source from waiting for each other.
	if _, err := s.peek(ctx, k, id); err != nil {
		return err
	}
	mode := bytelock.Exclusive
	if k == snapshots {
		mode = bytelock.Shared
	}
	return s.withLock(ctx, id, mode, func() error {
		return s.visit(ctx, id, linger, func() error {
			it, err := s.load(k, id)
			if err != nil {
				return err
			}
			return f(it)
		})
	})
}

// abandoned calls f, under the item's lock, for each entry of dir whose item no call is working on.
func (d directory) abandoned(dir string, f func(id, path string) error) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		id, _, _ := strings.Cut(e.Name(), ".")
		if !volumes.valid(id) && !snapshots.valid(id) && !pools.valid(id) {
			continue
		}
		if unlock, lockErr := d.tryLock(id, bytelock.Exclusive); lockErr == nil {
			err = errors.Join(err, f(id, filepath.Join(dir, e.Name())))
			unlock()
		} else if !errors.Is(lockErr, bytelock.ErrLocked) {
			err = errors.Join(err, lockErr)
		}
	}
	return err
}
