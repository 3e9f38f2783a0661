// Package store keeps checksummed records in one bbolt file. Writers share commits: a write is
// queued at once, and goes to disk with everything else that arrived during the commit before it.
// A lone writer waits for nobody, unlike with bbolt's Batch.
//
// Open checks every page before bbolt sees the file, and gives all the records or ErrDamaged. The records
// of one bucket can have a second copy, each in a file of its own, from which a damaged record is mended and
// a lost file rebuilt. The file keeps spare blocks, so that records can be changed and deleted on a full disk.
package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Errors of Open and Wait.
var (
	ErrLocked  = errors.New("root is open in another manager")
	ErrDamaged = errors.New("state is damaged")
	ErrVersion = errors.New("state was written by a newer volkit")
	ErrClosed  = errors.New("manager is closed")
)

// Key names a record.
type Key struct{ Bucket, Name string }

// Change sets a record, or deletes it if Value is nil. A Value is never empty.
// Write takes Value over, spare capacity included.
type Change struct {
	Key
	Value []byte
}

// Store is an open file.
type Store struct {
	path     string
	opts     Options
	file     *os.File
	db       *bolt.DB // has file, unless that is read-only
	readOnly error    // why nothing can be written
	reserved int64    // how far the file has blocks; only commits use it
	copier   *copier

	mu      sync.Mutex
	seal    seal            // of the last commit
	marks   map[string]bool // paths
	pending batch
	written uint64 // number of the newest Write
	durable uint64 // every Write up to this one is on disk
	running *commit
	next    *commit // will take pending
	closed  bool
}

type commit struct {
	upTo uint64
	done chan struct{}
	err  error
}

// A ticket is the number of a Write, followed by one bit that says whether it has copies to wait for.
const hasCopies = 1

func writeOf(ticket uint64) uint64 { return ticket >> 1 }

// Write queues changes for one commit, starts it, and returns a ticket for Wait.
// Changes that fail to commit stay queued until they succeed or are replaced.
func (s *Store) Write(changes ...Change) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written++
	ticket := s.written << 1
	for _, c := range changes {
		u := update{value: c.Value, write: s.written}
		if c.Bucket == s.opts.CopyBucket {
			u.waiters = s.pending[c.Key].waiters
			u.waiters = append(u.waiters, s.written)
			ticket |= hasCopies
		}
		s.pending[c.Key] = u
	}
	if !s.closed {
		s.schedule()
	}
	return ticket
}

// Wait returns once the Write that gave ticket is on disk, with its own second copies.
func (s *Store) Wait(ctx context.Context, ticket uint64) error {
	err := s.waitForCommit(ctx, writeOf(ticket))
	if err != nil || ticket&hasCopies == 0 {
		return err
	}
	return s.copier.wait(ctx, writeOf(ticket))
}

func (s *Store) waitForCommit(ctx context.Context, write uint64) error {
	var c *commit
	s.mu.Lock()
	switch {
	case write <= s.durable:
		s.mu.Unlock()
		return nil
	case s.running != nil && write <= s.running.upTo:
		c = s.running
	case !s.closed:
		c = s.schedule()
	}
	s.mu.Unlock()
	if c == nil {
		return ErrClosed
	}
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close commits what is queued and releases the file.
func (s *Store) Close() error {
	s.mu.Lock()
	last := s.running
	if len(s.pending) > 0 || s.next != nil {
		last = s.schedule()
	}
	s.closed = true
	written := s.written > 0
	s.mu.Unlock()
	var err error
	if last != nil {
		<-last.done
		err = last.err
	}
	if s.readOnly != nil || !written {
		err = nil // nothing was promised, and what Open queued the next one will find again
	}
	s.copier.close()
	return errors.Join(err, s.closeFile())
}

func (s *Store) closeFile() error {
	if s.db != nil {
		return s.db.Close()
	}
	return s.file.Close()
}

// schedule needs s.mu. The writer goroutine lives only while there is work.
func (s *Store) schedule() *commit {
	if s.next == nil {
		s.next = &commit{done: make(chan struct{})}
		if s.running == nil {
			go s.writer()
		}
	}
	return s.next
}

func (s *Store) writer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for backlog := false; s.next != nil; backlog = true {
		s.gather(backlog)
		c := s.next
		c.upTo = s.written
		s.running = c
		s.next = nil
		b := s.pending
		s.pending = make(batch, min(len(b), 256))
		s.mu.Unlock()
		err := s.opts.Around(func() error { return s.commit(b) })
		s.mu.Lock()
		if err == nil {
			s.durable = c.upTo
			s.startCopies(b)
			s.dropMarks()
		} else {
			c.err = fmt.Errorf("cannot write %s: %w", s.path, err)
			s.requeue(b)
		}
		s.running = nil
		close(c.done)
	}
}

// startCopies follows the commit of b. It needs s.mu.
func (s *Store) startCopies(b batch) {
	owed := false
	for key, u := range b {
		if len(u.waiters) == 0 {
			continue
		}
		d := &debt{recordCopy: recordCopy{name: key.Name, txid: s.seal.Txid, value: u.value}, waiters: u.waiters}
		if u.isNew {
			d.founder = u.write
		}
		s.copier.owe(d)
		owed = true
	}
	if owed {
		go s.copier.flush()
	}
}

// requeue keeps the changes of a failed commit, unless they have been replaced. It needs s.mu.
func (s *Store) requeue(b batch) {
	for key, u := range b {
		if newer, replaced := s.pending[key]; replaced {
			newer.waiters = append(newer.waiters, u.waiters...)
			u = newer
		}
		s.pending[key] = u
	}
}

const (
	rest      = time.Millisecond // between commits that would follow each other at once
	maxYields = 8                // bounds gather under a steady stream of writes
)

// gather lets more writes join the next commit: after a rest if there is a backlog, and for as long as goroutines
// that are ready to run bring any. A commit costs more CPU than all else in an acquire, so on a busy machine
// a few large ones end sooner than many small ones. It needs s.mu, and lets go of it meanwhile.
func (s *Store) gather(backlog bool) {
	for i := range maxYields {
		before := s.written
		s.mu.Unlock()
		if backlog && i == 0 {
			time.Sleep(rest)
		}
		runtime.Gosched()
		s.mu.Lock()
		if s.written == before {
			return
		}
	}
}
