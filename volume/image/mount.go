package image

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// CanDeviceMount reports whether the volume has a filesystem to mount.
func (*Plugin) CanDeviceMount(_ context.Context, spec *volume.Spec) (bool, error) {
	return spec != nil && !spec.Block, nil
}

// MountDevice mounts the filesystem, and grows it if it is smaller than its image. It never formats.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	return p.with(ctx, req.Spec, func(s *store, v *item) error {
		if err := v.suits(req.Spec); err != nil {
			return verdict.Invalidf("%v", err)
		}
		if err := checkPath(req.StagingPath); err != nil || v.block() {
			return err
		}
		at, err := s.Mounter.Inspect(ctx, req.StagingPath)
		if err != nil {
			return volume.Postpone(err)
		}
		if !at.Mounted {
			if err := s.stage(ctx, v, req); err != nil {
				return err
			}
		}
		loop, err := s.deviceAt(ctx, v, req.StagingPath)
		if err != nil {
			return &volume.Error{Err: fmt.Errorf("%w: %q must be free for the volume (%s)", volume.ErrConflict, req.StagingPath, err.Error()), NoEffect: at.Mounted}
		}
		_, err = s.growMounted(ctx, v, loop, req.StagingPath)
		return err
	})
}

func (s *store) stage(ctx context.Context, v *item, req volume.MountDeviceRequest) error {
	content, err := s.disks.Examine(ctx, v.image())
	if err != nil {
		return volume.Postpone(err)
	}
	if content.FSType != v.FSType {
		return volume.Refuse(fmt.Errorf("%s was made as %s and now holds %s; it is left untouched: repair it, or restore a snapshot",
			v.image(), v.FSType, cmp.Or(content.Description, content.FSType, "only zeros")))
	}
	loop, err := s.attach(ctx, v, req.Spec.AccessMode == volume.ReadOnlyMany)
	if err != nil {
		return err
	}
	options := slices.Clone(req.MountOptions())
	if v.FSType == xfs {
		options = append(options, "nouuid") // a copy has its origin's
	}
	if loop.ReadOnly {
		options = append(options, "ro")
		if v.FSType == xfs && v.Quiesced {
			// A freeze leaves nothing to replay, but xfs would insist on a writable device to find that out.
			options = append(options, "norecovery")
		}
	} else if err := s.prepareToWrite(ctx, v, loop); err != nil {
		return err
	}
	err = mount.EnsureMount(ctx, s.Mounter, mount.MountRequest{Source: loop.Device, Target: req.StagingPath, FSType: v.FSType, Options: options})
	if err != nil && loop.ReadOnly {
		return fmt.Errorf("%w (after a crash, use the volume once as ReadWriteOnce to replay its journal)", err)
	}
	return err
}

func (s *store) prepareToWrite(ctx context.Context, v *item, loop mount.Loop) error {
	if v.Quiesced {
		v.Quiesced = false
		if err := v.save(); err != nil {
			return noRoom(err)
		}
	}
	if v.Filled >= v.size || s.disks.CanGrowMounted(v.FSType) == nil || v.FSType == xfs {
		return nil
	}
	// Still mounted somewhere else, it can be mounted again but not grown.
	if held, err := claimed(loop.Device); err != nil || held {
		return err
	}
	return s.grow(ctx, v, loop, "")
}

// UnmountDevice implements volume.DeviceMountable.
func (p *Plugin) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	return p.unmount(ctx, req.Spec, req.StagingPath, mount.UnmountAll)
}

// SetUp binds the staged filesystem, or the device of a block volume, at the target.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	return p.with(ctx, req.Spec, func(s *store, v *item) (err error) {
		if err := v.suits(req.Spec); err != nil {
			return verdict.Invalidf("%v", err)
		}
		if err := checkPath(req.TargetPath); err != nil {
			return err
		}
		bind := mount.BindRequest{Source: req.StagingPath, Target: req.TargetPath, ReadOnly: req.IsReadOnly()}
		if v.block() {
			var loop mount.Loop
			loop, err = s.attach(ctx, v, bind.ReadOnly)
			bind.Source = loop.Device
		} else {
			_, err = s.deviceAt(ctx, v, req.StagingPath)
		}
		if err != nil {
			return err
		}
		return mount.EnsureBind(ctx, s.Mounter, bind)
	})
}

// TearDown removes the holder's bind and its mount point.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return p.unmount(ctx, req.Spec, req.TargetPath, mount.Clear)
}

// unmount takes the volume's lock, so as not to pull a mount from under a freeze.
func (p *Plugin) unmount(ctx context.Context, spec *volume.Spec, path string, how func(context.Context, mount.Mounter, string) error) error {
	return p.undo(ctx, spec, func(s *store) error {
		if err := checkPath(path); err != nil {
			return err
		}
		return s.locked(ctx, spec.Handle, func() error { return how(ctx, s.Mounter, path) })
	})
}

func checkPath(path string) error {
	if !filepath.IsAbs(path) || filepath.Clean(path) == filepath.Dir(filepath.Clean(path)) {
		return verdict.Invalidf("the path %q must be absolute, and below the root", path)
	}
	return nil
}
