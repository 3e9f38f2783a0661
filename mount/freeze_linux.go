package mount

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// FIFREEZE and FITHAW, which are the same on every architecture.
const (
	ioctlFreeze = 0xc0045877
	ioctlThaw   = 0xc0045878
)

var errNotMountPoint = invalid("nothing is mounted there")

func (k *kernel) Freeze(ctx context.Context, path string) error {
	return k.change(ctx, "freeze", path, func(path string) error {
		err := k.ioctlMount(path, ioctlFreeze)
		if isAny(err, unix.EBUSY) {
			return fmt.Errorf("%w: it is frozen already", ErrBusy)
		}
		return err
	})
}

func (k *kernel) Thaw(ctx context.Context, path string) error {
	return k.change(ctx, "thaw", path, func(path string) error {
		if err := k.ioctlMount(path, ioctlThaw); !isAny(err, unix.EINVAL) && !isMissing(err) && !errors.Is(err, errNotMountPoint) {
			return err
		}
		return nil
	})
}

func (k *kernel) ioctlMount(path string, request uint) error {
	return k.onMountPoint(path, func(fd int) error { return unix.IoctlSetInt(fd, request, 0) })
}

// onMountPoint refuses a bare directory, where f would strike the host's filesystem.
func (k *kernel) onMountPoint(path string, f func(fd int) error) error {
	// Open first: the descriptor keeps the mount from going after the check.
	fd, err := openAt(unix.AT_FDCWD, path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	if info, err := k.inspect(path); err != nil {
		return err
	} else if !info.Mounted {
		return errNotMountPoint
	}
	return f(fd)
}
