package mount

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// The directories in OverlayRequest.Changes.
const (
	upperDir = "upper"
	workDir  = "work"
)

// Each feature is named, as a kernel's defaults vary, and what is in an upper directory depends on them.
const (
	// With redirect_dir a directory of the lower layer can be renamed, and with metacopy a chown or chmod copies no data.
	overlayFeatures = "index=off,redirect_dir=on,metacopy=on"
	// A user namespace may have neither, nor the trusted attributes that overlayfs otherwise writes.
	unprivilegedOverlayFeatures = "index=off,userxattr"
)

func (k *kernel) Overlay(ctx context.Context, req OverlayRequest) error {
	for _, path := range []string{req.Lower, req.Changes} {
		if _, err := checkPath(path); err != nil {
			return pathError("overlay", path, err)
		}
	}
	return k.change(ctx, "overlay", req.Target, func(target string) error {
		lower, err := openAt(unix.AT_FDCWD, req.Lower, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return pathError("overlay", req.Lower, err)
		}
		defer closeFD(lower)
		changes, err := openAt(unix.AT_FDCWD, req.Changes, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return pathError("overlay", req.Changes, err)
		}
		defer closeFD(changes)
		point, err := openAt(unix.AT_FDCWD, target, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW)
		if err != nil {
			return err
		}
		defer closeFD(point)
		if err := prepareChanges(changes, lower); err != nil {
			return pathError("overlay", req.Changes, err)
		}
		if err := mountOverlay(lower, changes, point, req.Flags); err != nil {
			return explainOverlay(err, req)
		}
		return checkOverlayWritable(target)
	})
}

// prepareChanges makes the two directories. The work directory comes last, and so proves that the upper one is complete.
func prepareChanges(changes, lower int) error {
	var stat unix.Stat_t
	err := unix.Fstatat(changes, workDir, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if !isMissing(err) {
		return err
	}
	if err := unix.Mkdirat(changes, upperDir, 0o700); err != nil && !isAny(err, unix.EEXIST) {
		return err
	}
	if err := copyAttributes(lower, fdPath(changes)+"/"+upperDir); err != nil {
		return err
	}
	return unix.Mkdirat(changes, workDir, 0o700)
}

// copyAttributes makes the directory at path look like that of from. An overlay's root shows those of its upper directory.
func copyAttributes(from int, path string) error {
	var stat unix.Stat_t
	if err := fstat(from, &stat); err != nil {
		return err
	}
	if err := unix.Chown(path, int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	if err := unix.Chmod(path, stat.Mode&0o7777); err != nil {
		return err
	}
	for _, name := range []string{"system.posix_acl_access", "system.posix_acl_default"} {
		if err := copyXattr(fdPath(from), path, name); err != nil {
			return fmt.Errorf("copy the ACL of the lower directory: %w", err)
		}
	}
	return unix.UtimesNano(path, []unix.Timespec{stat.Atim, stat.Mtim})
}

// copyXattr also removes an attribute that from lacks, as an ACL may have been inherited.
func copyXattr(from, to, name string) error {
	size, err := unix.Getxattr(from, name, nil)
	if isAny(err, unix.ENODATA, unix.EOPNOTSUPP) {
		_ = unix.Removexattr(to, name) // there is seldom one
		return nil
	}
	if err != nil {
		return err
	}
	value := make([]byte, size)
	size, err = unix.Getxattr(from, name, value)
	if err != nil {
		return err
	}
	return unix.Setxattr(to, name, value[:size], 0)
}

// mountOverlay names the layers by descriptor. Their own paths could hold the commas,
// colons and backslashes that overlayfs parses, or be too long for its options.
func mountOverlay(lower, changes, point int, flags Flags) error {
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%s/%s,workdir=%[2]s/%[4]s,", fdPath(lower), fdPath(changes), upperDir, workDir)
	var mountFlags uintptr
	for _, s := range spellings {
		if flags&s.flag != 0 {
			mountFlags |= s.remount
		}
	}
	mountWith := func(features string) error {
		return again(func() error { return unix.Mount("overlay", fdPath(point), "overlay", mountFlags, layers+features) })
	}
	if inInitialUserNamespace() {
		return mountWith(overlayFeatures)
	}
	return mountWith(unprivilegedOverlayFeatures)
}

// inInitialUserNamespace goes by the inode number that the kernel fixes for it. A kernel without namespaces has no other.
func inInitialUserNamespace() bool {
	const initialInode = 0xEFFFFFFD
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &stat) != nil || stat.Ino == initialInode
}

// explainOverlay names the causes for which the kernel has only a bare errno.
func explainOverlay(err error, req OverlayRequest) error {
	switch {
	case isAny(err, unix.ENODEV):
		return fmt.Errorf("%w: this kernel has no overlayfs: load it with `modprobe overlay`", errors.ErrUnsupported)
	case isAny(err, unix.ELOOP):
		return fmt.Errorf("%w: the changes would be kept in %q, inside the directory that they are changes to: keep them elsewhere", errors.ErrUnsupported, req.Changes)
	case !isAny(err, unix.EINVAL):
		return err
	}
	if name := unfitAsUpper(req.Changes); name != "" {
		return fmt.Errorf("%w: %q is on %s, which cannot hold the changes of an overlay: use ext4, xfs or btrfs there", errors.ErrUnsupported, req.Changes, name)
	}
	return fmt.Errorf("%w: overlayfs refuses a layer, and the kernel's log says why: it takes none that ignores case or is two overlays deep, "+
		"and an ID-mapped one only from Linux 5.19 on", errors.ErrUnsupported)
}

// unfitAsUpper names the filesystem at path if overlayfs is known to refuse it as an upper layer.
func unfitAsUpper(path string) string {
	buf, err := statfs(path, true)
	if err != nil {
		return ""
	}
	return map[uint32]string{
		unix.OVERLAYFS_SUPER_MAGIC: "overlayfs",
		unix.NFS_SUPER_MAGIC:       "NFS",
		unix.FUSE_SUPER_MAGIC:      "FUSE",
		unix.CIFS_SUPER_MAGIC:      "CIFS",
		unix.SMB2_SUPER_MAGIC:      "CIFS",
		unix.V9FS_MAGIC:            "9p",
		unix.MSDOS_SUPER_MAGIC:     "FAT",
	}[uint32(buf.Type)]
}

// checkOverlayWritable takes back the read-only mount that overlayfs makes, with no error, when it cannot write to its work directory.
func checkOverlayWritable(target string) error {
	buf, err := statfs(target, true)
	if err == nil && buf.Flags&unix.ST_RDONLY == 0 {
		return nil
	}
	if err == nil {
		err = errors.New("overlayfs cannot write to its work directory: make room on that disk")
	}
	return errors.Join(err, unix.Unmount(target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}
