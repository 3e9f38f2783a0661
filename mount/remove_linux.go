package mount

import (
	"context"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func (k *kernel) Remove(ctx context.Context, path string) error {
	return k.remove(ctx, path, func(w *walker, name string) error {
		parent := w.levels[0].fd
		fd, stat, err := w.pin(parent, name)
		if err != nil {
			return err
		}
		defer closeFD(fd)
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			return unlink(parent, name, unix.AT_REMOVEDIR)
		case unix.S_IFSOCK, unix.S_IFIFO:
			return ErrNotEmpty
		case unix.S_IFREG:
			var fresh unix.Stat_t // a cached size is no proof
			if err := fstat(fd, &fresh); err != nil {
				return err
			}
			if fresh.Size > 0 {
				return ErrNotEmpty
			}
		}
		return unlink(parent, name, 0)
	})
}

func (k *kernel) RemoveAll(ctx context.Context, path string) error {
	return k.remove(ctx, path, func(w *walker, name string) error {
		w.levels[0].pending = []string{name}
		return w.walk(ctx, "remove", w.removeOrEnter, func(dir int, name string) error { return unlink(dir, name, unix.AT_REMOVEDIR) })
	})
}

// remove calls fn with a walker that stands in the directory which holds path.
func (k *kernel) remove(ctx context.Context, path string, fn func(w *walker, name string) error) error {
	return k.change(ctx, "remove", path, func(path string) error {
		if err := clearScratch(path); err != nil {
			return err
		}
		dir, name := filepath.Split(path)
		if name == "" || name == ".." {
			return invalid(`the path must end in a name, not in "/" or ".."`)
		}
		fd, err := openAt(unix.AT_FDCWD, dir, unix.O_PATH|unix.O_DIRECTORY)
		if err == nil {
			w := &walker{kernel: k, levels: []level{{name: strings.TrimSuffix(dir, "/"), fd: fd}}}
			defer w.close()
			var stat unix.Statx_t
			if w.mountID, err = k.statFD(fd, &stat); err == nil {
				err = fn(w, name)
			}
		}
		if isMissing(err) {
			return nil
		}
		return err
	})
}

func unlink(dir int, name string, flags int) error {
	err := again(func() error { return unix.Unlinkat(dir, name, flags) })
	switch {
	case isAny(err, unix.ENOENT):
		return nil
	case isAny(err, unix.EBUSY):
		return ErrMounted
	case isAny(err, unix.ENOTEMPTY, unix.EEXIST):
		return ErrNotEmpty
	case isAny(err, unix.ENOTDIR):
		return errReplaced
	}
	return err
}

// removeOrEnter deletes a file, or goes down into a directory.
func (w *walker) removeOrEnter(dir int, name string) error {
	// The kernel refuses to unlink a file bind, so the common case is one call.
	unlinkErr := unlink(dir, name, 0)
	if unlinkErr == nil {
		return nil
	}
	fd, stat, err := w.pin(dir, name)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		closeFD(fd)
		return unlinkErr
	}
	if stat.Mode&0o700 != 0o700 {
		// If this fails and matters, the next step says so.
		_ = unix.Chmod(fdPath(fd), uint32(stat.Mode&0o7777|0o700))
	}
	return w.enter(name, fd)
}
