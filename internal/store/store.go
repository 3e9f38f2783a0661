// Package store keeps checksummed records in one bbolt file. Writers share commits: a write is
// queued at once, and goes to disk with everything else that arrived during the commit before it.
// A lone writer waits for nobody, unlike with bbolt's Batch.
package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime"
	"runtime/debug"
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

// Change sets a record, or deletes it if Value is nil. Write takes Value over, spare capacity included.
type Change struct {
	Key
	Value []byte
}

// Store is an open file.
type Store struct {
	db     *bolt.DB
	around func(commit func() error) error

	mu      sync.Mutex
	pending map[Key][]byte
	written uint64 // ticket of the newest Write
	durable uint64 // every ticket up to this one is on disk
	running *commit
	next    *commit // will take pending
	closed  bool
}

type commit struct {
	upTo uint64
	done chan struct{}
	err  error
}

// Write queues changes for one commit, starts it, and returns a ticket for Wait.
// Changes that fail to commit stay queued until they succeed or are replaced.
func (s *Store) Write(changes ...Change) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range changes {
		s.pending[c.Key] = c.Value
	}
	s.written++
	if !s.closed {
		s.schedule()
	}
	return s.written
}

// Wait returns once the Write that gave ticket is on disk.
func (s *Store) Wait(ctx context.Context, ticket uint64) error {
	var c *commit
	s.mu.Lock()
	switch durable := ticket <= s.durable; {
	case durable:
		s.mu.Unlock()
		return nil
	case s.running != nil && ticket <= s.running.upTo:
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
	s.mu.Unlock()
	var err error
	if last != nil {
		<-last.done
		err = last.err
	}
	return errors.Join(err, s.db.Close())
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
		c, batch := s.next, s.pending
		c.upTo, s.running, s.next, s.pending = s.written, c, nil, make(map[Key][]byte, min(len(batch), 256))
		s.mu.Unlock()
		err := s.around(func() error { return s.commit(batch) })
		s.mu.Lock()
		if err == nil {
			s.durable = c.upTo
		} else {
			c.err = fmt.Errorf("cannot write %s: %w", s.db.Path(), err)
			for key, value := range batch {
				if _, newer := s.pending[key]; !newer {
					s.pending[key] = value
				}
			}
		}
		s.running = nil
		close(c.done)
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

func (s *Store) commit(batch map[Key][]byte) error {
	return guard(func() error {
		return s.db.Update(func(tx *bolt.Tx) error {
			for key, value := range batch {
				b := tx.Bucket([]byte(key.Bucket))
				var err error
				if b == nil {
					if b, err = tx.CreateBucket([]byte(key.Bucket)); err != nil {
						return err
					}
				}
				if name := []byte(key.Name); value == nil {
					err = b.Delete(name)
				} else {
					err = b.Put(name, binary.BigEndian.AppendUint32(value, checksum(name, value)))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(name, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(name, castagnoli), castagnoli, value)
}

// guard turns what bbolt does on a damaged file, a panic or a fault in its memory map, into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, v)
		}
	}()
	return f()
}
