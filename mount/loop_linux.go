package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

var _ Disks = (*kernel)(nil)

// maxDetachPause ends the doubling pauses after which a loop device counts as in use.
// udev, and some programs that look for a loop device, hold each of them open for a moment.
const maxDetachPause = 512 * time.Millisecond

// loop is an open loop device. While it is open, it stays attached to the same file.
type loop struct {
	*os.File
	info *unix.LoopInfo64
}

func (l loop) fd() int { return int(l.Fd()) }

func (l loop) public() Loop {
	return Loop{Device: l.Name(), ReadOnly: l.info.Flags&unix.LO_FLAGS_READ_ONLY != 0}
}

// shows says that the device's backing file is the one that path leads to.
func (l loop) shows(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && inodeOf(&stat) == l.inode()
}

func (l loop) inode() inode { return inode{l.info.Device, l.info.Inode} }

type inode struct{ device, number uint64 }

func inodeOf(stat *unix.Stat_t) inode { return inode{uint64(stat.Dev), stat.Ino} } //nolint:unconvert // Dev is narrower on MIPS.

func closeFile(f *os.File) { _ = f.Close() }

func (k *kernel) AttachLoop(ctx context.Context, req LoopRequest) (Loop, error) {
	l, err := atPath(ctx, k, "change", req.File, func(path string) (Loop, error) {
		if err := checkSectorSize(req.SectorSize); err != nil {
			return Loop{}, err
		}
		file, err := openImage(path, unix.O_RDONLY)
		if err != nil {
			return Loop{}, err
		}
		defer closeFile(file)
		// A loop device keeps the description that it is given, and would keep its lock
		// after a crash. So the device gets another, opened through this one.
		if err := again(func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX) }); err != nil {
			return Loop{}, fmt.Errorf("lock the file: %w", err)
		}
		if err := ctx.Err(); err != nil {
			return Loop{}, err
		}
		l, err := k.loops.ofFile(file)
		if errors.Is(err, errNoLoop) {
			return newLoop(fdPath(int(file.Fd())), req)
		} else if err != nil {
			return Loop{}, err
		}
		defer closeFile(l.File)
		adopted, err := l.adopt(req.ReadOnly)
		if err == nil {
			l.goDirect(file)
		}
		if err == nil && req.NoDiscard {
			err = refuseDiscards(filepath.Base(l.Name()))
		}
		return adopted, err
	})
	return l, pathError("attach", req.File, err)
}

func openImage(path string, flags int) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, invalid("a loop device needs a regular file")
	}
	fd, err := openAt(unix.AT_FDCWD, path, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (l loop) adopt(readOnly bool) (Loop, error) {
	switch {
	case l.public().ReadOnly != readOnly:
		return Loop{}, fmt.Errorf("%w: %s has the file with read-only set to %t: detach it first", ErrBusy, l.Name(), !readOnly)
	case l.info.Offset != 0 || l.info.Sizelimit != 0:
		return Loop{}, fmt.Errorf("%w: %s has a part of the file: detach it first", ErrBusy, l.Name())
	case l.info.Flags&unix.LO_FLAGS_AUTOCLEAR == 0:
		return l.public(), nil
	}
	l.info.Flags &^= unix.LO_FLAGS_AUTOCLEAR
	return l.public(), unix.IoctlLoopSetStatus64(l.fd(), l.info)
}

func newLoop(path string, req LoopRequest) (Loop, error) {
	mode := unix.O_RDWR
	if req.ReadOnly {
		mode = unix.O_RDONLY // which makes the device read-only
	}
	file, err := openImage(path, mode)
	if err != nil {
		return Loop{}, err
	}
	defer closeFile(file)
	control, err := openLoopControl()
	if err != nil {
		return Loop{}, errors.New("loop devices need root and the kernel's loop module: " + err.Error()) // lest it read as a missing file
	}
	defer closeFile(control)
	for range 1000 { // another process may take the free device first
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return Loop{}, fmt.Errorf("find a free loop device: %w", err)
		}
		name := fmt.Sprintf("loop%d", n)
		if !req.NoDiscard && removeIfSpoilt(name) {
			continue
		}
		err = configureLoop(name, file, mode, req)
		if err == nil && req.NoDiscard {
			err = refuseDiscards(name)
		}
		if !isAny(err, unix.EBUSY, unix.ENXIO, unix.ENOENT) {
			return Loop{Device: "/dev/" + name, ReadOnly: req.ReadOnly}, err
		}
		time.Sleep(time.Millisecond)
	}
	return Loop{}, errors.New("other processes keep taking the free loop device")
}

func openLoopControl() (*os.File, error) {
	return openNode("/dev/loop-control", "/sys/class/misc/loop-control", unix.S_IFCHR, unix.O_RDWR)
}

func configureLoop(name string, file *os.File, mode int, req LoopRequest) error {
	device, err := openNode("/dev/"+name, "/sys/block/"+name, unix.S_IFBLK, mode)
	if err != nil {
		return err
	}
	defer closeFile(device)
	// Size is the sector's. Left at 0, it would follow the disk's once there is direct I/O.
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Size: uint32(max(req.SectorSize, smallSector))}
	if req.NoDiscard {
		// Before Linux 5.19 a limit of 0 stops no discard. Up to 5.15 a key does, and without a cipher it does nothing else.
		config.Info.Encrypt_key_size = 1
	}
	if suitsDirectIO(file) {
		config.Info.Flags = unix.LO_FLAGS_DIRECT_IO // the kernel drops it if the sector is too small for the disk
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		return err
	}
	markFile(file, name)
	if config.Info.Flags != 0 {
		dropCache(file)
	}
	return nil
}

// openNode opens a device, making its node from sysfs if need be: a container's /dev does not grow.
func openNode(path, sysDir string, kind uint32, flags int) (*os.File, error) {
	f, err := os.OpenFile(path, flags, 0)
	if !isMissing(err) {
		return f, err
	}
	text, err := os.ReadFile(sysDir + "/dev")
	if err != nil {
		return nil, err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(text), "%d:%d", &major, &minor); err != nil {
		return nil, err
	}
	if err := unix.Mknod(path, kind|0o600, int(unix.Mkdev(major, minor))); err != nil && !isAny(err, unix.EEXIST) {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	return os.OpenFile(path, flags, 0)
}

func (k *kernel) FindLoop(ctx context.Context, file string) (Loop, error) {
	l, err := atPath(ctx, k, "change", file, func(path string) (Loop, error) {
		l, err := k.loops.findEvenIfDead(path)
		if err != nil {
			return Loop{}, err
		}
		defer closeFile(l.File)
		return l.public(), nil
	})
	return l, pathError("find the loop device of", file, err)
}

func (k *kernel) DetachLoop(ctx context.Context, file string) error {
	return k.change(ctx, "detach", file, func(path string) error {
		for pause := time.Millisecond / 2; ctx.Err() == nil; pause *= 2 {
			l, err := k.loops.findEvenIfDead(path)
			if errors.Is(err, errNoLoop) { // nothing else would ever free the device of a replaced file
				l, err = k.loops.deletedFrom(path)
			}
			if errors.Is(err, errNoLoop) {
				return nil
			} else if err != nil {
				return err
			}
			// This succeeds for a device in use too, and the last close frees it. So look again.
			err = unix.IoctlSetInt(l.fd(), unix.LOOP_CLR_FD, 0)
			closeFile(l.File)
			defer removeIfSpoilt(filepath.Base(l.Name()))
			switch {
			case err != nil && !isAny(err, unix.ENXIO):
				return err
			case pause > maxDetachPause:
				return fmt.Errorf("%w: %s is still open or mounted, perhaps in another mount namespace", ErrBusy, l.Name())
			case pause >= time.Millisecond:
				time.Sleep(pause)
			}
		}
		return ctx.Err()
	})
}

func (k *kernel) ResizeLoop(ctx context.Context, file string) error {
	return k.change(ctx, "resize the loop device of", file, func(path string) error {
		l, err := k.loops.find(path)
		if errors.Is(err, errNoLoop) {
			return nil
		} else if err != nil {
			return err
		}
		defer closeFile(l.File)
		return unix.IoctlSetInt(l.fd(), unix.LOOP_SET_CAPACITY, 0)
	})
}
