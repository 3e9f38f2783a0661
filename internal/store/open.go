package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/volkit/volkit/internal/atomicfile"
)

var metaBucket, versionKey = []byte("meta"), []byte("version")

// Options says how to open a file.
type Options struct {
	// Version is the format that the caller reads and writes. A file of a later one is refused untouched.
	Version int
	// Load is given every record in key order, with a nil Value if it fails its checksum.
	// The value is valid only during the call.
	Load func(Change)
	// Around wraps each commit, so that tests can fail it or die beside it.
	Around func(commit func() error) error
}

// Open opens or creates the file, locks it against other processes, and reads it whole.
func Open(path string, opts Options) (*Store, error) {
	s := &Store{around: opts.Around, pending: map[Key][]byte{}}
	if s.around == nil {
		s.around = func(commit func() error) error { return commit() }
	}
	var file *os.File
	err := guard(func() (err error) {
		// The free list is written with each commit. Rebuilding it instead would be
		// quicker, but bbolt does that in a goroutine whose panic nobody can catch.
		s.db, err = bolt.Open(path, 0o600, &bolt.Options{
			Timeout:      time.Nanosecond, // one try
			FreelistType: bolt.FreelistMapType,
			NoStatistics: true,
			OpenFile: func(name string, flag int, mode os.FileMode) (f *os.File, err error) {
				file, err = os.OpenFile(name, flag, mode)
				return file, err
			},
		})
		if err != nil {
			return explain(err)
		}
		return s.load(opts)
	})
	switch {
	case err == nil:
		return s, nil
	case s.db != nil:
		_ = s.db.Close()
	case file != nil:
		// After a panic in bbolt's Open its memory map lives on, and would keep the lock.
		unlock(file)
		_ = file.Close()
	}
	return nil, fmt.Errorf("%s: %w", path, err)
}

// explain tells a bad file from a bad environment: only the latter comes from a system call.
func explain(err error) error {
	if errors.Is(err, bolterrors.ErrTimeout) {
		return ErrLocked
	}
	if _, ok := errors.AsType[syscall.Errno](err); ok {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func (s *Store) load(opts Options) error {
	fresh := false
	err := s.db.View(func(tx *bolt.Tx) error {
		if info, err := os.Stat(s.db.Path()); err == nil && info.Size() < tx.Size() {
			return fmt.Errorf("%w: the file is cut short", ErrDamaged)
		}
		if first, _ := tx.Cursor().First(); first == nil {
			fresh = true
			return nil
		}
		var version int
		if meta := tx.Bucket(metaBucket); meta != nil {
			version, _ = strconv.Atoi(string(meta.Get(versionKey)))
		}
		if version < 1 {
			return fmt.Errorf("%w: it has no format version", ErrDamaged)
		}
		if version > opts.Version {
			return fmt.Errorf("%w: its format is %d and this one reads up to %d; upgrade", ErrVersion, version, opts.Version)
		}
		return tx.ForEach(func(bucket []byte, b *bolt.Bucket) error {
			if b == nil || string(bucket) == string(metaBucket) {
				return nil
			}
			bucketName := string(bucket)
			return b.ForEach(func(name, stored []byte) error {
				c := Change{Key: Key{bucketName, string(name)}}
				if n := len(stored) - 4; n >= 0 && binary.BigEndian.Uint32(stored[n:]) == checksum(name, stored[:n]) {
					c.Value = stored[:n]
				}
				opts.Load(c)
				return nil
			})
		})
	})
	if err != nil || !fresh {
		return err
	}
	err = s.db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		return meta.Put(versionKey, []byte(strconv.Itoa(opts.Version)))
	})
	if err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(s.db.Path()))
}
