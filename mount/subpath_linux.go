package mount

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount/internal/check"
)

var errEscapes = invalid("it leads out of the volume: a symlink on the way must be relative, and stay inside")

// openSubPath returns a descriptor as from pin for what is at sub beneath root.
func (k *kernel) openSubPath(root int, sub string) (int, error) {
	if err := check.Text("it", sub); err != nil {
		return -1, err
	} else if strings.HasPrefix(sub, "/") || slices.Contains(strings.Split(sub, "/"), "..") {
		return -1, invalid(`it leads out of the volume: give a relative path without ".."`)
	}
	if k.has(featureOpenat2) {
		fd, err := unix.Openat2(root, sub, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS,
		})
		if isAny(err, unix.EXDEV) {
			return -1, errEscapes
		}
		if !isDenied(err) && !isAny(err, unix.ENOENT, unix.EAGAIN, unix.EINTR) {
			return fd, err
		}
	}
	return stepBeneath(root, sub)
}

// stepBeneath resolves sub one name at a time, and makes the directories that are missing. The
// kernel follows no symlink for it, and ".." only goes back to a descriptor from the way down.
func stepBeneath(root int, sub string) (int, error) {
	var top, stat unix.Stat_t
	if err := fstat(root, &top); err != nil {
		return -1, err
	}
	trail, inDir, links := []int{root}, isDir(&top), 0
	defer func() {
		for _, fd := range trail[1:] {
			closeFD(fd)
		}
	}()
	for names := strings.Split(sub, "/"); len(names) > 0; {
		at, name := trail[len(trail)-1], names[0]
		names = names[1:]
		switch {
		case !inDir:
			return -1, unix.ENOTDIR
		case name == "" || name == ".":
			continue
		case name == ".." && len(trail) == 1:
			return -1, errEscapes
		case name == "..":
			closeFD(at)
			trail = trail[:len(trail)-1]
			continue
		}
		fd, err := pinOrMake(at, name, top.Mode, &stat)
		if err != nil {
			return -1, err
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
			trail, inDir = append(trail, fd), isDir(&stat)
			continue
		}
		buf := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", buf)
		closeFD(fd)
		switch links++; {
		case err != nil:
			return -1, err
		case links > maxLinks:
			return -1, unix.ELOOP
		case buf[0] == '/':
			return -1, errEscapes
		}
		names = append(strings.Split(string(buf[:n]), "/"), names...)
	}
	return unix.FcntlInt(uintptr(trail[len(trail)-1]), unix.F_DUPFD_CLOEXEC, 0)
}

// pinOrMake holds on to an entry and fills stat. If there is none, it first makes a directory.
func pinOrMake(dir int, name string, mode uint32, stat *unix.Stat_t) (int, error) {
	fd, err := pin(dir, name)
	made := false
	if isAny(err, unix.ENOENT) {
		err = again(func() error { return unix.Mkdirat(dir, name, mode&0o7777) })
		if made = err == nil; made || isAny(err, unix.EEXIST) {
			fd, err = pin(dir, name)
		}
	}
	if err != nil {
		return -1, err
	}
	if err = fstat(fd, stat); err == nil && made && isDir(stat) && stat.Mode != mode {
		err = chmodPinned(fd, mode) // mkdir heeds the umask
	}
	if err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}
