package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// minJournalBlocks is the size below which mke2fs leaves the journal out, and still succeeds.
	minJournalBlocks = 2048
	smallBlock       = 1024
	usualBlock       = 4096
)

// mkfs is a program that makes a filesystem.
type mkfs struct {
	helper
	args []string
	// dryRun is the flag that makes it write nothing.
	dryRun string
	// tooNew has the flags that each turn off a feature which Linux 5.10 lacks, and some version turns on.
	tooNew [][]string
}

func mkfsFor(fsType string) (mkfs, error) {
	switch fsType {
	case "ext3", "ext4":
		return mkfs{
			helper: helper{"mkfs." + fsType, "e2fsprogs"},
			// -m0: a volume keeps no blocks back for root. meta_bg: resize2fs
			// can wreck a small filesystem that grows far beyond its resize inode.
			args:   []string{"-q", "-F", "-m0", "-O", "meta_bg,^resize_inode"},
			dryRun: "-n",
			tooNew: [][]string{{"-O", "^orphan_file"}}, // Linux 5.15
		}, nil
	case "xfs":
		return mkfs{
			helper: helper{"mkfs.xfs", "xfsprogs"},
			args:   []string{"-q", "-f"},
			dryRun: "-N",
			tooNew: [][]string{
				{"-i", "nrext64=0"},  // Linux 5.19
				{"-n", "parent=0"},   // 6.10
				{"-i", "exchange=0"}, // 6.10, and after parent, which needs it
				{"-m", "metadir=0"},  // 6.13
			},
		}, nil
	}
	return mkfs{}, unknownFilesystem(fsType)
}

// format tries each of tooNew in a dry run. A version that refuses the flag does not have the feature.
func (m mkfs) format(ctx context.Context, disk *os.File, extra ...string) error {
	args := slices.Concat(m.args, extra)
	for _, flag := range m.tooNew {
		if _, err := m.run(ctx, disk, slices.Concat(args, flag, []string{m.dryRun, helperDisk})...); err == nil {
			args = append(args, flag...)
		} else if exitStatus(err) < 0 {
			return err
		}
	}
	_, err := m.run(ctx, disk, append(args, helperDisk)...)
	return err
}

// formatExt sees to it that the filesystem has a journal, and nothing in it.
func (m mkfs) formatExt(ctx context.Context, disk *os.File, sectorSize int) error {
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var extra []string
	switch {
	case sectorSize == largeSector && size < minJournalBlocks*usualBlock:
		return invalid(fmt.Sprintf("%d bytes are too few for a filesystem with a journal: on 4096-byte sectors it needs 8 MiB", size))
	case sectorSize == largeSector:
		extra = []string{"-b", "4096"}
	case size < minJournalBlocks*smallBlock:
		return invalid(fmt.Sprintf("%d bytes are too few for a filesystem with a journal: it needs 2 MiB", size))
	case size < minJournalBlocks*usualBlock:
		extra = []string{"-b", "1024"}
	}
	if err := m.format(ctx, disk, extra...); err != nil {
		return err
	}
	return removeLostAndFound(ctx, disk)
}

// formatXFS leaves small sectors to mkfs, which refuses any below the disk's own.
// Whichever size it then takes mounts from small ones too.
func (m mkfs) formatXFS(ctx context.Context, disk *os.File, sectorSize int) error {
	if sectorSize == largeSector {
		return m.format(ctx, disk, "-s", "size=4096")
	}
	return m.format(ctx, disk)
}

func unknownFilesystem(fsType string) error {
	return fmt.Errorf("%w: filesystem type %.40q is not ext4, ext3 or xfs", errors.ErrUnsupported, fsType)
}

func (*kernel) CanFormat(fsType string) error {
	program, err := mkfsFor(fsType)
	if err == nil {
		_, err = program.find()
	}
	return err
}

func (k *kernel) Format(ctx context.Context, req FormatRequest) error {
	program, err := mkfsFor(req.FSType)
	if err := cmp.Or(err, checkSectorSize(req.SectorSize)); err != nil {
		return pathError("format", req.Device, err)
	}
	return k.rewrite(ctx, "format", req.Device, func(ctx context.Context, disk *os.File) error {
		if err := k.checkUnused(disk); err != nil {
			return err
		}
		var err error
		if req.FSType == "xfs" {
			err = program.formatXFS(ctx, disk, req.SectorSize)
		} else {
			err = program.formatExt(ctx, disk, req.SectorSize)
		}
		if err != nil {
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
func (k *kernel) checkUnused(disk *os.File) error {
	path := fdPath(int(disk.Fd()))
	if info, err := disk.Stat(); err != nil {
		return err
	} else if info.Mode().IsRegular() {
		l, err := k.loops.ofFile(disk)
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
		if err := k.checkUnused(disk); err != nil {
			return err
		}
		if err := preen(ctx, disk); err != nil { // resize2fs insists on a fresh check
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
