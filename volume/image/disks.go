package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// nearlyFullPercent is the share of a disk that is left when its thin volumes are in danger.
const nearlyFullPercent = 15

// Disk is a place where images are kept: the plugin's directory, a class's dir, or a pool.
type Disk struct {
	// Path is the directory, or the pool's file.
	Path string
	// Pool says that it is the pool of Class.
	Pool  bool
	Class string
	// Room is how full its filesystem is.
	Room mount.Amount
	// Thin says that it has volumes whose room is not reserved.
	Thin bool
	// Err is why the disk cannot be measured, as when it is not mounted.
	Err error
}

// NearlyFull reports whether the disk has thin volumes, whose writes fail once it is full, and less than 15% left.
func (d Disk) NearlyFull() bool {
	return d.Thin && d.Room.Available < (d.Room.Used+d.Room.Available)/100*nearlyFullPercent
}

// Disks measures each place that has had images. It changes nothing, and mounts no pool.
func (p *Plugin) Disks(ctx context.Context) ([]Disk, error) {
	s := p.store.Load()
	if s == nil {
		return nil, errNoInit
	}
	sites, err := s.dirs()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(s.Dir); err == nil {
		sites = append([]site{{}}, sites...)
	}
	var disks []Disk
	for _, at := range sites {
		disk := Disk{Path: cmp.Or(at.Dir, s.Dir), Thin: s.hasThinVolume(at)}
		disk.Room, disk.Err = s.roomAt(ctx, at)
		disks = append(disks, disk)
	}
	poolIDs, err := s.ids(pools)
	for _, id := range poolIDs {
		pool, err := s.load(pools, id)
		if errors.Is(err, volume.ErrNotFound) || errors.Is(err, volume.ErrUnavailable) { // its disk says so
			continue
		}
		disk := Disk{Path: s.locate(pools, id).image(), Pool: true, Err: err}
		if err == nil {
			disk.Class = pool.Class
			disk.Thin = pool.Thin
			disk.Room, disk.Err = s.roomIn(ctx, pool)
		}
		disks = append(disks, disk)
	}
	return disks, err
}

func (s *store) hasThinVolume(at site) bool {
	entries, _ := os.ReadDir(filepath.Join(s.root(at), volumes.dir))
	for _, e := range entries {
		v, err := s.load(volumes, e.Name())
		if err == nil && !v.Reserved {
			return true
		}
	}
	return false
}

func (s *store) roomAt(ctx context.Context, at site) (mount.Amount, error) {
	if err := at.checkMounted(); err != nil {
		return mount.Amount{}, err
	}
	usage, err := s.Mounter.Usage(ctx, mount.UsageRequest{Path: s.root(at)})
	return usage.Bytes, err
}

// roomUnder measures the disk of a class's dir. It does not take the dir into use, as its disk may have yet to be mounted.
func (s *store) roomUnder(ctx context.Context, dir string) (mount.Amount, error) {
	if dir == "" {
		return s.roomAt(ctx, site{})
	}
	at, err := readSite(s.dirFile(dir))
	if err != nil {
		return mount.Amount{}, err
	}
	if at.Base != "" {
		return s.roomAt(ctx, at)
	}
	if err := s.checkNotBare(ctx, dir); err != nil {
		return mount.Amount{}, err
	}
	for ; ; dir = filepath.Dir(dir) {
		_, err := os.Stat(dir)
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			break
		}
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return mount.Amount{}, err
	}
	usage, err := s.Mounter.Usage(ctx, mount.UsageRequest{Path: dir})
	return usage.Bytes, err
}

// roomInNewPool errs on the low side in what it leaves to xfs for its log and its own reserves.
func roomInNewPool(size int64) int64 { return size - 80*mib - size/32 }

// roomIn goes by a pool's last note unless it is mounted.
func (s *store) roomIn(ctx context.Context, pool *item) (mount.Amount, error) {
	info, err := s.Mounter.Inspect(ctx, s.root(pool.inside()))
	if err != nil || !info.Mounted {
		return pool.Room, err
	}
	return s.roomAt(ctx, pool.inside())
}

// Capacity returns the room for a class's images: in its pool, or on the disk of its dir or of the plugin's directory.
// What thin volumes have yet to write is not set aside.
func (p *Plugin) Capacity(ctx context.Context, req volume.CapacityRequest) (int64, error) {
	c, err := parseClass(req.Class, req.Parameters)
	if err != nil {
		return 0, err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return 0, err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return 0, err
	}
	disk, err := s.roomUnder(ctx, c.dir)
	if err != nil || c.poolSize == 0 {
		return disk.Available, err
	}
	pool, err := s.peek(ctx, pools, c.poolID())
	switch {
	case errors.Is(err, volume.ErrNotFound) && c.poolSize > disk.Available:
		return 0, nil
	case errors.Is(err, volume.ErrNotFound):
		return roomInNewPool(c.poolSize), nil
	case err != nil:
		return 0, err
	}
	var room mount.Amount
	err = s.within(ctx, pool.inside(), linger, func() (err error) {
		room, err = s.roomAt(ctx, pool.inside())
		return err
	})
	return room.Available, err
}
