package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/internal/whereabouts"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const (
	dirsDir   = "dirs"
	placedDir = "placed"
	mountsDir = "mounts"
)

// site is where an item is kept. The zero value is the plugin's own directory.
//
// Every other site is on record there, so that an item whose disk is missing is never taken for deleted.
type site struct {
	// Dir is a class's dir, and Base the directory that was made in it. That Base exists proves that the disk is mounted.
	Dir  string `json:"dir,omitempty"`
	Base string `json:"base,omitempty"`
	// MountPoint is that of Dir's disk, when Base was made.
	MountPoint string `json:"mountPoint,omitempty"`
	// Pool is the id of the pool that has the item. The pool's own image is at the same site without this.
	Pool string `json:"pool,omitempty"`
}

// siteRecord is the content of a file in dirsDir or placedDir.
type siteRecord struct {
	Version int `json:"version"`
	site
}

// disk returns the site that has at's pool, or at itself.
func (at site) disk() site {
	at.Pool = ""
	return at
}

// root is the directory that has a site's volumes, snapshots and unfinished work.
func (d directory) root(at site) string {
	if at.Pool != "" {
		return d.path(mountsDir, at.Pool)
	}
	return cmp.Or(at.Base, d.Dir)
}

func (at site) checkMounted() error {
	if at.Base == "" {
		return nil
	}
	_, err := os.Stat(at.Base)
	if errors.Is(err, fs.ErrNotExist) {
		return volume.Postpone(unavailable{fmt.Errorf("the disk for %q is not mounted: mount it or, if its volumes are lost for good, make the directory %q", at.Dir, at.Base)})
	}
	if errors.Is(err, syscall.EIO) {
		return at.disk().failed(err)
	}
	return volume.Postpone(err)
}

// failed is the error for a site whose filesystem has given up.
func (at site) failed(cause error) error {
	format := "the disk of the images has failed: once no process uses its volumes and a repair has let go of them, mount it afresh: %w"
	if at.Pool != "" {
		format = "the pool's filesystem has failed: a repair mounts it afresh once no process uses its volumes: %w"
	}
	return volume.Postpone(unavailable{fmt.Errorf(format, cause)})
}

// unavailable is volume.ErrUnavailable in words of its own, as no driver is at fault.
type unavailable struct{ error }

func (unavailable) Is(target error) bool { return target == volume.ErrUnavailable }

// readSite gives the zero value if there is no such file.
func readSite(file string) (site, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return site{}, nil
	}
	if err != nil {
		return site{}, volume.Postpone(err)
	}
	var record siteRecord
	err = json.Unmarshal(data, &record)
	switch {
	case record.Version > formatVersion:
		return site{}, errNewerFormat(file, record.Version)
	case err != nil || record.Version < 1 || record.Pool != "" && !pools.valid(record.Pool):
		return site{}, volume.Postpone(fmt.Errorf("%s says where images are kept, and is damaged: restore it, or copy that of a volume of the same class", file))
	}
	return record.site, nil
}

func (d directory) writeSite(file string, at site) error {
	data, err := json.Marshal(siteRecord{formatVersion, at})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(file, append(data, '\n')); err != nil {
		return err
	}
	return flush(d.Dir, filepath.Dir(d.Dir))
}

// siteOf returns where an item is kept, if it exists.
func (d directory) siteOf(id string) (site, error) { return readSite(d.path(placedDir, id)) }

// place records an item's site before the item is made. The zero site takes the record away.
func (d directory) place(id string, at site) error {
	file := d.path(placedDir, id)
	if at != (site{}) {
		return d.writeSite(file, at)
	}
	err := os.Remove(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return cmp.Or(err, flush(filepath.Dir(file)))
}

// ids lists the items of a kind that may exist, in order. It looks at no other disk.
func (d directory) ids(k kind) ([]string, error) {
	var ids []string
	for _, dir := range []string{k.dir, placedDir} {
		entries, err := os.ReadDir(d.path(dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, e := range entries {
			if k.valid(e.Name()) {
				ids = append(ids, e.Name())
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (d directory) dirFile(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return d.path(dirsDir, fmt.Sprintf("%x.json", sum[:16]))
}

// dirs returns the site of each dir that a class has used.
func (d directory) dirs() ([]site, error) {
	entries, err := os.ReadDir(d.path(dirsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []site
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".json" {
			continue
		}
		at, err := readSite(d.path(dirsDir, e.Name()))
		if err != nil {
			return nil, err
		}
		all = append(all, at)
	}
	return all, nil
}

// siteFor returns where a class keeps its images. It takes the class's dir into use if need be.
func (s *store) siteFor(ctx context.Context, c class) (at site, err error) {
	if c.dir != "" {
		err = s.locked(ctx, dirsDir, func() error {
			at, err = readSite(s.dirFile(c.dir))
			if err == nil && at.Base == "" {
				at, err = s.settle(ctx, c.dir)
			}
			return verdict.NoEffect(noRoom(err))
		})
	}
	at.Pool = c.poolID()
	return at, err
}

// settle makes the plugin's directory in a dir. Its name is random, so that several roots can share a dir.
func (s *store) settle(ctx context.Context, dir string) (site, error) {
	if err := s.checkNotBare(ctx, dir); err != nil {
		return site{}, err
	}
	at := site{Dir: dir, Base: filepath.Join(dir, "volkit-"+strings.ToLower(rand.Text()[:12]))}
	if locator, ok := mount.AsLocator(s.Mounter); ok {
		location, err := locator.Locate(ctx, dir)
		if err != nil {
			return site{}, err
		}
		at.MountPoint = location.MountPoint
		// A record that outlasts its container would lead to images that have not.
		if own, _ := locator.Locate(ctx, s.Dir); location.FSType == "overlay" && own.FSType != "overlay" {
			return site{}, verdict.Invalidf("the class's dir %q is in a container's own filesystem, and would be lost with it: mount a directory of the host there", dir)
		}
	}
	if err := os.MkdirAll(at.Base, 0o700); err != nil {
		return site{}, fmt.Errorf("the class's dir must be a directory that can be written: %w", err)
	}
	if err := syncFilesystem(at.Base, ""); err != nil { // any of its parents may be new
		return site{}, err
	}
	return at, s.writeSite(s.dirFile(dir), at)
}

// checkNotBare refuses a new dir on a disk that /etc/fstab, or another class's dir, shows to be missing.
func (s *store) checkNotBare(ctx context.Context, dir string) error {
	if err := (whereabouts.Memory{Host: s.VolumeHost}).Check(ctx, dir); err != nil {
		return volume.Postpone(unavailable{err})
	}
	known, err := s.dirs()
	if err != nil {
		return err
	}
	for _, other := range known {
		if other.MountPoint == "/" || !paths.Within(dir, other.MountPoint) { // the root is always mounted
			continue
		}
		if err := other.checkMounted(); err != nil {
			return err
		}
	}
	return nil
}

// visit runs f while the site of an item, which need not exist, is within reach.
func (s *store) visit(ctx context.Context, id string, then afterUse, f func() error) error {
	at, err := s.siteOf(id)
	if err != nil {
		return err
	}
	return s.within(ctx, at, then, f)
}

// within runs f once a site's disk is known to be there, and with its pool mounted.
func (s *store) within(ctx context.Context, at site, then afterUse, f func() error) error {
	if err := at.checkMounted(); err != nil {
		return err
	}
	if at.Base != "" {
		// An ext4 that has given up still shows the directory.
		if err := s.Mounter.Probe(ctx, at.Base); errors.Is(err, mount.ErrDead) {
			return at.disk().failed(err)
		}
	}
	if at.Pool == "" {
		return f()
	}
	return s.usingPool(ctx, at.Pool, then, func() error {
		if err := s.mountPool(ctx, at.Pool); err != nil && !errors.Is(err, volume.ErrNotFound) {
			return err
		}
		return f() // the items of a pool that is gone are gone too
	})
}

// visitIfInUse runs f, which looks for an item's device, and mounts no pool that is idle. A pool in use need
// not be mounted: a device keeps only the mount through which it was attached, which may be another namespace's.
func (s *store) visitIfInUse(ctx context.Context, id string, f func() error) error {
	at, err := s.siteOf(id)
	if err != nil || at.Pool == "" {
		return f()
	}
	if _, err := s.disks.FindLoop(ctx, s.locate(pools, at.Pool).image()); err != nil {
		return f()
	}
	return s.within(ctx, at, linger, f)
}

// placement runs f with the site at which an item is to be made, while that is within reach.
type placement func(ctx context.Context, f func(site) error) error

// at places an item at a site that exists.
func (s *store) at(at site) placement {
	return func(ctx context.Context, f func(site) error) error {
		return s.within(ctx, at, letGo, func() error {
			if at.Pool == "" {
				return f(at)
			}
			if _, err := s.load(pools, at.Pool); err != nil { // it may have gone with its last item
				return err
			}
			return f(at)
		})
	}
}

// beside places an item where another is.
func (s *store) beside(k kind, id string) placement {
	return func(ctx context.Context, f func(site) error) error {
		other, err := s.peek(ctx, k, id)
		if err != nil {
			return err
		}
		return s.at(other.site)(ctx, f)
	}
}

// inClass places an item where its class says, and makes the dir or the pool for it.
func (s *store) inClass(c class) placement {
	return func(ctx context.Context, f func(site) error) error {
		at, err := s.siteFor(ctx, c)
		if err != nil {
			return err
		}
		if at.Pool == "" {
			return s.at(at)(ctx, f)
		}
		return s.usingPool(ctx, at.Pool, letGo, func() error {
			if err := s.preparePool(ctx, at, c); err != nil {
				return verdict.NoEffect(err)
			}
			return f(at)
		})
	}
}
