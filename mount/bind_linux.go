package mount

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

var errSymlink = invalid("the mount point is a symlink")

func (k *kernel) Bind(ctx context.Context, req BindRequest) error {
	if _, err := checkPath(req.Source); err != nil {
		return pathError("bind", req.Source, err)
	}
	if err := req.IDMap.Validate(); err != nil {
		return pathError("bind", req.Target, err)
	}
	return k.change(ctx, "bind", req.Target, func(target string) error {
		source, err := openAt(unix.AT_FDCWD, req.Source, unix.O_PATH)
		if err != nil {
			return pathError("bind", req.Source, err)
		}
		defer closeFD(source)
		if req.SubPath != "" {
			if source, err = k.openSubPath(source, req.SubPath); err != nil {
				return fmt.Errorf("sub-path %.256q: %w", req.SubPath, err)
			}
			defer closeFD(source)
			if err := k.ensurePoint(source, target); err != nil {
				return err
			}
		}
		point, err := pin(unix.AT_FDCWD, target)
		if err != nil {
			return err
		}
		defer closeFD(point)
		if err := k.checkEnds(source, point); err != nil {
			return err
		}
		err = unix.ENOSYS
		if k.has(featureMountSetattr) {
			err = bindTree(source, point, req)
		}
		if isDenied(err) {
			err = k.bindInSteps(source, point, target, req)
		}
		if isAny(err, unix.EINVAL) {
			return fmt.Errorf("%w (%w)", invalid("the source is on an unbindable mount, or an end is outside this mount namespace"), err)
		}
		return err
	})
}

// ensurePoint makes a mount point that can show source, unless something is at target.
func (k *kernel) ensurePoint(source int, target string) error {
	var s sight
	if _, err := k.statFD(source, &s.stat); err != nil {
		return err
	}
	if err := makeMountPoint(target, s.kind()); !isAny(err, unix.EEXIST) {
		return err
	}
	return nil
}

// checkEnds names the mistakes for which the kernel has only a bare EINVAL.
func (k *kernel) checkEnds(source, point int) error {
	var from, to sight
	if _, err := k.statFD(source, &from.stat); err != nil {
		return err
	}
	if _, err := k.statFD(point, &to.stat); err != nil {
		return err
	}
	switch {
	case to.kind() == Symlink:
		return errSymlink
	case (from.kind() == Directory) != (to.kind() == Directory):
		return fmt.Errorf("%w (%w)", invalid(fmt.Sprintf("cannot bind a %s on a %s", from.kind(), to.kind())), unix.ENOTDIR)
	}
	return nil
}

// bindTree prepares a copy of the source out of sight, and attaches it when it is complete.
func bindTree(source, point int, req BindRequest) error {
	tree, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer closeFD(tree)
	attr := unix.MountAttr{Propagation: unix.MS_PRIVATE, Attr_set: uint64(req.restrictions())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return err
	}
	if !req.IDMap.IsZero() {
		if err := mapIDs(tree, req.IDMap); err != nil {
			return err
		}
	}
	// After all that can be refused, and before the mount, which a repeat takes as proof of the rest.
	if err := giveIfEmpty(source, req.OwnerIfEmpty); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// bindInSteps binds with mount(2), and takes the bind back if it cannot finish it.
func (k *kernel) bindInSteps(source, point int, target string, req BindRequest) error {
	if !req.IDMap.IsZero() {
		return errNoIDMaps
	}
	if err := giveIfEmpty(source, req.OwnerIfEmpty); err != nil {
		return err
	}
	restrictions := req.restrictions()
	if restrictions == 0 {
		return bindPrivate(fdPath(source), fdPath(point), target)
	}
	shared, err := k.propagates(point)
	if err != nil {
		return err
	}
	if shared {
		return k.bindByScratch(source, point, target, restrictions)
	}
	if err := bindPrivate(fdPath(source), fdPath(point), target); err != nil {
		return err
	}
	if err := k.remount(target, restrictions); err != nil {
		return errors.Join(err, unix.Unmount(target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
	}
	return nil
}

// bindPrivate binds source on point, which is at the path target, and parts it from its peers.
func bindPrivate(source, point, target string) error {
	if err := unix.Mount(source, point, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if err := mountAt(target, unix.MS_PRIVATE|unix.MS_REC); err != nil {
		// While it is the source's peer, unmounting it would unmount beneath the source too.
		return fmt.Errorf("bound, but cannot make it private: %w", err)
	}
	return nil
}

// mountAt changes the mount at path. mount(2) itself would follow a symlink.
func mountAt(path string, flags uintptr) error {
	fd, err := pin(unix.AT_FDCWD, path)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return unix.Mount("", fdPath(fd), "", flags, "")
}

func (k *kernel) SetReadOnly(ctx context.Context, path string) error {
	return k.change(ctx, "set read-only", path, func(path string) error {
		var s sight
		if err := k.look(path, unix.AT_SYMLINK_NOFOLLOW, &s); err != nil {
			return err
		}
		if !s.mounted {
			return errNotMountPoint
		}
		var err error = unix.ENOSYS
		if k.has(featureMountSetattr) {
			err = unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT,
				&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		if isDenied(err) {
			err = k.remount(path, unix.MOUNT_ATTR_RDONLY)
		}
		if isAny(err, unix.EBUSY) {
			return fmt.Errorf("%w: a file is open for writing", ErrBusy)
		}
		return err
	})
}

// remount adds restrictions to the mount at path, and to those that show beneath it.
func (k *kernel) remount(path string, restrictions attributes) error {
	var s sight
	if err := k.lookInTable(path, unix.AT_SYMLINK_NOFOLLOW, true, &s); err != nil {
		return err
	}
	for _, m := range s.table.byID[s.mountID].visible(nil) {
		flags := (m.attributes() | restrictions).remountFlags()
		if err := k.checkStillAt(m); err != nil {
			return err
		}
		if err := mountAt(m.Path, flags); err != nil {
			return err
		}
	}
	return nil
}

// checkStillAt guards against a path from the table that leads to another mount by now.
func (k *kernel) checkStillAt(m *tableMount) error {
	fd, err := pin(unix.AT_FDCWD, m.Path)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	var stat unix.Statx_t
	id, err := k.statFD(fd, &stat)
	if err == nil && id != m.id {
		return errChanging
	}
	return err
}
