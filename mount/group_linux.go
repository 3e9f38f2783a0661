package mount

import (
	"context"
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

func (k *kernel) SetGroup(ctx context.Context, req GroupRequest) error {
	const op = "set group"
	return k.change(ctx, op, req.Path, func(path string) error {
		if req.GID < 0 || req.GID >= math.MaxUint32 {
			return invalid(fmt.Sprintf("the group %d is not between 0 and %d", req.GID, int64(math.MaxUint32-1)))
		}
		group := groupID(req.GID)
		root, err := pin(unix.AT_FDCWD, path)
		if err != nil {
			return err
		}
		defer closeFD(root)
		var stat unix.Stat_t
		switch err := fstat(root, &stat); {
		case err != nil:
			return err
		case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
			return invalid("the path is a symlink: name what it points to")
		case group.has(&stat):
			return nil
		case isDir(&stat):
			if err := k.eachBeneath(ctx, op, path, root, group.give); err != nil {
				return err
			}
		}
		if err := fstat(root, &stat); err != nil { // the walk may have taken long
			return err
		}
		return group.give(root, &stat)
	})
}

type groupID uint32

// sharedMode is a file's mode once a group can use it.
func sharedMode(stat *unix.Stat_t) uint32 {
	if isDir(stat) {
		return stat.Mode | 0o770 | unix.S_ISGID
	}
	return stat.Mode | 0o660
}

// has says that a file needs no change.
func (g groupID) has(stat *unix.Stat_t) bool {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK, unix.S_IFBLK, unix.S_IFCHR: // these lead out of the tree
		return true
	}
	return stat.Gid == uint32(g) && stat.Mode == sharedMode(stat)
}

// give changes the file that fd holds, whatever has its name by now.
func (g groupID) give(fd int, stat *unix.Stat_t) error {
	if g.has(stat) {
		return nil
	}
	if stat.Gid != uint32(g) {
		if err := again(func() error { return unix.Fchownat(fd, "", -1, int(g), unix.AT_EMPTY_PATH) }); err != nil {
			return err
		}
	}
	// A change of group can drop the setuid and setgid bits.
	if mode := sharedMode(stat); mode != stat.Mode || mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return chmodPinned(fd, mode)
	}
	return nil
}

// chmodPinned goes through /proc, as fchmod refuses a descriptor from pin.
func chmodPinned(fd int, mode uint32) error {
	err := again(func() error { return unix.Chmod(fdPath(fd), mode&0o7777) })
	if isMissing(err) && unix.Access(fdPath(fd), unix.F_OK) != nil {
		return procError(err)
	}
	return err
}
