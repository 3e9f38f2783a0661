// Package whereabouts remembers which filesystem a path of the host was on, so that the
// bare directory under a disk that is not mounted yet never passes for the volume.
//
// Each path has one small file, written when the path is first used. It outlasts the volume's
// holders, and whoever moves a volume on purpose removes it.
package whereabouts

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const (
	formatVersion = 1
	recordsDir    = "filesystems"
)

// record is the content of a path's file.
type record struct {
	Version    int    `json:"version"`
	Path       string `json:"path"`
	MountPoint string `json:"mountPoint"`
	FSType     string `json:"fsType,omitempty"`
	ID         string `json:"id,omitempty"`
}

func (r record) String() string {
	name := strings.TrimSpace(cmp.Or(r.FSType, "a filesystem") + " " + r.ID)
	return fmt.Sprintf("%s mounted at %q", name, r.MountPoint)
}

// stillHolds reports whether a path that was on r, and is on now, has stayed where it was.
func (r record) stillHolds(now record) bool {
	switch {
	case r.MountPoint == "/" && now.MountPoint == "/":
		return true // the root is never late, and an update of the system may replace it
	case r.FSType != now.FSType || r.ID != now.ID:
		return false
	}
	// One tmpfs is like another, and so are a bind and its source. But if one is missing, the path falls to a mount above it.
	return !beneath(r.MountPoint, now.MountPoint)
}

func beneath(path, dir string) bool {
	return path != dir && paths.Within(path, dir)
}

// Memory is one plugin's records. Without Host.Dir, or a mounter that is a mount.Locator, it accepts every path.
type Memory struct {
	Host volume.VolumeHost
	// SkipRoot leaves paths on the root filesystem unrecorded, and so free to move onto a disk.
	SkipRoot bool
}

// Check refuses, retryably, a path that is not on the filesystem that it was on. The path need not exist.
// For a path with no record, it refuses one that /etc/fstab, or another path's record, puts on a filesystem that is not mounted.
func (m Memory) Check(ctx context.Context, path string) error {
	locator, ok := mount.AsLocator(m.Host.Mounter)
	if !ok || m.Host.Dir == "" {
		return nil
	}
	location, err := locator.Locate(ctx, path)
	if err != nil {
		return volume.Postpone(err)
	}
	was, err := load(m.file(path))
	if errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(checkFstab(location), m.checkNeighbours(ctx, location))
	} else if err != nil {
		return err
	}
	if !was.stillHolds(recordOf(path, location)) {
		return m.errMoved(was, location)
	}
	return nil
}

// checkNeighbours refuses a path that has yet to be made, if another's record puts it on a disk that is not mounted.
func (m Memory) checkNeighbours(ctx context.Context, at mount.Location) error {
	if info, err := m.Host.Mounter.Inspect(ctx, at.Path); err != nil || info.Kind != mount.Missing {
		return volume.Postpone(err)
	}
	dir := filepath.Join(m.Host.Dir, recordsDir)
	entries, _ := os.ReadDir(dir) // there may be no record yet
	for _, entry := range entries {
		other, err := load(filepath.Join(dir, entry.Name()))
		if err == nil && beneath(at.Path, other.MountPoint) && beneath(other.MountPoint, at.MountPoint) {
			return m.errMoved(other, at)
		}
	}
	return nil
}

func (m Memory) errMoved(was record, now mount.Location) error {
	return verdict.Postponef(volume.ErrNotFound, "%q was on %v, and is now on %v: mount its disk or, if it was moved on purpose, remove the file %q",
		was.Path, was, recordOf(was.Path, now), m.file(was.Path))
}

// Learn records where path is, if it has no record and is what the mount at shownAt shows. Any step that has such
// a mount calls it, as one may be older than the records. A failure is only logged: the volume itself is sound.
func (m Memory) Learn(ctx context.Context, path, shownAt string) {
	if err := m.learn(ctx, path, shownAt); err != nil {
		m.Host.Log().Warn("cannot record which filesystem a volume is on", slog.String("path", path), logging.Error(err))
	}
}

func (m Memory) learn(ctx context.Context, path, shownAt string) error {
	locator, ok := mount.AsLocator(m.Host.Mounter)
	if !ok || m.Host.Dir == "" {
		return nil
	}
	if _, err := os.Lstat(m.file(path)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	location, err := locator.Locate(ctx, path)
	if err != nil || m.SkipRoot && location.MountPoint == "/" {
		return err
	}
	source, err := locator.Inspect(ctx, location.Path)
	if err != nil || source.Kind != mount.Directory && source.Kind != mount.File {
		return err
	}
	shown, err := locator.Inspect(ctx, shownAt)
	if err != nil || !shown.Mounted || shown.FileID != source.FileID {
		return err
	}
	return m.save(recordOf(path, location))
}

func recordOf(path string, at mount.Location) record {
	return record{Version: formatVersion, Path: path, MountPoint: at.MountPoint, FSType: at.FSType, ID: at.ID}
}

func (m Memory) file(path string) string {
	sum := sha256.Sum256([]byte(path))
	return filepath.Join(m.Host.Dir, recordsDir, fmt.Sprintf("%x.json", sum[:16]))
}

func load(file string) (record, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return record{}, volume.Postpone(err)
	}
	var r record
	err = json.Unmarshal(data, &r)
	switch {
	case r.Version > formatVersion:
		return record{}, volume.Refuse(fmt.Errorf("%q has format version %d, and this volkit reads up to %d: use a newer one", file, r.Version, formatVersion))
	case err != nil || r.Version < 1 || r.MountPoint == "":
		return record{}, volume.Postpone(fmt.Errorf("the record of which filesystem the path is on is damaged: see that its disk is mounted, and remove the file %q", file))
	}
	return r, nil
}

// writing has the files that are being written.
var writing sync.Map

func (m Memory) save(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	file := m.file(r.Path)
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if _, busy := writing.LoadOrStore(file, true); busy {
		return nil // another holder's step is recording the same
	}
	defer writing.Delete(file)
	if err := atomicfile.Write(file, append(data, '\n')); err != nil {
		return err
	}
	// The directories may be new too.
	plugins := filepath.Dir(m.Host.Dir)
	return errors.Join(atomicfile.SyncDir(m.Host.Dir), atomicfile.SyncDir(plugins), atomicfile.SyncDir(filepath.Dir(plugins)))
}
