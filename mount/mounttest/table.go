package mounttest

import (
	"cmp"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/internal/check"
)

// filesystem is what a mount and all its binds share.
type filesystem struct {
	fsType, source string
	volatile       string // a directory to delete with the last layer
	size           int64  // from a "size" option in plain bytes, or 0
	server         *Server
	layers         int
	holds          int           // through any layer, even one that was detached
	options        []string      // as it was mounted, less each mount's own flags
	unmodelled     error         // why the kernel would show other files, if it would
	disk           *disk         // its device, on a machine with disks
	thawed         chan struct{} // set while it is frozen
}

// file is a real file or directory.
type file struct {
	data string // its real path
	kind mount.Kind
	id   uint64
}

// layer is one mount. As in the kernel, a layer stacked on another is a child on that one's root.
type layer struct {
	id       uint64
	fs       *filesystem
	root     file
	path     string // where it shows
	parent   *layer
	point    string // the real path of its mount point, in parent
	readOnly bool
	flags    []string
	idMapped bool
	holds    int
	children map[string]*layer              // by point
	beneath  map[string]map[*layer]struct{} // the children at or beneath each real path
}

// place is where a path leads.
type place struct {
	file
	path string // without symlinks
	on   *layer
}

func (p place) mounted() bool { return p.on.parent != nil && p.data == p.on.root.data }

// below returns the layers beneath the real path dir in l, parents first.
func (l *layer) below(dir string) []*layer {
	var all []*layer
	for _, child := range slices.SortedFunc(maps.Keys(l.beneath[dir]), func(a, b *layer) int { return cmp.Compare(a.id, b.id) }) {
		all = append(all, child.tree()...)
	}
	return all
}

func (l *layer) tree() []*layer { return append([]*layer{l}, l.below(l.root.data)...) }

// writable reports whether a layer that shows beneath p can be written to.
func (p place) writable() bool {
	return !p.on.readOnly || slices.ContainsFunc(p.on.below(p.data), func(l *layer) bool {
		return !l.readOnly && l.children[l.root.data] == nil
	})
}

// attach adds l to the table, at the real path point in parent.
func (f *Fake) attach(l, parent *layer, point, path string) {
	f.serial++
	l.id, l.parent, l.point, l.path = f.serial, parent, point, path
	l.fs.layers++
	if parent.children == nil {
		parent.children, parent.beneath = map[string]*layer{}, map[string]map[*layer]struct{}{}
	}
	parent.children[point] = l
	for dir := range ancestors(point) {
		if parent.beneath[dir] == nil {
			parent.beneath[dir] = map[*layer]struct{}{}
		}
		parent.beneath[dir][l] = struct{}{}
	}
}

// detach takes l, and the layers beneath it, out of the table.
func (l *layer) detach() (err error) {
	delete(l.parent.children, l.point)
	for dir := range ancestors(l.point) {
		if delete(l.parent.beneath[dir], l); len(l.parent.beneath[dir]) == 0 {
			delete(l.parent.beneath, dir)
		}
	}
	for _, gone := range l.tree() {
		if gone.fs.layers--; gone.fs.layers == 0 && gone.fs.volatile != "" {
			err = errors.Join(err, os.RemoveAll(gone.fs.volatile))
		}
	}
	return err
}

// ancestors yields path and each directory above it.
func ancestors(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(path) {
			parent := filepath.Dir(path)
			if parent == path {
				return
			}
			path = parent
		}
	}
}

// within reports whether the clean path is at or beneath the clean dir.
func within(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || os.IsPathSeparator(rest[0]) || os.IsPathSeparator(dir[len(dir)-1]))
}

func join(dir, name string) string {
	if os.IsPathSeparator(dir[len(dir)-1]) {
		return dir + name
	}
	return dir + string(filepath.Separator) + name
}

func split(path string) []string {
	return strings.Split(filepath.ToSlash(path[len(filepath.VolumeName(path)):]), "/")
}

// walk resolves an absolute path as the kernel does, through mounts and symlinks.
// A path that does not exist gives a place of kind Missing, where it would be.
func (f *Fake) walk(path string, follow bool) (place, error) {
	if !filepath.IsAbs(path) {
		return place{}, invalid("the path must be absolute")
	} else if err := check.Text("the path", path); err != nil {
		return place{}, err
	}
	top := func(path string) []place {
		root := filepath.VolumeName(path) + string(filepath.Separator)
		return append(make([]place, 0, 8), enter(place{file{root, mount.Directory, 1}, root, f.host}))
	}
	trail, names, links := top(path), split(path), 0
	for len(names) > 0 && (names[len(names)-1] == "" || names[len(names)-1] == ".") {
		names = names[:len(names)-1] // a final slash must not make a symlink be followed
	}
	for len(names) > 0 {
		at, name := trail[len(trail)-1], names[0]
		names = names[1:]
		switch {
		case name == "" || name == ".":
			continue
		case at.kind != mount.Directory:
			rest := filepath.Join(append([]string{name}, names...)...)
			return place{file{data: join(at.data, rest)}, join(at.path, rest), at.on}, nil
		case name == "..":
			trail = trail[:max(1, len(trail)-1)]
			continue
		}
		if err := at.on.ask(); err != nil {
			return place{}, err
		}
		next := place{file{data: join(at.data, name)}, join(at.path, name), at.on}
		var err error
		switch {
		case at.on.children[next.data] != nil:
			next = enter(next)
		case len(names) > 1 && within(next.data, f.dir):
			next.kind = mount.Directory // saves the system calls that every path would repeat
		default:
			if next.file, err = f.stat(next.data); err != nil {
				return place{}, err
			}
		}
		if next.kind != mount.Symlink || len(names) == 0 && !follow {
			trail = append(trail, next)
			continue
		}
		if links++; links > 40 {
			return place{}, syscall.ELOOP
		}
		link, err := os.Readlink(next.data)
		if err != nil {
			return place{}, err
		}
		if names = append(split(link), names...); filepath.IsAbs(link) {
			trail = top(link)
		}
	}
	return trail[len(trail)-1], nil
}

// enter goes from a mount point to the root of its top layer.
func enter(p place) place {
	for l := p.on.children[p.data]; l != nil; l = l.children[l.root.data] {
		p.on, p.file = l, l.root
	}
	return p
}

// find is walk, following symlinks, for a path that must exist.
func (f *Fake) find(path string) (place, error) {
	p, err := f.walk(path, true)
	if err == nil && p.kind == mount.Missing {
		err = &fs.PathError{Op: "find", Path: path, Err: syscall.ENOENT}
	}
	return p, err
}

func (f *Fake) stat(data string) (file, error) {
	info, err := os.Lstat(data)
	if errors.Is(err, fs.ErrNotExist) {
		return file{data: data}, nil
	} else if err != nil {
		return file{}, err
	}
	kind, ok := kinds[info.Mode().Type()]
	if _, device := f.devices[data]; device {
		kind = mount.BlockDevice
	} else if !ok {
		kind = mount.File
	}
	return file{data, kind, fileID(data, info)}, nil
}

var kinds = map[fs.FileMode]mount.Kind{
	fs.ModeDir:                        mount.Directory,
	fs.ModeSymlink:                    mount.Symlink,
	fs.ModeDevice:                     mount.BlockDevice,
	fs.ModeDevice | fs.ModeCharDevice: mount.CharDevice,
	fs.ModeSocket:                     mount.Socket,
	fs.ModeNamedPipe:                  mount.Pipe,
}
