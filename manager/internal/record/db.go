package record

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/internal/store"
)

// FormatVersion is the format that is read and written.
const FormatVersion = 1

const (
	stateFile = "state.db"
	copiesDir = "records"

	volumesBucket   = "volumes"
	assetsBucket    = "assets"
	leftoversBucket = "leftovers"
)

// Ticket stands for one Write. The zero value is on disk already.
type Ticket uint64

// Change sets or deletes one record. It holds the record's encoding, so the record may change again at once.
type Change = store.Change

// DB is a root's state. Writing is in two halves, so that no lock need span I/O: Write queues
// changes, in the order of the lock under which it is called, and Wait follows outside that lock.
type DB struct{ store *store.Store }

// Config is the input of Open.
type Config struct {
	Root   string
	Logger *slog.Logger
	// Rebuild sets a damaged file aside, under a name made from Now.
	Rebuild       bool
	Now           time.Time
	AllowReadOnly bool
	// AroundCommit wraps each commit, so that tests can fail it or die beside it.
	AroundCommit func(commit func() error) error
}

// Open locks a root's state against other processes, creating it if need be, and reads it whole.
func Open(cfg Config) (*DB, *Contents, error) {
	file := filepath.Join(cfg.Root, stateFile)
	volumesDir := filepath.Join(cfg.Root, VolumesDir)
	_, statErr := os.Stat(volumesDir)
	contents := &Contents{Volumes: map[string]*StoredVolume{}}
	opts := store.Options{
		Version:       FormatVersion,
		Buckets:       []string{volumesBucket, assetsBucket, leftoversBucket},
		CopyBucket:    assetsBucket,
		CopyDir:       filepath.Join(cfg.Root, copiesDir),
		Used:          statErr == nil,
		AllowReadOnly: cfg.AllowReadOnly,
		Amend:         asReleasing,
		Logger:        cfg.Logger,
		Around:        cfg.AroundCommit,
		Load: func(c store.Change) {
			if !contents.add(c) {
				cfg.Logger.Error("a record in the state file is damaged", slog.String("bucket", c.Bucket), slog.String("key", c.Name))
			}
		},
	}
	if cfg.Rebuild {
		opts.RebuildAside = fmt.Sprintf("%s.damaged-%d", file, cfg.Now.UnixNano())
	}
	s, err := store.Open(file, opts)
	if err != nil {
		return nil, nil, err
	}
	// Made after the file, so that the directory without the file proves a loss.
	if err := os.MkdirAll(volumesDir, 0o750); err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	return &DB{s}, contents, nil
}

// Write queues changes for one commit. It does no I/O.
func (db *DB) Write(changes ...Change) Ticket { return Ticket(db.store.Write(changes...)) }

// Wait returns once the Write that gave ticket is on disk. If it fails, the changes stay queued.
func (db *DB) Wait(ctx context.Context, ticket Ticket) error {
	return db.store.Wait(ctx, uint64(ticket))
}

// MarkReleasing stands in for a Write that failed, and that would have made a holder's phase Releasing.
// The mark takes no room on the disk, and the next Open reads the holder as releasing.
func (db *DB) MarkReleasing(ticket Ticket, name VolumeName, target string) error {
	return db.store.Mark(uint64(ticket), holderKey(name, target))
}

// Close commits what is queued, and gives up the root.
func (db *DB) Close() error { return db.store.Close() }

// VolumeName places a volume's records in the file. Each holder's name extends it, and it starts with a serial number.
// Records that are written together are thus neighbours, and a commit writes a few pages instead of one for each hash.
type VolumeName struct {
	Serial uint64
	Key    string
}

func (n VolumeName) String() string { return fmt.Sprintf("%016x-%s", n.Serial, n.Key) }

func holderKey(name VolumeName, target string) store.Key {
	return store.Key{Bucket: volumesBucket, Name: name.String() + "/" + path.Base(target)}
}

// SetVolume stores a volume's record, or deletes it if v is nil.
func SetVolume(name VolumeName, v *Volume) Change {
	return set(store.Key{Bucket: volumesBucket, Name: name.String()}, v)
}

// SetHolder stores the record of the holder whose OwnPath is target, or deletes it if h is nil.
func SetHolder(name VolumeName, target string, h *Holder) Change {
	return set(holderKey(name, target), h)
}

// SetAsset stores the record under its StoredName, or deletes it if a is nil.
func SetAsset(name string, a *Asset) Change {
	return set(store.Key{Bucket: assetsBucket, Name: name}, a)
}

// SetLeftover stores whether unknown content at a path has been reported.
func SetLeftover(path string, reported bool) Change {
	var value *struct{}
	if reported {
		value = &struct{}{}
	}
	return set(store.Key{Bucket: leftoversBucket, Name: path}, value)
}

func set[R any](key store.Key, record *R) Change {
	if record == nil {
		return Change{Key: key}
	}
	value, err := json.Marshal(record)
	if err != nil {
		panic(err) // records hold only validated plain data, so this is a bug of ours
	}
	return Change{Key: key, Value: value}
}

// asReleasing applies the mark of MarkReleasing.
func asReleasing(c store.Change) []byte {
	var h Holder
	if json.Unmarshal(c.Value, &h) != nil {
		return c.Value
	}
	h.Phase = Releasing
	return set(c.Key, &h).Value
}
