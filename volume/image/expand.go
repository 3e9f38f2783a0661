package image

import (
	"context"
	"fmt"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// ExpandVolume lengthens the image, and its device if it has one.
func (p *Plugin) ExpandVolume(ctx context.Context, req volume.ExpandVolumeRequest) (e volume.ExpandVolumeResult, err error) {
	size, err := roundUp(req.Size)
	if err != nil {
		return e, err
	}
	err = p.with(ctx, req.Spec, func(s *store, v *item) error {
		if err := v.canGrow(size); err != nil {
			return err
		}
		if err := s.lengthen(ctx, v, size); err != nil {
			return verdict.NoEffect(err)
		}
		e = volume.ExpandVolumeResult{Size: v.size, NodeExpand: !v.block()}
		if err := flush(v.image()); err != nil {
			return err
		}
		return s.disks.ResizeLoop(ctx, v.image())
	})
	return e, err
}

// NodeExpand grows a mounted filesystem to the size of its image. Where this
// machine cannot, or the mount is read-only, it gives volume.ErrConflict,
// or the error of the growth that was tried in its stead when the volume was staged.
func (p *Plugin) NodeExpand(ctx context.Context, req volume.NodeExpandRequest) error {
	return p.with(ctx, req.Spec, func(s *store, v *item) error {
		loop, err := s.deviceAt(ctx, v, req.Path)
		switch {
		case err != nil:
			return err
		case req.Size > v.size:
			return verdict.Refusef(volume.ErrOutOfRange, "the volume has only %d bytes: expand its storage first", v.size)
		case v.block() || v.lent(): // a filesystem is then its holder's to grow, or else the next mount's
			return s.disks.ResizeLoop(ctx, v.image())
		}
		at := req.Path
		if s.shows(req.StagingPath, loop.Device) {
			at = req.StagingPath // a target may be read-only
		}
		whyNot, err := s.growMounted(ctx, v, loop, at)
		if whyNot == "" {
			return err
		}
		if failure, failed := s.failedGrowth.Load(v.id); failed {
			return fmt.Errorf("the filesystem keeps its old size until it is staged again, as it failed to grow: %w", failure.(error))
		}
		return inUse("the filesystem will grow when it is next staged for writing: %s", whyNot)
	})
}

// growMounted grows a filesystem that needs it, or says why that has to wait.
func (s *store) growMounted(ctx context.Context, v *item, loop mount.Loop, at string) (whyNot string, err error) {
	if v.Filled >= v.size {
		return "", nil
	}
	if err := s.disks.CanGrowMounted(v.FSType); err != nil {
		return err.Error(), nil
	}
	if info, err := s.Mounter.Inspect(ctx, at); err != nil {
		return "", err
	} else if info.ReadOnly {
		return "it is mounted read-only", nil
	}
	return "", s.grow(ctx, v, loop, at)
}

func (s *store) grow(ctx context.Context, v *item, loop mount.Loop, at string) error {
	// ExpandVolume may have died between the image and the device.
	if err := s.disks.ResizeLoop(ctx, v.image()); err != nil {
		return err
	}
	if err := s.disks.Grow(ctx, mount.GrowRequest{Device: loop.Device, FSType: v.FSType, MountPoint: at}); err != nil {
		return noRoom(err)
	}
	// The record must not get to the disk before the growth does.
	if err := syncFilesystem(at, loop.Device); err != nil {
		return err
	}
	s.refill(ctx, v) // a filesystem zeroes its new metadata by punching holes
	v.Filled = v.size
	return noRoom(v.save())
}
