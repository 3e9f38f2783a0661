package mounttest

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/internal/check"
)

// subPath finds sub beneath root, and makes the directories that are missing.
func (f *Fake) subPath(root place, sub string) (place, error) {
	escapes := invalid(`it leads out of the volume: give a relative path without "..", whose symlinks are relative and stay inside`)
	rooted := func(path string) bool {
		return path != "" && (os.IsPathSeparator(path[0]) || filepath.VolumeName(path) != "")
	}
	trail, names, links := []place{root}, split(sub), 0
	if err := check.Text("it", sub); err != nil {
		return place{}, err
	} else if rooted(sub) || slices.Contains(names, "..") {
		return place{}, escapes
	}
	for len(names) > 0 {
		at, name := trail[len(trail)-1], names[0]
		names = names[1:]
		switch {
		case at.kind != mount.Directory:
			return place{}, syscall.ENOTDIR
		case name == "" || name == ".":
			continue
		case name == ".." && len(trail) == 1:
			return place{}, escapes
		case name == "..":
			trail = trail[:len(trail)-1]
			continue
		}
		next, err := f.walk(join(at.path, name), false)
		if err == nil && next.kind == mount.Missing {
			next.file, err = f.mkdirLike(next, root)
		}
		if err != nil {
			return place{}, err
		}
		if next.kind != mount.Symlink {
			trail = append(trail, next)
			continue
		}
		link, err := os.Readlink(next.data)
		switch links++; {
		case err != nil:
			return place{}, err
		case links > 40:
			return place{}, syscall.ELOOP
		case rooted(link):
			return place{}, escapes
		}
		names = append(split(link), names...)
	}
	return trail[len(trail)-1], nil
}

// mkdirLike makes a directory at p with model's mode.
func (f *Fake) mkdirLike(p, model place) (file, error) {
	if p.on.readOnly {
		return file{}, syscall.EROFS
	}
	info, err := os.Stat(model.data)
	if err == nil {
		err = os.Mkdir(p.data, 0o700)
	}
	if err == nil {
		err = os.Chmod(p.data, info.Mode())
	}
	if err != nil {
		return file{}, err
	}
	return f.stat(p.data)
}

// ensurePoint makes a mount point for a file of that kind, unless something is at path.
func (f *Fake) ensurePoint(path string, kind mount.Kind) error {
	switch p, err := f.walk(path, false); {
	case err != nil || p.kind != mount.Missing:
		return err
	case p.on.readOnly:
		return syscall.EROFS
	case kind == mount.Directory:
		return os.Mkdir(p.data, 0o750)
	default:
		return os.WriteFile(p.data, nil, 0o600)
	}
}
