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
	"syscall"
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
	lockFile  = "lock"
)

// directory has the plugin's records and locks. It says where each item is, and mounts nothing.
type directory struct{ Dir string }

// store does the plugin's work, on its directory and its devices.
type store struct {
	directory
	devices
	noDisks error
	// failedGrowth has, by handle, the error of a growth that was tried just before the
	// present mount. It is not on disk, as a full disk is its likeliest cause.
	failedGrowth sync.Map
	// slack has, by handle, the least that a mounted volume has had since it was last trimmed.
	slack     sync.Map
	lingering lingering
}

// kind tells volumes, snapshots and pools apart, which are otherwise kept alike.
type kind struct{ noun, dir, prefix string }

var (
	volumes   = kind{"volume", "volumes", "vol-"}
	snapshots = kind{"snapshot", "snapshots", "snap-"}
	pools     = kind{"pool", "pools", "pool-"}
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
	// Reserved says that the image has all its room, and shares none of it.
	Reserved bool `json:"reserved,omitempty"`
	// SectorSize is that of its device, if not 512. It is fixed when the filesystem is made.
	SectorSize int `json:"sectorSize,omitempty"`
	// Class is that of a pool, Thin says that it has had a thin volume, and Room how full it was when it was last unmounted.
	Class string       `json:"class,omitempty"`
	Thin  bool         `json:"thin,omitempty"`
	Room  mount.Amount `json:"room,omitzero"`
}

// item is a volume, a snapshot or a pool.
type item struct {
	meta
	id, dir string
	site    site
	// size is the image's length, and taken the room that it has on its disk.
	size, taken int64
}

func (it *item) image() string { return filepath.Join(it.dir, imageFile) }
func (it *item) block() bool   { return it.FSType == "" }

// fills reports whether the item has at least that size, and a filesystem that has grown into all of it.
func (it *item) fills(size int64) bool { return it.Filled >= max(size, it.size) }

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
		return verdict.Refusef(volume.ErrOutOfRange, "the filesystem was made too small to grow past %d GiB: copy its files to a new volume", most>>30)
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

func (d directory) path(elem ...string) string { return filepath.Join(d.Dir, filepath.Join(elem...)) }

// locate returns an item that may not exist, without its description. An error in the record of its site is for load to report.
func (d directory) locate(k kind, id string) *item {
	at, _ := d.siteOf(id)
	return d.itemAt(at, k, id)
}

func (d directory) itemAt(at site, k kind, id string) *item {
	return &item{id: id, site: at, dir: filepath.Join(d.root(at), k.dir, id)}
}

func errNewerFormat(path string, version int) error {
	return volume.Refuse(fmt.Errorf("%s has format version %d, and this volkit reads up to %d: use a newer one", path, version, formatVersion))
}

// peek loads an item without waiting for a call in progress.
func (s *store) peek(ctx context.Context, k kind, id string) (it *item, err error) {
	if !k.valid(id) {
		return nil, k.notFound(id)
	}
	err = s.visit(ctx, id, linger, func() error {
		it, err = s.load(k, id)
		return err
	})
	return it, err
}

// load gives volume.ErrNotFound for an item without data. It needs no lock, but its site must be within reach: see visit.
func (d directory) load(k kind, id string) (*item, error) {
	at, err := d.siteOf(id)
	if err != nil {
		return nil, err
	}
	it := d.itemAt(at, k, id)
	data, err := os.ReadFile(filepath.Join(it.dir, metaFile))
	if err == nil {
		err = json.Unmarshal(data, &it.meta)
	}
	info, statErr := os.Stat(it.image())
	switch {
	case it.Version > formatVersion:
		return nil, errNewerFormat(it.dir, it.Version)
	case errors.Is(statErr, fs.ErrNotExist):
		return nil, cmp.Or(at.checkMounted(), k.notFound(id))
	case errors.Is(err, syscall.EIO):
		return nil, at.failed(err)
	case statErr != nil:
		return nil, volume.Postpone(statErr)
	case err != nil || it.Version < 1:
		return nil, volume.Postpone(fmt.Errorf("cannot read %s in %s; restore it, or move the directory away: %w", metaFile, it.dir, cmp.Or(err, errors.New("it has no version"))))
	}
	it.size = info.Size()
	it.taken = allocated(info)
	return it, nil
}

// list fails rather than leave out an item that it cannot read.
func (s *store) list(ctx context.Context, k kind) ([]*item, error) {
	ids, err := s.ids(k)
	if err != nil {
		return nil, err
	}
	var items []*item
	for _, id := range ids {
		it, err := s.peek(ctx, k, id)
		if errors.Is(err, volume.ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		items = append(items, it)
	}
	return items, nil
}
