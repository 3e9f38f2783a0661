package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// mkfsFor returns the program that makes a filesystem, and its arguments.
func mkfsFor(fsType string) (helper, []string, error) {
	switch fsType {
	case "ext3", "ext4":
		// -m0: a volume keeps no blocks back for root. meta_bg: resize2fs
		// can wreck a small filesystem that grows far beyond its resize inode.
		return helper{"mkfs." + fsType, "e2fsprogs"}, []string{"-q", "-F", "-m0", "-O", "meta_bg,^resize_inode", helperDisk}, nil
	case "xfs":
		return helper{"mkfs.xfs", "xfsprogs"}, []string{"-q", "-f", helperDisk}, nil
	}
	return helper{}, nil, unknownFilesystem(fsType)
}

func unknownFilesystem(fsType string) error {
	return fmt.Errorf("%w: filesystem type %.40q is not ext4, ext3 or xfs", errors.ErrUnsupported, fsType)
}

func (*kernel) CanFormat(fsType string) error {
	mkfs, _, err := mkfsFor(fsType)
	if err == nil {
		_, err = mkfs.find()
	}
	return err
}

func (k *kernel) Format(ctx context.Context, req FormatRequest) error {
	mkfs, args, err := mkfsFor(req.FSType)
	if err != nil {
		return pathError("format", req.Device, err)
	}
	return k.rewrite(ctx, "format", req.Device, func(ctx context.Context, disk *os.File) error {
		if err := checkUnused(disk); err != nil {
			return err
		}
		if _, err := mkfs.run(ctx, disk, args...); err != nil {
			return err
		}
		return disk.Sync()
	})
}

// rewrite gives fn a context that never ends, since a helper killed halfway leaves a damaged
// filesystem. The caller may leave; the next call for the device waits for the helper.
func (k *kernel) rewrite(ctx context.Context, op, device string, fn func(context.Context, *os.File) error) error {
	return k.change(ctx, op, device, func(path string) error {
		disk, err := openDisk(path)
		if err != nil {
			return err
		}
		defer closeFile(disk)
		return fn(context.WithoutCancel(ctx), disk)
	})
}

// checkUnused refuses a device, or the file behind a loop device, that is mounted in any namespace.
func checkUnused(disk *os.File) error {
	path := fdPath(int(disk.Fd()))
	if info, err := disk.Stat(); err != nil {
		return err
	} else if info.Mode().IsRegular() {
		l, err := findLoop(path)
		if errors.Is(err, errNoLoop) {
			return nil
		} else if err != nil {
			return err
		}
		defer closeFile(l.File)
		path = l.Name()
	}
	// Hold off forks: a child would keep the claim until its exec, and the helper would find the device busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := openAt(unix.AT_FDCWD, path, unix.O_RDONLY|unix.O_EXCL)
	if isAny(err, unix.EBUSY) {
		return fmt.Errorf("%w: the device is mounted or claimed, perhaps in another mount namespace", ErrBusy)
	} else if err == nil {
		closeFD(fd)
	}
	return err
}

func (*kernel) CanGrowMounted(fsType string) error {
	switch fsType {
	case "xfs":
		_, err := xfsGrowfs.find()
		return err
	case "ext3", "ext4":
		var sets [2]unix.CapUserData
		if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
			return err
		} else if sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
			return fmt.Errorf("%w: without CAP_SYS_RESOURCE, %s grows only while it is not mounted", errors.ErrUnsupported, fsType)
		}
		_, err := resize2fs.find()
		return err
	}
	return unknownFilesystem(fsType)
}

func (k *kernel) Grow(ctx context.Context, req GrowRequest) error {
	return k.rewrite(ctx, "grow", req.Device, func(ctx context.Context, disk *os.File) error {
		switch {
		case req.MountPoint != "":
			return k.growMounted(ctx, disk, req)
		case req.FSType == "xfs":
			return fmt.Errorf("%w: xfs grows only while it is mounted", errors.ErrUnsupported)
		case req.FSType != "ext3" && req.FSType != "ext4":
			return unknownFilesystem(req.FSType)
		}
		if err := checkUnused(disk); err != nil {
			return err
		}
		// resize2fs insists on a fresh check. Status 1 means that it made safe repairs.
		if _, err := e2fsck.run(ctx, disk, "-f", "-p", helperDisk); err != nil && exitStatus(err) != 1 {
			return err
		}
		_, err := resize2fs.run(ctx, disk, helperDisk)
		return err
	})
}

func (k *kernel) growMounted(ctx context.Context, disk *os.File, req GrowRequest) error {
	if err := k.CanGrowMounted(req.FSType); err != nil {
		return err
	}
	point, err := checkPath(req.MountPoint)
	if err != nil {
		return err
	}
	var device, mounted unix.Stat_t
	if err := errors.Join(fstat(int(disk.Fd()), &device), unix.Stat(point, &mounted)); err != nil {
		return err
	} else if mounted.Dev != device.Rdev {
		return invalid("the device is not what is mounted at " + point)
	}
	if req.FSType == "xfs" {
		_, err = xfsGrowfs.run(ctx, disk, "-d", point)
	} else {
		_, err = resize2fs.run(ctx, disk, helperDisk)
	}
	return err
}
