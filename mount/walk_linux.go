package mount

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

var errReplaced = errors.New("a directory was moved or replaced meanwhile")

// walker visits a tree within one mount. It goes down by name from a descriptor, one component
// at a time, and never up by "..", so that no rename or symlink can lead it elsewhere.
type walker struct {
	kernel  *kernel
	mountID uint64
	levels  []level // the directory where it started, then the way down
}

type level struct {
	name    string
	fd      int      // or -1, closed to save descriptors
	pending []string // entries yet to visit
}

// pin holds on to an entry, unless it is a mount.
func (w *walker) pin(dir int, name string) (int, unix.Statx_t, error) {
	var stat unix.Statx_t
	fd, err := pin(dir, name)
	if err != nil {
		return -1, stat, err
	}
	id, err := w.kernel.statFD(fd, &stat)
	if err == nil && id != w.mountID {
		err = ErrMounted
	}
	if err != nil {
		closeFD(fd)
		return -1, stat, err
	}
	return fd, stat, nil
}

// walk calls visit for each pending entry, which may enter it, and then leave, if that is not
// nil, for each directory that it has finished. Without leave, directories may vanish meanwhile.
func (w *walker) walk(ctx context.Context, op string, visit, leave func(dir int, name string) error) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		var name string
		var err error
		switch top := &w.levels[len(w.levels)-1]; {
		case len(top.pending) > 0:
			name, top.pending = top.pending[0], top.pending[1:]
			err = visit(top.fd, name)
		case len(w.levels) == 1:
			return nil
		default:
			name = top.name
			w.pop()
			err = w.reopen()
			for leave == nil && errors.Is(err, errReplaced) {
				w.pop()
				err = w.reopen()
			}
			if leave != nil && err == nil {
				err = leave(w.levels[len(w.levels)-1].fd, name)
			}
		}
		if err != nil {
			var path strings.Builder
			for _, l := range w.levels {
				path.WriteString(l.name + "/")
			}
			return &fs.PathError{Op: op, Path: path.String() + name, Err: err}
		}
	}
}

// enter goes down into a directory, and takes over its descriptor.
func (w *walker) enter(name string, fd int) error {
	names, err := readNames(fd)
	if err != nil && !isMissing(err) {
		closeFD(fd)
		return err
	}
	w.levels = append(w.levels, level{name: name, pending: names})
	w.keep(len(w.levels)-1, fd)
	return nil
}

// eachBeneath calls fn for all that is beneath the directory root, at path, parents first.
// It passes over other mounts, and what vanishes. fn gets a descriptor as from pin.
func (k *kernel) eachBeneath(ctx context.Context, op, path string, root int, fn func(fd int, stat *unix.Stat_t) error) error {
	fd, err := unix.FcntlInt(uintptr(root), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	w := &walker{kernel: k, levels: []level{{name: strings.TrimSuffix(path, "/"), fd: fd}}}
	defer w.close()
	if w.mountID, err = k.statFD(fd, new(unix.Statx_t)); err != nil {
		return err
	}
	if w.levels[0].pending, err = readNames(fd); err != nil {
		return err
	}
	var stat unix.Stat_t
	return w.walk(ctx, op, func(dir int, name string) error {
		fd, _, err := w.pin(dir, name)
		if err == nil {
			if err = fstat(fd, &stat); err == nil {
				err = fn(fd, &stat)
			}
			if err == nil && isDir(&stat) {
				return w.enter(name, fd)
			}
			closeFD(fd)
		}
		if isMissing(err) || errors.Is(err, ErrMounted) {
			return nil
		}
		return err
	}, nil)
}

// fstat asks the filesystem, where statFD takes what is cached.
func fstat(fd int, stat *unix.Stat_t) error {
	return again(func() error { return unix.Fstat(fd, stat) })
}

func isDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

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
func (w *walker) keep(depth, fd int) {
	w.levels[depth].fd = fd
	if old := depth - 4*(depth&-depth); old > 0 && w.levels[old].fd >= 0 {
		closeFD(w.levels[old].fd)
		w.levels[old].fd = -1
	}
}

// reopen opens the deepest level again, from the nearest one above it that is open.
func (w *walker) reopen() error {
	depth := len(w.levels) - 1
	for w.levels[depth].fd < 0 {
		depth--
	}
	for ; depth < len(w.levels)-1; depth++ {
		fd, _, err := w.pin(w.levels[depth].fd, w.levels[depth+1].name)
		if isMissing(err) {
			return errReplaced
		} else if err != nil {
			return err
		}
		w.keep(depth+1, fd)
	}
	return nil
}

func (w *walker) pop() {
	last := len(w.levels) - 1
	if fd := w.levels[last].fd; fd >= 0 {
		closeFD(fd)
	}
	w.levels = w.levels[:last]
}

func (w *walker) close() {
	for len(w.levels) > 0 {
		w.pop()
	}
}
