package image

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/internal/blockfs"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// CanDeviceMount reports whether the volume has a filesystem to mount.
func (*Plugin) CanDeviceMount(_ context.Context, spec *volume.Spec) (bool, error) {
	return spec != nil && !spec.Block, nil
}

// MountDevice mounts the filesystem, and grows it if it is smaller than its image. It never formats.
// A growth that fails leaves the volume mounted at its old size, and is for NodeExpand to report.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	return p.with(ctx, req.Spec, func(s *store, v *item) error {
		if err := v.suits(req.Spec); err != nil {
			return verdict.Invalidf("%v", err)
		}
		if err := checkPath(req.StagingPath); err != nil || req.Spec.Block {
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
		if _, err := s.growMounted(ctx, v, loop, req.StagingPath); err != nil {
			s.warnNotGrown(v, err)
		}
		return nil
	})
}

func (s *store) stage(ctx context.Context, v *item, req volume.MountDeviceRequest) error {
	if err := s.reclaim(ctx, v); err != nil {
		return err
	}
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
	fs := blockfs.Request{
		Device: loop.Device, Name: v.image(), Target: req.StagingPath,
		FSType: v.FSType, Options: req.MountOptions(), ReadOnlyDevice: loop.ReadOnly,
	}
	if v.Reserved && v.FSType == ext4 {
		fs.OwnOptions = []string{"noinit_itable"} // that would punch holes in the image
	}
	switch {
	case !loop.ReadOnly:
		if err := s.prepareToWrite(ctx, v, loop); err != nil {
			return err
		}
	case v.FSType == xfs && v.Quiesced:
		// A freeze leaves nothing to replay, but xfs would insist on a writable device to find that out.
		fs.OwnOptions = slices.Concat(fs.OwnOptions, []string{"norecovery"})
	default:
		fs.Replay = func() (string, error) { return s.replay(ctx, v, fs) }
	}
	return blockfs.Mount(ctx, s.VolumeHost, fs)
}

// replay lets the kernel replay v's journal, by a brief read-only mount of a writable device. That is made
// at the staging path, where an unstage would find it after a crash. It returns v's new read-only device.
func (s *store) replay(ctx context.Context, v *item, fs blockfs.Request) (string, error) {
	if writable, err := s.attach(ctx, v, false); err == nil {
		fs.Device = writable.Device
		fs.ReadOnlyDevice = false
		fs.Options = slices.Concat(fs.Options, []string{"ro"})
		_ = blockfs.Mount(ctx, s.VolumeHost, fs) // the mount that follows meets the same trouble, and reports it
		if err := mount.UnmountAll(ctx, s.Mounter, fs.Target); err != nil {
			return "", err
		}
	}
	loop, err := s.attach(ctx, v, true)
	return loop.Device, err
}

func (s *store) prepareToWrite(ctx context.Context, v *item, loop mount.Loop) error {
	if v.Quiesced {
		v.Quiesced = false
		if err := v.save(); err != nil {
			return noRoom(err)
		}
	}
	s.failedGrowth.Delete(v.id)
	if v.Filled >= v.size || s.disks.CanGrowMounted(v.FSType) == nil || v.FSType == xfs {
		return nil
	}
	// Still mounted somewhere else, it can be mounted again but not grown.
	if held, err := claimed(loop.Device); err != nil || held {
		return err
	}
	if err := s.grow(ctx, v, loop, ""); err != nil {
		s.failedGrowth.Store(v.id, err)
		s.warnNotGrown(v, err)
	}
	return nil
}

func (s *store) warnNotGrown(v *item, err error) {
	s.Log().Warn("cannot grow a filesystem, so it keeps its old size", slog.String("volume", v.id), logging.Error(err))
}

// UnmountDevice gives back the room of a thin volume's deleted files, and unmounts it.
func (p *Plugin) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	if s, err := p.begin(ctx); err == nil && p.CanSupport(req.Spec) {
		s.trimBeforeUnmount(ctx, req.Spec.Handle, req.StagingPath)
	}
	return p.unmount(ctx, req.Spec, req.StagingPath, func(s *store) error {
		err := mount.UnmountAll(ctx, s.Mounter, req.StagingPath)
		if err == nil {
			s.detachIfDead(ctx, req.Spec)
		}
		return err
	})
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
		if err := s.lend(ctx, v, req.Spec); err != nil {
			return err
		}
		bind := mount.BindRequest{Source: req.StagingPath, Target: req.TargetPath, ReadOnly: req.IsReadOnly()}
		if req.Spec.Block {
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
	return p.unmount(ctx, req.Spec, req.TargetPath, func(s *store) error {
		err := mount.Clear(ctx, s.Mounter, req.TargetPath)
		if err == nil && req.Spec.Block { // which has no unstage to come
			s.detachIfDead(ctx, req.Spec)
		}
		return err
	})
}

// unmount takes the volume's lock, so as not to pull a mount from under a freeze.
func (p *Plugin) unmount(ctx context.Context, spec *volume.Spec, path string, how func(*store) error) error {
	return p.undo(ctx, spec, func(s *store) error {
		if err := checkPath(path); err != nil {
			return err
		}
		return s.locked(ctx, spec.Handle, func() error { return how(s) })
	})
}

func checkPath(path string) error {
	if !filepath.IsAbs(path) || filepath.Clean(path) == filepath.Dir(filepath.Clean(path)) {
		return verdict.Invalidf("the path %q must be absolute, and below the root", path)
	}
	return nil
}
