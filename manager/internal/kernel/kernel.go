// Package kernel is how the manager looks at the paths under its root, and clears them.
//
// Records say what was meant and plugins say what they believe; [Root.Compare] asks the kernel, which has the last word.
// Every look has a deadline, because a mount can hang. Paths are those of the records, relative to the root.
package kernel

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// What Compare finds, besides the errors of a mount that is dead or hung.
var (
	// ErrGone means that a step has to be taken, for the first time or again.
	ErrGone = errors.New("the mount is gone")
	// ErrReplaced means that the path shows something other than what the step left there.
	ErrReplaced = errors.New("the path shows something else")
)

// Root is a manager's directory, as one Mounter sees it.
type Root struct {
	// Context ends every look.
	Context context.Context
	Dir     string
	Mounter mount.Mounter
	// Timeout is how long a mount may take to answer before it counts as hung.
	Timeout time.Duration
}

// Resolved is what a path shows once symlinks are followed, as a plugin may publish a target as one.
type Resolved struct {
	mount.Info
	// Path is absolute, and Linked says that it is not the one that was asked about.
	Path   string
	Linked bool
}

// ShowsVolume reports whether a target that is not followed shows a volume, as opposed to being a bare mount point.
func ShowsVolume(info mount.Info) bool {
	return info.Mounted || info.Kind == mount.Symlink || info.Kind == mount.BlockDevice
}

// ShowsVolume is the function of that name for a target that was followed.
func (r Resolved) ShowsVolume() bool { return r.Linked || ShowsVolume(r.Info) }

// Done returns the record of a step that has left info at its path.
func Done(info mount.Info, boot string) record.Step {
	return record.Step{State: record.Done, Boot: boot, Mounted: info.Mounted, MountID: info.MountID, FileID: info.FileID}
}

// Abs turns a recorded path into one for plugins and users.
func (r Root) Abs(path string) string { return filepath.Join(r.Dir, filepath.FromSlash(path)) }

// Rel undoes Abs.
func (r Root) Rel(abs string) string {
	path, _ := filepath.Rel(r.Dir, abs) // both are absolute
	return filepath.ToSlash(path)
}

func (r Root) deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.Context, r.Timeout)
}

// Inspect says what is at path. It follows no symlink, and does not ask the filesystem mounted there.
func (r Root) Inspect(path string) (mount.Info, error) {
	ctx, cancel := r.deadline()
	defer cancel()
	return r.Mounter.Inspect(ctx, r.Abs(path))
}

// Resolve is Inspect through symlinks.
func (r Root) Resolve(path string) (Resolved, error) {
	ctx, cancel := r.deadline()
	defer cancel()
	abs := r.Abs(path)
	end, info, err := mount.Follow(ctx, r.Mounter, abs)
	return Resolved{Info: info, Path: end, Linked: end != abs}, err
}

// Probe asks the filesystem at an absolute path whether it works. It gives mount.ErrDead or mount.ErrHung.
func (r Root) Probe(abs string) error {
	ctx, cancel := r.deadline()
	defer cancel()
	err := r.Mounter.Probe(ctx, abs)
	if errors.Is(err, mount.ErrDead) {
		return volume.Postpone(err)
	}
	return err
}

// Compare returns nil if path still shows, and answers with, what step left there in this boot.
func (r Root) Compare(path string, step record.Step, boot string) (Resolved, error) {
	if !step.Holds(boot) {
		return Resolved{}, ErrGone
	}
	if !step.Mounted && step.FileID == 0 {
		return Resolved{}, nil // the step leaves nothing to see
	}
	found, err := r.Resolve(path)
	if err != nil {
		return found, verdict.NoEffect(err)
	}
	if found.Kind == mount.Missing || step.Mounted && !found.Mounted {
		return found, ErrGone
	}
	// Either id will do. Mount ids differ in a new mount namespace, and some filesystems renumber their root.
	sameFile := found.FileID == step.FileID
	sameMount := step.Mounted && found.IsOn(step.MountID)
	if !sameFile && !sameMount {
		return found, ErrReplaced
	}
	return found, r.Probe(found.Path)
}

// Mkdir makes a directory of ours without a look inside, where there may be a hung mount.
func (r Root) Mkdir(path string) error {
	err := os.Mkdir(r.Abs(path), 0o750)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(r.Abs(path), 0o750)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return volume.Postpone(err)
}

// List returns the recorded paths in a directory. One that does not exist is empty.
func (r Root) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(r.Abs(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var paths []string
	for _, entry := range entries {
		paths = append(paths, dir+"/"+entry.Name())
	}
	return paths, err
}

// Remove deletes a mount point. It fails on one that is mounted or holds data.
func (r Root) Remove(path string) error {
	ctx, cancel := r.deadline()
	defer cancel()
	return r.Mounter.Remove(ctx, r.Abs(path))
}

// ForceUnmount removes every layer at path, lazily where it must. It reports whether a layer may still be in use.
func (r Root) ForceUnmount(path string) (busy bool, err error) {
	for {
		err = r.unmountAll(path)
		if err == nil {
			return busy, nil
		}
		busy = true
		if !errors.Is(err, mount.ErrBusy) {
			return busy, err
		}
		if err := r.unmountLazily(path); err != nil {
			return busy, err
		}
	}
}

// DetachDead lazily unmounts each layer at path whose server has died, and reports whether there was one.
// It leaves a disk's filesystem: for as long as that is in use, mounting its device again gives the same dead one.
func (r Root) DetachDead(path string) (detached bool) {
	for path != "" && r.hasDeadServer(path) && r.unmountLazily(path) == nil {
		detached = true
	}
	return detached
}

var diskFilesystems = []string{"ext2", "ext3", "ext4", "xfs", "btrfs"}

func (r Root) hasDeadServer(path string) bool {
	abs := r.Abs(path)
	if !errors.Is(r.Probe(abs), mount.ErrDead) {
		return false
	}
	ctx, cancel := r.deadline()
	defer cancel()
	layers, _ := r.Mounter.List(ctx, abs) // what cannot be seen is left alone
	layers = slices.DeleteFunc(layers, func(e mount.Entry) bool { return e.Path != abs })
	return len(layers) > 0 && !slices.ContainsFunc(layers, func(e mount.Entry) bool { return slices.Contains(diskFilesystems, e.FSType) })
}

func (r Root) unmountAll(path string) error {
	ctx, cancel := r.deadline()
	defer cancel()
	return mount.UnmountAll(ctx, r.Mounter, r.Abs(path))
}

func (r Root) unmountLazily(path string) error {
	ctx, cancel := r.deadline()
	defer cancel()
	return r.Mounter.Unmount(ctx, mount.UnmountRequest{Target: r.Abs(path), Lazy: true})
}
