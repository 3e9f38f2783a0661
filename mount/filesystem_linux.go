package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/mount/internal/check"
)

func (k *kernel) Mount(ctx context.Context, req MountRequest) error {
	req.Options = slices.Clone(req.Options) // the helper may outlive this call
	if err := check.Mount(req.Source, req.FSType, req.Options); err != nil {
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
		if err := k.mountFilesystem(ctx, req, target); err != nil {
			return err
		}
		var now sight
		if k.look(target, unix.AT_SYMLINK_NOFOLLOW, &now) == nil && now.unique == s.unique && now.mountID == s.mountID {
			return errors.New("the helper reported success but mounted nothing: drop any option that hides a failure or puts the mount off")
		}
		return nil
	})
}

// mountFilesystem runs the user's Interface or mount(8), and keeps the options out of the error.
func (k *kernel) mountFilesystem(ctx context.Context, req MountRequest, target string) error {
	options := SplitOptions(req.Options)
	var hide scrub.List
	hide.Options(options)
	// Given no source, mount(8) would look the target up in /etc/fstab.
	source := cmp.Or(req.Source, "none")
	if k.utils != nil {
		return hide.Error(k.utils.MountSensitive(source, target, req.FSType, nil, options))
	}
	output, err := k.runMount(ctx, source, target, req.FSType, options)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return hide.Error(explainFailure(req, target, output, err, &hide))
}
