package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/logging"
)

// Options says how to open a file.
type Options struct {
	// Version is the format that the caller reads and writes. A file of a later one is refused untouched.
	Version int
	// Buckets, if set, are all that the format has. Any other is damage.
	Buckets []string
	// Load is given every record in key order, with a nil Value if it fails its checksum.
	// The value is valid only during the call.
	Load func(Change)
	// Amend returns the value that a record should have after Store.Mark.
	Amend func(Change) []byte
	// CopyBucket has a second copy of each record kept in CopyDir.
	CopyBucket, CopyDir string
	// Used says that the file has existed, so that a missing or empty one is damage. Copies say so too.
	Used bool
	// RebuildAside, if set, is where a damaged file's content is kept. The file then starts afresh from the copies.
	RebuildAside string
	// AllowReadOnly opens a file on a read-only filesystem. Every Wait for a Write then fails.
	AllowReadOnly bool
	// Logger is told of what is mended or lost. It defaults to silence.
	Logger *slog.Logger
	// Around wraps each commit, so that tests can fail it or die beside it.
	Around func(commit func() error) error
}

// Open opens or creates the file, locks it against other processes, checks it and reads it whole.
func Open(path string, opts Options) (*Store, error) {
	if opts.Around == nil {
		opts.Around = func(commit func() error) error { return commit() }
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Store{
		path:    path,
		opts:    opts,
		copier:  &copier{dir: opts.CopyDir, owed: map[string]*debt{}},
		pending: batch{},
		marks:   map[string]bool{},
	}
	if err := s.open(); err != nil {
		_ = s.closeFile()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

var errLost = damaged("the file is missing or empty, yet it has been used")

func laterFormat(found, known int) error {
	return fmt.Errorf("%w: its format is %d and this one reads up to %d; upgrade", ErrVersion, found, known)
}

func (s *Store) open() error {
	if err := s.lockFile(); err != nil {
		return err
	}
	if err := s.findMarks(); err != nil {
		return err
	}
	copies, err := readCopies(s.opts.CopyDir)
	if err != nil {
		return err
	}
	found, err := s.read()
	if err != nil {
		return err
	}
	blank := found.damage == nil && len(found.buckets) == 0
	if blank && !s.opts.Used && len(copies) == 0 {
		return s.create(nil)
	}
	if blank {
		found.damage = errLost
	}
	var sealed bool
	s.seal, sealed, err = found.verify(s.opts)
	if errors.Is(err, ErrDamaged) && s.opts.RebuildAside != "" {
		s.opts.Logger.Warn("rebuilding the state file", logging.Error(err))
		return s.rebuild(found, copies)
	}
	if err != nil {
		return err
	}
	if s.readOnly != nil {
		s.copier.closed = true
		s.load(found, copies)
		return nil
	}
	if err := s.openBolt(); err != nil {
		return err
	}
	s.load(found, copies)
	// A full disk must not keep the file shut, so what fails from here on stays owed.
	_ = s.reserve(found.size, 0)
	s.copier.flush()
	if (!sealed || len(s.pending) > 0 || len(s.marks) > 0) && s.commit(s.pending) == nil {
		s.pending = batch{}
		s.dropMarks()
	}
	return nil
}

func (s *Store) lockFile() (err error) {
	flag := os.O_RDWR
	if !s.opts.Used || s.opts.RebuildAside != "" {
		flag |= os.O_CREATE
	}
	s.file, err = os.OpenFile(s.path, flag, 0o600)
	if s.opts.Used && errors.Is(err, fs.ErrNotExist) {
		return errLost
	}
	if s.opts.AllowReadOnly && errors.Is(err, syscall.EROFS) {
		s.readOnly = syscall.EROFS
		if file, readErr := os.Open(s.path); readErr == nil {
			s.file, err = file, nil
		}
	}
	if err != nil {
		return err
	}
	return lock(s.file)
}

func (s *Store) read() (contents, error) {
	info, err := s.file.Stat()
	if err != nil || info.Size() == 0 {
		return contents{}, err
	}
	return readPages(s.file, info.Size())
}

// openBolt hands the file to bbolt, which closes it if it fails.
func (s *Store) openBolt() (err error) {
	yieldLock(s.file)
	// The free list is written with each commit, which lets readPages account for every page.
	s.db, err = bolt.Open(s.path, 0o600, &bolt.Options{
		Timeout:      time.Nanosecond, // one try
		FreelistType: bolt.FreelistMapType,
		NoStatistics: true,
		OpenFile:     func(string, int, os.FileMode) (*os.File, error) { return s.file, nil },
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return ErrLocked
	}
	return err
}

// create gives a blank file its version and first records. They share a commit, so the file stays blank until it has all.
func (s *Store) create(records batch) error {
	if s.readOnly != nil {
		return s.readOnly
	}
	if err := s.openBolt(); err != nil {
		const blankPages = 4
		if info, statErr := os.Stat(s.path); statErr == nil && noRoom(err) && info.Size() < int64(blankPages*os.Getpagesize()) {
			_ = os.Truncate(s.path, 0) // half of a blank file would count as damage
		}
		return err
	}
	s.seal = seal{Version: uint64(s.opts.Version)}
	if err := s.commit(records); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(s.path))
}

// load gives the records to the caller, and queues what they and their copies lack.
func (s *Store) load(found contents, copies map[string]recordCopy) {
	if s.opts.CopyBucket != "" && found.buckets[s.opts.CopyBucket] == nil {
		found.buckets[s.opts.CopyBucket] = nil // copies may have no bucket to match
	}
	for _, bucket := range slices.Sorted(maps.Keys(found.buckets)) {
		if bucket == metaBucket {
			continue
		}
		records := make([]Change, len(found.buckets[bucket]))
		for i, it := range found.buckets[bucket] {
			records[i] = Change{Key{bucket, string(it.key)}, it.unpack()}
		}
		if bucket == s.opts.CopyBucket {
			records = s.align(records, copies)
		}
		for _, c := range records {
			if len(s.marks) > 0 && c.Value != nil && s.marks[s.markPath(found.txid, c.Key)] {
				c.Value = s.opts.Amend(c)
				s.pending[c.Key] = update{value: bytes.Clone(c.Value)}
			}
			s.opts.Load(c)
		}
	}
}
