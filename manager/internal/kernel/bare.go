package kernel

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/internal/aside"
	"github.com/volkit/volkit/mount"
)

// BareMountPoint watches a path that a workload may know, while nothing is mounted there. A workload that starts
// too early writes to the host's disk, and the mount that follows would hide what it wrote.
type BareMountPoint struct {
	root Root
	path string
	// dir reaches the directory even once it is covered. It is nil if the path was no bare directory.
	dir *os.File
	// aside is where data goes, and used says that some has.
	aside string
	used  bool
}

// WatchBare begins a watch that lasts until Close. It moves aside what is at a bare path, and replaces a directory
// with a new one, so that a process which is already in the old one can no longer write beneath the mount to come.
func (r Root) WatchBare(path string, now time.Time) (*BareMountPoint, error) {
	b := &BareMountPoint{root: r, path: path, aside: aside.Path(path, now)}
	info, err := r.Inspect(path)
	if err != nil || info.Kind == mount.Missing || ShowsVolume(info) {
		return b, err
	}
	if errors.Is(r.Remove(path), mount.ErrNotEmpty) {
		if err := os.Rename(r.Abs(path), r.Abs(b.aside)); err != nil {
			return b, fmt.Errorf("%q holds data that a mount would hide: %w", r.Abs(path), err)
		}
		b.used = true
	}
	if info.Kind != mount.Directory {
		return b, nil
	}
	if err := r.Mkdir(path); err != nil {
		return b, err
	}
	b.dir, err = os.Open(r.Abs(path))
	return b, err
}

// Close follows the mount. It moves aside what was written since WatchBare, and returns where all such data is, or "".
func (b *BareMountPoint) Close() (kept string, err error) {
	if b.dir != nil {
		err = errors.Join(b.rescue(), b.dir.Close())
	}
	if b.used {
		kept = b.aside
	}
	return kept, err
}

func (b *BareMountPoint) rescue() error {
	names, _ := b.dir.Readdirnames(0) // it fails if the plugin has removed the directory, which was then empty
	if len(names) == 0 {
		return nil
	}
	if info, err := b.root.Inspect(b.path); err != nil || !info.Mounted {
		return err // nothing is hidden, and the next watch finds it
	}
	into := b.root.Abs(b.aside)
	if b.used { // the names may be taken
		into = filepath.Join(into, "written-later")
	}
	if err := os.MkdirAll(into, 0o750); err != nil {
		return err
	}
	b.used = true
	for _, name := range names {
		covered := fmt.Sprintf("/proc/self/fd/%d/%s", b.dir.Fd(), name)
		if err := os.Rename(covered, filepath.Join(into, name)); err != nil {
			return err
		}
	}
	return nil
}
