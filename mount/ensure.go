package mount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Bounds that turn a loop into an error. The first is the kernel's own.
const (
	maxLinks  = 40
	maxLayers = 1 << 16
)

// Follow is Inspect that follows symlinks. It also returns the path that they lead to.
func Follow(ctx context.Context, m Mounter, path string) (string, Info, error) {
	for range maxLinks + 1 {
		info, err := m.Inspect(ctx, path)
		if err != nil || info.Kind != Symlink {
			return path, info, err
		}
		if filepath.IsAbs(info.Link) {
			path = info.Link
			continue
		}
		// Not filepath.Join: only the kernel knows what ".." means after a symlink.
		dir, _ := filepath.Split(path)
		path = dir + info.Link
	}
	return path, Info{}, &fs.PathError{Op: "follow", Path: path, Err: syscall.ELOOP}
}

// EnsureBind makes req.Target show req.Source, creating the mount point (but not its
// parent) if need be. Repeating it adds no layer. If the target shows something
// else, or lacks req's Flags or an ID map, it gives ErrMounted. With a SubPath, any file shown at
// the target counts as the one asked for: the volume's users may have renamed or replaced what was bound.
func EnsureBind(ctx context.Context, m Mounter, req BindRequest) error {
	_, source, err := Follow(ctx, m, req.Source)
	if err != nil {
		return err
	}
	if source.Kind == Missing {
		return &fs.PathError{Op: "bind", Path: req.Source, Err: fs.ErrNotExist}
	}
	target, err := m.Inspect(ctx, req.Target)
	switch {
	case err != nil:
		return err
	case target.Mounted && req.SubPath == "" && target.FileID != source.FileID:
		return &fs.PathError{Op: "bind", Path: req.Target, Err: ErrMounted}
	case target.Mounted && !req.ShownBy(target):
		return &fs.PathError{Op: "bind", Path: req.Target, Err: fmt.Errorf("%w: it lacks the flags or the ID map asked for", ErrMounted)}
	case target.Mounted && req.ReadOnly && !target.ReadOnly:
		return m.SetReadOnly(ctx, req.Target)
	case target.Mounted:
		return nil
	case req.SubPath != "" && (target.Kind == Directory || target.Kind == File):
		// A mount point left by an earlier bind may be of the wrong kind by now.
		if err := m.Remove(ctx, req.Target); err != nil && !errors.Is(err, ErrNotEmpty) {
			return err
		}
	case req.SubPath == "" && target.Kind == Missing:
		if err := makeMountPoint(req.Target, source.Kind); err != nil {
			return err
		}
	}
	return m.Bind(ctx, req)
}

// EnsureMount mounts a filesystem unless req.Target is a mount point already,
// creating the directory (but not its parent) if need be.
func EnsureMount(ctx context.Context, m Mounter, req MountRequest) error {
	target, err := m.Inspect(ctx, req.Target)
	if err != nil || target.Mounted {
		return err
	}
	if target.Kind == Missing {
		if err := makeMountPoint(req.Target, Directory); err != nil {
			return err
		}
	}
	return m.Mount(ctx, req)
}

// UnmountAll removes every layer at path and leaves the mount point.
func UnmountAll(ctx context.Context, m Mounter, path string) error {
	for range maxLayers {
		info, err := m.Inspect(ctx, path)
		if err != nil || !info.Mounted {
			return err
		}
		if err := m.Unmount(ctx, UnmountRequest{Target: path}); err != nil {
			return err
		}
	}
	return &fs.PathError{Op: "unmount", Path: path, Err: fmt.Errorf("%w: it keeps coming back", ErrMounted)}
}

// Clear undoes EnsureBind or EnsureMount: it removes every layer at path, then the
// mount point. A mount point that holds data of its own is kept, and is no error.
func Clear(ctx context.Context, m Mounter, path string) error {
	if err := UnmountAll(ctx, m, path); err != nil {
		return err
	}
	if err := m.Remove(ctx, path); !errors.Is(err, ErrNotEmpty) {
		return err
	}
	return nil
}

func makeMountPoint(path string, kind Kind) error {
	if kind == Directory {
		return os.Mkdir(path, 0o750)
	}
	f, err := os.OpenFile(filepath.Clean(path), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}
