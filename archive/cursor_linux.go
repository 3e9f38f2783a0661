package archive

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/verdict"
)

// cursor keeps open the directories from the top down to the one that is being filled. It takes
// one name at a time and follows no link, which is all that keeps an entry from landing outside.
type cursor struct{ levels []*level }

// level is an open directory.
type level struct {
	name string
	fd   int
	// times are put back when it is left, as making an entry changes them.
	times [2]unix.Timespec
	// passesOnACL says that it has a default ACL.
	passesOnACL bool
}

// splitName returns the directories of an entry's name, and then its own. The top directory has none.
func splitName(name string) ([]string, error) {
	parts := slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
	switch {
	case slices.Contains(parts, ".."):
		return nil, verdict.Invalidf(`a name with ".." could lead outside the volume`)
	case len(parts) > maxDepth+1:
		return nil, verdict.Invalidf("the limit for nested directories is %d", maxDepth)
	}
	return parts, nil
}

func openLevel(parent int, name string, flags int) (*level, error) {
	fd, err := unix.Openat(parent, name, flags|unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if verdict.IsAny(err, unix.ELOOP, unix.ENOTDIR) {
		return nil, verdict.Invalidf("%.200q is a link or a file, and no entry may lie beneath one", name)
	}
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		closeFD(fd)
		return nil, err
	}
	size, _ := unix.Fgetxattr(fd, defaultACL, nil)
	return &level{name: name, fd: fd, times: [2]unix.Timespec{stat.Atim, stat.Mtim}, passesOnACL: size > 0}, nil
}

func (c *cursor) here() *level { return c.levels[len(c.levels)-1] }

// moveTo goes to a directory, and makes those on the way that have had no entry.
func (c *cursor) moveTo(dirs []string) (*level, error) {
	common := 0
	for common < len(dirs) && common+1 < len(c.levels) && c.levels[common+1].name == dirs[common] {
		common++
	}
	if err := c.leaveTo(common + 1); err != nil {
		return nil, err
	}
	for _, name := range dirs[common:] {
		next, err := openLevel(c.here().fd, name, unix.O_NOFOLLOW)
		if errors.Is(err, unix.ENOENT) {
			if err := unix.Mkdirat(c.here().fd, name, 0o755); err != nil {
				return nil, err
			}
			next, err = openLevel(c.here().fd, name, unix.O_NOFOLLOW)
		}
		if err != nil {
			return nil, err
		}
		c.levels = append(c.levels, next)
	}
	return c.here(), nil
}

// leaveTo closes all levels but the first count, even if one fails.
func (c *cursor) leaveTo(count int) (err error) {
	for len(c.levels) > count {
		l := c.here()
		if timesErr := unix.UtimesNanoAt(l.fd, ".", l.times[:], 0); timesErr != nil && err == nil {
			err = fmt.Errorf("set the times of %q: %w", l.name, timesErr)
		}
		closeFD(l.fd)
		c.levels = c.levels[:len(c.levels)-1]
	}
	return err
}

// open returns a descriptor of a directory that exists, and stays where it is.
func (c *cursor) open(dirs []string) (int, error) {
	fd, err := unix.FcntlInt(uintptr(c.levels[0].fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	for _, name := range dirs {
		next, err := openLevel(fd, name, unix.O_NOFOLLOW)
		closeFD(fd)
		if err != nil {
			return -1, err
		}
		fd = next.fd
	}
	return fd, nil
}
