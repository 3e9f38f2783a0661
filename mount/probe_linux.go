package mount

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

type probeTarget struct {
	key   callKey
	local bool
}

func (k *kernel) Probe(ctx context.Context, path string) error {
	target, err := atPath(ctx, k, "probe", path, func(path string) (probeTarget, error) {
		var s sight
		err := k.look(path, 0, &s)
		// Keyed by mount and not by path, so that a new mount does not inherit a hung call.
		// The table's mount ids are used again, but not a device that a hung call holds.
		key := callKey{class: "statfs", mountID: s.mountID, device: unix.Mkdev(s.stat.Dev_major, s.stat.Dev_minor)}
		return probeTarget{key, s.local != ""}, err
	})
	if err == nil {
		_, err = run(ctx, &k.calls, target.key, path, func() (struct{}, error) {
			return struct{}{}, statfs(path, target.local)
		})
	}
	switch {
	case err == nil:
	case errors.Is(err, ctx.Err()):
		err = fmt.Errorf("%w: %w", ErrHung, err)
	case isDead(err):
		err = fmt.Errorf("%w: %w", ErrDead, err)
	}
	return pathError("probe", path, err)
}

func statfs(path string, local bool) error {
	var buf unix.Statfs_t
	return again(func() error {
		if !local {
			// A call that hangs keeps its mount busy, for drivers as well as for Unmount.
			// So it is made on a detached copy, where the kernel lets us have one.
			if fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
				defer closeFD(fd)
				return unix.Fstatfs(fd, &buf)
			}
		}
		return unix.Statfs(path, &buf)
	})
}

func isDead(err error) bool {
	return isAny(err, unix.ENOTCONN, unix.ESTALE, unix.EIO, unix.EHOSTDOWN, unix.EHOSTUNREACH, unix.ENETDOWN,
		unix.ENETUNREACH, unix.ECONNABORTED, unix.ECONNREFUSED, unix.ECONNRESET, unix.ESHUTDOWN, unix.ETIMEDOUT, unix.ENODEV)
}
