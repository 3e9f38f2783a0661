package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/atomicfile"
)

// copyWidth is how many copies are written at once, so that the filesystem can share their syncs.
const copyWidth = 16

// copier writes the second copies. It follows the commits and never holds one up.
type copier struct {
	dir string

	flushing sync.Mutex // held through a flush
	closed   bool       // guarded by flushing

	mu   sync.Mutex
	owed map[string]*debt // by record name
}

// debt is a copy that is behind its record.
type debt struct {
	recordCopy
	waiters []uint64 // the Writes that wait for it
	founder uint64   // the Write that made the record, if it has never had a copy
	err     error    // of the last try; guarded by copier.flushing
}

func (c *copier) owe(d *debt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if older := c.owed[d.name]; older != nil {
		d.waiters = append(d.waiters, older.waiters...)
		d.founder = max(d.founder, older.founder)
	}
	c.owed[d.name] = d
}

// awaited returns the debts that a Write waits for.
func (c *copier) awaited(write uint64) (debts []*debt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.owed {
		if slices.Contains(d.waiters, write) {
			debts = append(debts, d)
		}
	}
	return debts
}

// wait returns once a Write that has been committed has its copies.
func (c *copier) wait(ctx context.Context, write uint64) error {
	if len(c.awaited(write)) == 0 {
		return nil
	}
	result := make(chan error, 1)
	go func() { result <- c.settle(write) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *copier) settle(write uint64) error {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	if len(c.awaited(write)) == 0 {
		return nil
	}
	if c.closed {
		return ErrClosed
	}
	for _, d := range c.flushLocked() {
		// A full disk refuses a new record, but must not stop the delete of an old one.
		excused := noRoom(d.err) && d.founder != write
		if d.err != nil && !excused && slices.Contains(d.waiters, write) {
			return fmt.Errorf("cannot keep a second copy of %q in %s: %w", d.name, c.dir, d.err)
		}
	}
	return nil
}

func (c *copier) flush() {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	if !c.closed {
		c.flushLocked()
	}
}

// close makes a last try. What it leaves owed, the next Open finds.
func (c *copier) close() {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	if !c.closed {
		c.flushLocked()
	}
	c.closed = true
}

// flushLocked tries every debt, and returns them. Those that fail stay owed.
func (c *copier) flushLocked() []*debt {
	c.mu.Lock()
	debts := slices.Collect(maps.Values(c.owed))
	c.mu.Unlock()
	if len(debts) == 0 {
		return nil
	}
	err := c.storeAll(debts)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range debts {
		if d.err == nil {
			d.err = err
		}
		if d.err == nil && c.owed[d.name] == d {
			delete(c.owed, d.name)
		}
	}
	return debts
}

// storeAll gives each debt its own error, and returns the one that they share.
func (c *copier) storeAll(debts []*debt) error {
	err := os.Mkdir(c.dir, 0o700)
	if err == nil {
		err = atomicfile.SyncDir(filepath.Dir(c.dir))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	var running sync.WaitGroup
	slots := make(chan struct{}, copyWidth)
	for _, d := range debts {
		slots <- struct{}{}
		running.Go(func() {
			d.err = d.store(c.dir)
			<-slots
		})
	}
	running.Wait()
	return atomicfile.SyncDir(c.dir)
}
