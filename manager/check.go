package manager

import (
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

var (
	// errGone means that a step has to be taken, for the first time or again.
	errGone = errors.New("the mount is gone")
	// errStale means that the plugin believes in a mount that is not there, which only its inverse cures.
	errStale = fmt.Errorf("%w", ErrNotMounted)
)

// sight is what a path shows once symlinks are followed.
type sight struct {
	mount.Info
	path   string
	linked bool
}

// present reports whether a target shows a volume, as opposed to being a bare mount point.
func present(info mount.Info) bool {
	return info.Mounted || info.Kind == mount.Symlink || info.Kind == mount.BlockDevice
}

func (j *job) witness(info mount.Info) step {
	return step{State: stepDone, Boot: j.boot, Mounted: info.Mounted, MountID: info.MountID, FileID: info.FileID}
}

// kernel makes a change of our own. Its outcome is known unless it timed out.
func (j *job) kernel(f func(context.Context) error) error {
	err := j.guard(f)
	if unanswered(err) {
		return err
	}
	return harmless(err)
}

func (m *Manager) inspect(recorded string) (mount.Info, error) {
	return m.cfg.Mounter.Inspect(m.patience(), m.abs(recorded))
}

func (m *Manager) follow(recorded string) (s sight, err error) {
	path := m.abs(recorded)
	s.path, s.Info, err = mount.Follow(m.patience(), m.cfg.Mounter, path)
	s.linked = s.path != path
	return s, err
}

func (m *Manager) probe(path string) error {
	err := m.cfg.Mounter.Probe(m.patience(), path)
	if errors.Is(err, mount.ErrDead) {
		return volume.Postpone(err)
	}
	return err
}

// check compares a step's record with the kernel. It returns nil if the step is intact,
// errGone if it should be taken, and otherwise what is wrong or why there is no telling.
func (j *job) check(recorded string, s step) (sight, error) {
	if !s.settled(j.boot) {
		return sight{}, errGone
	}
	if !s.Mounted && s.FileID == 0 {
		return sight{}, nil // the step leaves nothing to see
	}
	seen, err := j.m.follow(recorded)
	// Either id will do. Mount ids differ in a new mount namespace, and some filesystems renumber their root.
	same := seen.FileID == s.FileID || s.Mounted && seen.MountID == s.MountID
	switch {
	case err != nil:
		return seen, harmless(err)
	case seen.Kind == mount.Missing, s.Mounted && !seen.Mounted:
		return seen, errGone
	case !same && j.showsBare(seen):
		return seen, errBare(seen)
	case !same && seen.Mounted && !seen.linked:
		return seen, refusef(ErrForeignMount, "%q no longer shows this volume; unmount what is there, or release the holder", seen.path)
	case !same:
		return seen, errGone
	}
	return seen, j.m.probe(seen.path)
}

// showsBare reports whether a target is the staging directory without its mount: the host's disk.
func (j *job) showsBare(seen sight) bool {
	v := j.v
	// A staging mount that was adopted has never been seen bare, until it goes.
	if v.Stage.Mounted && v.Bare == 0 && seen.FileID != v.Stage.FileID {
		if now, err := j.m.inspect(v.Staging); err == nil && !now.Mounted {
			j.update(nil, func() { v.Bare = now.FileID })
		}
	}
	return v.Stage.Mounted && seen.FileID == v.Bare
}

// suspect reports whether a target whose repair failed shows what neither it nor the staging path did.
// That may be the repair's work or a foreign mount, and a plugin says OK over either.
func (j *job) suspect(h *holder, seen sight) bool {
	s := h.Publish
	return s.State == stepDoubt && s.Boot == j.boot && s.Mounted && seen.Mounted && !seen.linked &&
		seen.FileID != s.FileID && seen.MountID != s.MountID && seen.FileID != j.v.Stage.FileID
}

func errBare(seen sight) error {
	return volume.Postpone(fmt.Errorf("%w: the plugin published the empty staging directory at %q", errStale, seen.path))
}

// verify judges a target that the plugin says it has published.
func (j *job) verify(h *holder) (sight, error) {
	seen, err := j.m.follow(h.Target)
	switch missing := seen.Kind == mount.Missing; {
	case err != nil:
		return seen, err
	case missing && j.use.Traits.Unmounted:
		return seen, nil
	case missing, !present(seen.Info) && !seen.linked && !j.use.Traits.Unmounted:
		return seen, volume.Postpone(fmt.Errorf("%w: the plugin says it published %q, and the kernel shows no mount there; "+
			"a driver in another mount namespace needs the root at the same path, on a mount with shared propagation", errStale, j.m.abs(h.Target)))
	case j.showsBare(seen):
		return seen, errBare(seen)
	case j.use.Spec.Block && seen.Kind != mount.BlockDevice:
		return seen, refusef(errors.ErrUnsupported, "a block device was asked for, and the plugin published a %v", seen.Kind)
	}
	return seen, j.m.probe(seen.path)
}
