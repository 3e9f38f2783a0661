package mount

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// propagates says that a mount made on point would be copied to other mounts.
func (k *kernel) propagates(point int) (bool, error) {
	var s sight
	// Read afresh: the cache does not see changes of propagation.
	if err := k.lookAtFD(point, true, &s); err != nil {
		return false, err
	}
	return s.table.byID[s.mountID].Shared, nil
}

// bindByScratch makes a restricted bind without mount_setattr, where the bind propagates. A remount
// does not reach the copies in other namespaces, but a bind has the flags of its source. So the
// source is restricted first, in a scratch mount beside the target that propagates nowhere.
func (k *kernel) bindByScratch(source, point int, target string, restrictions attributes) (err error) {
	var from sight
	if _, err := k.statFD(source, &from.stat); err != nil {
		return err
	}
	scratch := scratchPath(target)
	if err := clearScratch(target); err != nil {
		return err
	}
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, clearScratch(target)) }()
	if err := unix.Mount("volkit", scratch, "tmpfs", 0, "mode=0700"); err != nil {
		return err
	}
	// Unbindable is private, and also keeps it out of a source that lies above it.
	if err := mountAt(scratch, unix.MS_UNBINDABLE); err != nil {
		return err
	}
	inner := scratch + "/source"
	if err := makeMountPoint(inner, from.kind()); err != nil {
		return err
	}
	if err := bindPrivate(fdPath(source), inner, inner); err != nil {
		return err
	}
	if err := k.remount(inner, restrictions); err != nil {
		return err
	}
	// A bind of a private mount is no peer of the source.
	return unix.Mount(inner, fdPath(point), "", unix.MS_BIND|unix.MS_REC, "")
}

// scratchPath depends on the target alone, so that what a crash leaves is found again.
func scratchPath(target string) string {
	dir, name := filepath.Split(target)
	return fmt.Sprintf("%s.volkit-bind-%.8x", dir, sha256.Sum256([]byte(name)))
}

// clearScratch removes target's scratch mount, if there is one.
func clearScratch(target string) error {
	scratch := scratchPath(target)
	if err := unix.Rmdir(scratch); !isAny(err, unix.EBUSY) {
		return nil
	}
	// A peer of the source would take the source's submounts with it.
	if err := mountAt(scratch, unix.MS_PRIVATE|unix.MS_REC); err != nil {
		return err
	}
	if err := unix.Unmount(scratch, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return err
	}
	return unix.Rmdir(scratch)
}
