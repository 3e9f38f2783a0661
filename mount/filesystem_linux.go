package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/mount/internal/check"
)

func (k *kernel) mountUtils() mountutils.Interface {
	if k.utils != nil {
		return k.utils
	}
	k.stockOnce.Do(func() { k.stock = mountutils.New("") })
	// A copy for each mount: the stock one notes without a lock whether systemd runs.
	if stock, ok := k.stock.(*mountutils.Mounter); ok {
		return new(*stock)
	}
	return k.stock
}

func (k *kernel) Mount(ctx context.Context, req MountRequest) error {
	options := slices.Clone(req.Options) // the helper may outlive this call
	if err := check.Mount(req.Source, req.FSType, options); err != nil {
		return pathError("mount", req.Target, err)
	}
	return k.change(ctx, "mount", req.Target, func(target string) error {
		var s sight
		switch err := k.look(target, unix.AT_SYMLINK_NOFOLLOW, &s); {
		case err != nil:
			return err
		case s.kind() == Symlink:
			return errSymlink
		case s.kind() != Directory:
			return fmt.Errorf("%w (%w)", invalid("the mount point is a "+s.kind().String()), unix.ENOTDIR)
		}
		var hide scrub.List
		hide.Options(options)
		// Given no source, mount(8) would look the target up in /etc/fstab.
		if err := k.mountUtils().MountSensitive(cmp.Or(req.Source, "none"), target, req.FSType, nil, options); err != nil {
			return hide.Error(err)
		}
		var now sight
		if k.look(target, unix.AT_SYMLINK_NOFOLLOW, &now) == nil && now.unique == s.unique && now.mountID == s.mountID {
			return errors.New("the helper reported success but mounted nothing: drop any option that hides a failure or puts the mount off")
		}
		return nil
	})
}
