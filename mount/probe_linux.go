package mount

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

type probeTarget struct {
	key    callKey
	local  bool
	kind   Kind
	device uint64 // that a device node stands for
	sight  *sight
}

func (k *kernel) Probe(ctx context.Context, path string) error {
	target, err := k.findProbeTarget(ctx, path)
	if err == nil && target.sight.isDeleted() {
		err = errDeleted
	}
	if err == nil {
		_, err = run(ctx, &k.calls, target.key, path, func() (*unix.Statfs_t, error) {
			if err := checkHealth(path, target.sight); err != nil {
				return nil, err
			}
			if err := k.checkBacking(target.sight, 0); err != nil {
				return nil, err
			}
			return statfs(path, target.local)
		})
	}
	return pathError("probe", path, diagnose(ctx, err))
}

func (k *kernel) findProbeTarget(ctx context.Context, path string) (probeTarget, error) {
	return atPath(ctx, k, "probe", path, func(path string) (probeTarget, error) {
		s := new(sight)
		err := k.look(path, 0, s)
		// Keyed by mount and not by path, so that a new mount does not inherit a hung call.
		// The table's mount ids are used again, but not a device that a hung call holds.
		key := callKey{class: "statfs", mountID: s.mountID, device: unix.Mkdev(s.stat.Dev_major, s.stat.Dev_minor)}
		if s.kind() == BlockDevice {
			key.device = s.blockDevice() // the nodes in /dev share a mount, but not a fate
		}
		return probeTarget{key, s.local != "", s.kind(), unix.Mkdev(s.stat.Rdev_major, s.stat.Rdev_minor), s}, err
	})
}

// diagnose adds ErrHung or ErrDead to the error of a question to a filesystem.
func diagnose(ctx context.Context, err error) error {
	switch {
	case err == nil:
	case errors.Is(err, ctx.Err()):
		err = fmt.Errorf("%w: %w", ErrHung, err)
	case isDead(err):
		err = fmt.Errorf("%w: %w", ErrDead, err)
	}
	return err
}

func statfs(path string, local bool) (*unix.Statfs_t, error) {
	buf := new(unix.Statfs_t)
	return buf, again(func() error {
		if !local {
			// A call that hangs keeps its mount busy, for drivers as well as for Unmount.
			// So it is made on a detached copy, where the kernel lets us have one.
			if fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
				defer closeFD(fd)
				if err := unix.Fstatfs(fd, buf); err != nil || buf.Type != unix.NFS_SUPER_MAGIC {
					return err
				}
				return checkNotDeleted(fd)
			}
		}
		return unix.Statfs(path, buf)
	})
}

func isDead(err error) bool {
	return isAny(err, unix.ENOTCONN, unix.ESTALE, unix.EIO, unix.EHOSTDOWN, unix.EHOSTUNREACH, unix.ENETDOWN,
		unix.ENETUNREACH, unix.ECONNABORTED, unix.ECONNREFUSED, unix.ECONNRESET, unix.ESHUTDOWN, unix.ETIMEDOUT, unix.ENODEV)
}
