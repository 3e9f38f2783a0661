package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// devices attaches images to loop devices, and finds where those are in use. It reads no record and takes no lock.
type devices struct {
	volume.VolumeHost
	disks  mount.Disks
	mounts mountReader
}

// CanAttach reports true: every volume needs its loop device.
func (*Plugin) CanAttach(context.Context, *volume.Spec) (bool, error) { return true, nil }

// Attach gives the image a loop device, or adopts the one that it has. Another node gives volume.ErrNotFound.
func (p *Plugin) Attach(ctx context.Context, req volume.AttachRequest) (a volume.Attachment, err error) {
	err = p.with(ctx, req.Spec, func(s *store, v *item) error {
		if !s.isNode(req.NodeID) {
			return verdict.Refusef(volume.ErrNotFound, "the volume is on node %q, not %.64q", s.NodeName, req.NodeID)
		}
		if err := v.suits(req.Spec); err != nil {
			return verdict.Invalidf("%v", err)
		}
		if err := s.lend(ctx, v, req.Spec); err != nil {
			return err
		}
		readOnly := req.Spec.AccessMode == volume.ReadOnlyMany || req.Spec.Block && req.Spec.ReadOnly
		loop, err := s.attach(ctx, v, readOnly)
		if errors.Is(err, volume.ErrConflict) && req.Spec.Block && !readOnly {
			loop, err = s.attach(ctx, v, true) // as a read-only holder has made it
		}
		s.refill(ctx, v)
		a = volume.Attachment{NodeID: req.NodeID, DevicePath: loop.Device}
		return err
	})
	return a, err
}

// Detach frees the image's loop device, even if the image was deleted. One in use gives volume.ErrConflict.
func (p *Plugin) Detach(ctx context.Context, req volume.DetachRequest) error {
	return p.undo(ctx, req.Spec, func(s *store) error {
		id := req.Spec.Handle
		if !volumes.valid(id) || !s.isNode(req.Attachment.NodeID) {
			return nil
		}
		return s.locked(ctx, id, func() error { return s.detach(ctx, id, req.Spec.Block) })
	})
}

// detach frees a volume's device, and lets go of its pool if it was the last. The caller has the volume's lock.
func (s *store) detach(ctx context.Context, id string, raw bool) error {
	free := func() error {
		v := s.locate(volumes, id)
		if err := s.free(ctx, v, raw); err != nil {
			return err
		}
		if err := s.reclaim(ctx, v); !verdict.IsAny(err, syscall.EIO, syscall.EROFS) {
			return err
		}
		return nil // a disk that has given up keeps the mark of a loan, and the next use removes it
	}
	err := s.visit(ctx, id, letGo, free)
	if !errors.Is(err, volume.ErrUnavailable) {
		return err
	}
	// A holder can leave while the disk is missing, or has failed.
	if pool := s.locate(volumes, id).site.Pool; pool != "" {
		return s.usingPool(ctx, pool, letGo, free)
	}
	return free()
}

// detachIfDead frees a device that can never work again, and that keeps its pool or disk from being mounted afresh.
// The step that needs a device next attaches another. If this fails, that step says why.
func (s *store) detachIfDead(ctx context.Context, spec *volume.Spec) {
	if !volumes.valid(spec.Handle) {
		return
	}
	home := s.root(s.locate(volumes, spec.Handle).site)
	if errors.Is(s.Mounter.Probe(ctx, home), mount.ErrDead) {
		_ = s.detach(ctx, spec.Handle, spec.Block)
	}
}

func (s *store) isNode(id string) bool { return id == "" || strings.EqualFold(id, s.NodeName) }

// attach returns v's device, which it replaces if that is of the wrong sort and unused.
// Later steps call it too: a CSI caller does not attach again after a reboot.
func (d *devices) attach(ctx context.Context, v *item, readOnly bool) (mount.Loop, error) {
	req := mount.LoopRequest{File: v.image(), ReadOnly: readOnly, SectorSize: v.SectorSize, NoDiscard: v.Reserved}
	loop, err := d.disks.AttachLoop(ctx, req)
	if errors.Is(err, mount.ErrBusy) {
		if err := d.free(ctx, v, v.block()); err != nil {
			return loop, fmt.Errorf("the volume's one device cannot be both read-only and writable: %w", err)
		}
		loop, err = d.disks.AttachLoop(ctx, req)
	}
	return loop, err
}

// free detaches an item's device, if it has one. With raw, it also looks for targets that show the
// device: those do not keep it busy, and would lead to whichever image got its number next.
func (d *devices) free(ctx context.Context, it *item, raw bool) error {
	loop, err := d.disks.FindLoop(ctx, it.image())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return volume.Postpone(err)
	}
	if raw || it.lent() {
		mounts, err := d.deviceMounts(ctx)
		if err != nil {
			return volume.Postpone(err)
		}
		for _, path := range mounts.mayShow(loop.Device) {
			if path != loop.Device && d.shows(path, loop.Device) {
				return inUse("the volume is in use at %q: release it first", path)
			}
		}
	}
	if err = d.disks.DetachLoop(ctx, it.image()); errors.Is(err, mount.ErrBusy) {
		return fmt.Errorf("%w: the volume is in use, perhaps in another mount namespace: %w", volume.ErrConflict, err)
	}
	return err
}

// mountPoint returns a directory at which the device's filesystem can be reached, if there is one.
func (d *devices) mountPoint(ctx context.Context, loop mount.Loop) (string, error) {
	mounts, err := d.deviceMounts(ctx)
	if err != nil {
		return "", err
	}
	for _, path := range mounts.bySource[loop.Device] {
		if d.shows(path, loop.Device) {
			// A sub-path may be a pipe or a socket.
			if info, err := d.Mounter.Inspect(ctx, path); err != nil || info.Kind == mount.Directory {
				return path, err
			}
		}
	}
	return "", nil
}

// deviceAt returns v's device, or volume.ErrNotFound unless path shows it.
func (d *devices) deviceAt(ctx context.Context, v *item, path string) (mount.Loop, error) {
	loop, err := d.disks.FindLoop(ctx, v.image())
	if errors.Is(err, fs.ErrNotExist) || err == nil && !d.shows(path, loop.Device) {
		err = fmt.Errorf("%w: the volume is not mounted at %q", volume.ErrNotFound, path)
	}
	return loop, volume.Postpone(err)
}
