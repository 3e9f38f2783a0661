package mount

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

var errReplaced = errors.New("a directory was moved or replaced during the removal")

func (k *kernel) Remove(ctx context.Context, path string) error {
	return k.remove(ctx, path, func(r *remover, name string) error {
		parent := r.levels[0].fd
		fd, stat, err := r.pin(parent, name)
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
			if err := again(func() error { return unix.Fstat(fd, &fresh) }); err != nil {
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
	return k.remove(ctx, path, func(r *remover, name string) error { return r.removeAll(ctx, name) })
}

// remove calls fn with a remover that stands in the directory which holds path.
func (k *kernel) remove(ctx context.Context, path string, fn func(r *remover, name string) error) error {
	return k.change(ctx, "remove", path, func(path string) error {
		dir, name := filepath.Split(path)
		if name == "" || name == ".." {
			return invalid(`the path must end in a name, not in "/" or ".."`)
		}
		fd, err := openAt(unix.AT_FDCWD, dir, unix.O_PATH|unix.O_DIRECTORY)
		if err == nil {
			r := &remover{kernel: k, levels: []level{{name: strings.TrimSuffix(dir, "/"), fd: fd}}}
			defer r.close()
			var stat unix.Statx_t
			if r.mountID, err = k.statFD(fd, &stat); err == nil {
				err = fn(r, name)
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

// remover deletes within one mount. It goes down by name from a descriptor, one component
// at a time, and never up by "..", so that no rename or symlink can lead it elsewhere.
type remover struct {
	kernel  *kernel
	mountID uint64
	levels  []level // the directory that holds the tree, then the way down
}

type level struct {
	name    string
	fd      int      // or -1, closed to save descriptors
	pending []string // entries yet to delete
}

// pin holds on to an entry, unless it is a mount.
func (r *remover) pin(dir int, name string) (int, unix.Statx_t, error) {
	var stat unix.Statx_t
	fd, err := pin(dir, name)
	if err != nil {
		return -1, stat, err
	}
	id, err := r.kernel.statFD(fd, &stat)
	if err == nil && id != r.mountID {
		err = ErrMounted
	}
	if err != nil {
		closeFD(fd)
		return -1, stat, err
	}
	return fd, stat, nil
}

func (r *remover) removeAll(ctx context.Context, name string) error {
	r.levels[0].pending = []string{name}
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		var err error
		switch top := &r.levels[len(r.levels)-1]; {
		case len(top.pending) > 0:
			name, top.pending = top.pending[0], top.pending[1:]
			err = r.removeOrEnter(name)
		case len(r.levels) == 1:
			return nil
		default:
			name = top.name
			r.pop()
			if err = r.reopen(); err == nil {
				err = unlink(r.levels[len(r.levels)-1].fd, name, unix.AT_REMOVEDIR)
			}
		}
		if err != nil {
			var path strings.Builder
			for _, l := range r.levels {
				path.WriteString(l.name + "/")
			}
			return &fs.PathError{Op: "remove", Path: path.String() + name, Err: err}
		}
	}
}

// removeOrEnter deletes a file, or goes down into a directory.
func (r *remover) removeOrEnter(name string) error {
	dir := r.levels[len(r.levels)-1].fd
	// The kernel refuses to unlink a file bind, so the common case is one call.
	unlinkErr := unlink(dir, name, 0)
	if unlinkErr == nil {
		return nil
	}
	fd, stat, err := r.pin(dir, name)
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
	names, err := readNames(fd)
	if err != nil && !isMissing(err) {
		closeFD(fd)
		return err
	}
	r.levels = append(r.levels, level{name: name, pending: names})
	r.keep(len(r.levels)-1, fd)
	return nil
}

func readNames(dir int) ([]string, error) {
	fd, err := openAt(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), ".")
	defer f.Close() //nolint:errcheck // only read
	return f.Readdirnames(-1)
}

// keep stores the descriptor of a level, and closes one above it. The open levels thin out
// with distance, so a depth of n holds O(log n) descriptors and costs O(n log n) opens.
func (r *remover) keep(depth, fd int) {
	r.levels[depth].fd = fd
	if old := depth - 4*(depth&-depth); old > 0 && r.levels[old].fd >= 0 {
		closeFD(r.levels[old].fd)
		r.levels[old].fd = -1
	}
}

// reopen opens the deepest level again, from the nearest one above it that is open.
func (r *remover) reopen() error {
	depth := len(r.levels) - 1
	for r.levels[depth].fd < 0 {
		depth--
	}
	for ; depth < len(r.levels)-1; depth++ {
		fd, _, err := r.pin(r.levels[depth].fd, r.levels[depth+1].name)
		if isMissing(err) {
			return errReplaced
		} else if err != nil {
			return err
		}
		r.keep(depth+1, fd)
	}
	return nil
}

func (r *remover) pop() {
	last := len(r.levels) - 1
	if fd := r.levels[last].fd; fd >= 0 {
		closeFD(fd)
	}
	r.levels = r.levels[:last]
}

func (r *remover) close() {
	for len(r.levels) > 0 {
		r.pop()
	}
}
