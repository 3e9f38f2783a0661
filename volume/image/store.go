package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const (
	formatVersion = 1

	imageFile = "image"
	metaFile  = "meta.json"
	frozenDir = "frozen"
	tmpDir    = "tmp"
)

// store is the plugin's directory, and the machine that it is on.
type store struct {
	volume.VolumeHost
	disks   mount.Disks
	noDisks error
	// failedGrowth has, by handle, the error of a growth that was tried just before the
	// present mount. It is not on disk, as a full disk is its likeliest cause.
	failedGrowth sync.Map
}

// kind tells volumes from snapshots, which are otherwise kept alike.
type kind struct{ noun, dir, prefix string }

var (
	volumes   = kind{"volume", "volumes", "vol-"}
	snapshots = kind{"snapshot", "snapshots", "snap-"}
)

// id is derived from the name, which makes creation idempotent with no index to keep.
func (k kind) id(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%x", k.prefix, sum[:16])
}

// valid is all that stands between a caller's text and a path.
func (k kind) valid(id string) bool {
	digits, ok := strings.CutPrefix(id, k.prefix)
	return ok && len(digits) == 32 && strings.Trim(digits, "0123456789abcdef") == ""
}

func (k kind) notFound(id string) error {
	return verdict.Refusef(volume.ErrNotFound, "%s has no %s %.64q", Name, k.noun, id)
}

// meta is the content of metaFile. The size is not in it, but is the image's own.
type meta struct {
	Version int `json:"version"`
	// Name is for people who look into the directory.
	Name    string        `json:"name"`
	Created time.Time     `json:"created"`
	Source  volume.Source `json:"source,omitzero"`
	// FSType is empty for a block volume.
	FSType string `json:"fsType,omitempty"`
	// Filled is the size of image that the filesystem is known to fill.
	Filled int64 `json:"filled,omitempty"`
	// Made is the size at which the filesystem was formatted.
	Made int64 `json:"made,omitempty"`
	// Quiesced says that the image is a copy of a frozen filesystem, and has not been written since.
	Quiesced bool `json:"quiesced,omitempty"`
	// Raw says that a snapshot was asked for with Raw's spec, so its taker may know it only as a block volume's.
	Raw bool `json:"raw,omitempty"`
}

// item is a volume or a snapshot.
type item struct {
	meta
	id, dir string
	size    int64
}

func (it *item) image() string { return filepath.Join(it.dir, imageFile) }
func (it *item) block() bool   { return it.FSType == "" }

// suits says why a spec cannot be used with the item's content, if it cannot.
func (it *item) suits(spec *volume.Spec) error {
	if isRaw(spec) {
		return nil
	}
	if spec.Block != it.block() || !spec.Block && cmp.Or(spec.FSType, it.FSType) != it.FSType {
		return fmt.Errorf("%s was made as %s: ask for that", it.id, cmp.Or(it.FSType, "a block volume"))
	}
	return nil
}

// canGrow refuses a size that the filesystem's layout, fixed when it was made, may not reach.
// The image never shrinks, so after such a growth every stage would fail.
func (it *item) canGrow(size int64) error {
	if most := max(512<<30, it.Made*1024); !it.block() && size > max(most, it.size) {
		return verdict.Invalidf("the filesystem was made too small to grow past %d GiB: copy its files to a new volume", most>>30)
	}
	return nil
}

func (it *item) save() error {
	data, err := json.Marshal(it.meta)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(it.dir, metaFile), append(data, '\n'))
}

// flush makes files, directories or devices durable.
func flush(paths ...string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) path(elem ...string) string { return filepath.Join(s.Dir, filepath.Join(elem...)) }

// locate returns an item that may not exist, without its description.
func (s *store) locate(k kind, id string) *item { return &item{id: id, dir: s.path(k.dir, id)} }

// load gives volume.ErrNotFound for an item without data. It needs no lock.
func (s *store) load(k kind, id string) (*item, error) {
	if !k.valid(id) {
		return nil, k.notFound(id)
	}
	it := s.locate(k, id)
	data, err := os.ReadFile(filepath.Join(it.dir, metaFile))
	if err == nil {
		err = json.Unmarshal(data, &it.meta)
	}
	info, statErr := os.Stat(it.image())
	switch {
	case it.Version > formatVersion:
		return nil, volume.Refuse(fmt.Errorf("%s has format version %d, and this volkit reads up to %d: use a newer one", it.dir, it.Version, formatVersion))
	case errors.Is(statErr, fs.ErrNotExist):
		return nil, k.notFound(id)
	case statErr != nil:
		return nil, volume.Postpone(statErr)
	case err != nil || it.Version < 1:
		return nil, volume.Postpone(fmt.Errorf("cannot read %s in %s; restore it, or move the directory away: %w", metaFile, it.dir, cmp.Or(err, errors.New("it has no version"))))
	}
	it.size = info.Size()
	return it, nil
}

// list fails rather than leave out an item that it cannot read.
func (s *store) list(k kind) ([]*item, error) {
	entries, err := os.ReadDir(s.path(k.dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var items []*item
	for _, e := range entries {
		if it, err := s.load(k, e.Name()); err == nil {
			items = append(items, it)
		} else if !errors.Is(err, volume.ErrNotFound) {
			return nil, err
		}
	}
	return items, nil
}

// errLocked means that another call, perhaps in another process, is working on an item.
var errLocked = errors.New("locked")

// locked runs f once no other call is working on id.
func (s *store) locked(ctx context.Context, id string, f func() error) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return volume.Postpone(noRoom(err))
	}
	for {
		unlock, err := tryLock(s.path("lock"), id)
		if err == nil {
			defer unlock()
			return f()
		} else if !errors.Is(err, errLocked) {
			return volume.Postpone(noRoom(err))
		}
		select { // the kernel's own wait cannot be cancelled
		case <-ctx.Done():
			return volume.Postpone(fmt.Errorf("%w on %s: %w", volume.ErrPending, id, ctx.Err()))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// with runs f on an item that exists, under its lock.
func (s *store) with(ctx context.Context, k kind, id string, f func(*item) error) error {
	// Looking first keeps two creations that name each other as their source from waiting for each other.
	if _, err := s.load(k, id); err != nil {
		return err
	}
	return s.locked(ctx, id, func() error {
		it, err := s.load(k, id)
		if err != nil {
			return err
		}
		return f(it)
	})
}

// abandoned calls f, under the item's lock, for each entry of dir whose item no call is working on.
func (s *store) abandoned(dir string, f func(id, path string) error) error {
	entries, err := os.ReadDir(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		id, _, _ := strings.Cut(e.Name(), ".")
		if !volumes.valid(id) && !snapshots.valid(id) {
			continue
		}
		if unlock, lockErr := tryLock(s.path("lock"), id); lockErr == nil {
			err = errors.Join(err, f(id, s.path(dir, e.Name())))
			unlock()
		} else if !errors.Is(lockErr, errLocked) {
			err = errors.Join(err, lockErr)
		}
	}
	return err
}
