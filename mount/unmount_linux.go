package mount

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxBusyPause ends the doubling pauses after which a busy mount is tried again. Any stat
// makes a mount busy for a moment, as does a forked child until it has called exec.
const maxBusyPause = 16 * time.Millisecond

func (k *kernel) Unmount(ctx context.Context, req UnmountRequest) error {
	return k.change(ctx, "unmount", req.Target, func(target string) error {
		var top sight
		if err := k.look(target, unix.AT_SYMLINK_NOFOLLOW, &top); isMissing(err) {
			return nil
		} else if err != nil || !top.mounted {
			return err
		}
		// Asked to unmount the caller's root, the kernel makes its whole filesystem read-only instead.
		var root sight
		if k.look("/", 0, &root) == nil && root.unique == top.unique && root.mountID == top.mountID {
			return invalid("the path is the root directory")
		}
		for pause := time.Millisecond / 2; ; pause *= 2 {
			err := k.unmountOne(target, req.Lazy)
			if err == nil {
				return nil
			}
			var now sight
			if lookErr := k.look(target, unix.AT_SYMLINK_NOFOLLOW, &now); isMissing(lookErr) || lookErr == nil && now.mountID != top.mountID {
				return nil // someone else removed the layer, and the next is not ours to take
			} else if lookErr != nil || req.Lazy || req.Once || errors.Is(err, unix.EPERM) {
				return err
			}
			had, subErr := k.unmountSubmounts(ctx, target, &now)
			if subErr != nil {
				err = subErr
			}
			progress := had && subErr == nil
			if !progress && !errors.Is(err, ErrBusy) && !errors.Is(err, errChanging) || pause > maxBusyPause {
				return err
			}
			if !progress {
				time.Sleep(pause)
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
	})
}

// unmountSubmounts empties the mount at target, and says whether there was anything in it.
func (k *kernel) unmountSubmounts(ctx context.Context, target string, s *sight) (bool, error) {
	if s.unique && everySubmount(s.mountID, func(uint64) bool { return false }) {
		return false, nil
	}
	if err := k.lookInTable(target, unix.AT_SYMLINK_NOFOLLOW, true, s); err != nil || !s.mounted {
		return false, err
	}
	top := s.table.byID[s.mountID]
	return len(top.children) > 0, k.unmountChildren(ctx, top)
}

// unmountChildren goes deepest first, and takes a mount that covers another before that one.
func (k *kernel) unmountChildren(ctx context.Context, m *tableMount) error {
	for _, child := range m.children {
		if err := k.unmountChildren(ctx, child); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		err := k.checkStillAt(child)
		if isMissing(err) || errors.Is(err, errChanging) {
			continue // gone by propagation; if it has moved, the next round finds it
		}
		if err == nil {
			err = k.unmountOne(child.Path, false)
		}
		if err != nil {
			return pathError("unmount", child.Path, err)
		}
	}
	return nil
}

func (k *kernel) unmountOne(path string, lazy bool) error {
	if k.utils != nil && !lazy {
		err := k.utils.Unmount(path)
		// The text has to be matched: umount(8) exits with 32 for every failure, and mount-utils keeps only its words.
		// To ask the kernel would be to unmount behind the back of the user's Interface.
		if err != nil && (errors.Is(err, unix.EBUSY) || strings.Contains(err.Error(), "is busy") || strings.Contains(err.Error(), "resource busy")) {
			return fmt.Errorf("%w: %w", ErrBusy, err)
		}
		return err
	}
	flags := unix.UMOUNT_NOFOLLOW
	if lazy {
		flags |= unix.MNT_DETACH
	}
	err := again(func() error { return unix.Unmount(path, flags) })
	if isAny(err, unix.EBUSY) {
		return ErrBusy
	}
	return err
}
