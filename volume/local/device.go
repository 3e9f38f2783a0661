package local

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/volkit/volkit/internal/blockfs"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// stageDevice mounts a device at req.StagingPath, unless something is mounted there. It makes a filesystem
// first if, and only if, the device is proven blank and the request may write. That is of the spec's
// type, or else ext4. Whatever is neither blank nor the filesystem asked for is refused.
func stageDevice(ctx context.Context, host volume.VolumeHost, device string, req volume.MountDeviceRequest) error {
	m := host.Mounter
	if staged, err := m.Inspect(ctx, req.StagingPath); err != nil || staged.Mounted {
		return volume.Postpone(err)
	}
	disks, err := mount.AsDisks(m)
	if err != nil {
		return volume.Refuse(err)
	}
	info, err := m.Inspect(ctx, device)
	if err != nil {
		return volume.Postpone(err)
	}
	content, err := disks.Examine(ctx, device)
	if err != nil {
		return volume.Postpone(err)
	}
	// Spec.ReadOnly is left to SetUp: a later holder may differ in it.
	options := req.MountOptions()
	if info.ReadOnly || req.Spec.AccessMode == volume.ReadOnlyMany {
		options = append(slices.Clip(options), "ro")
	}
	fsType := cmp.Or(req.Spec.FSType, content.FSType, "ext4")
	switch {
	case content.FSType == fsType:
	case content.FSType != "":
		return verdict.Refusef(volume.ErrConflict, "%q holds %s, not %q: correct the filesystem type, or leave it out", device, content.Description, fsType)
	case !content.Blank:
		return verdict.Refusef(volume.ErrConflict, "%q holds %s, so it is not formatted: repair it or, if nothing on it matters, fill it with zeros", device, content.Description)
	case req.NoFormat || req.Spec.ReadOnly || blockfs.ReadOnly(options):
		return verdict.Refusef(volume.ErrConflict, "%q is blank, and read-only use makes no filesystem: use it writable once, or format it yourself", device)
	default:
		if err := disks.CanFormat(fsType); errors.Is(err, errors.ErrUnsupported) {
			return verdict.Invalidf("%w", err)
		} else if err != nil {
			return volume.Postpone(err)
		}
		if err := disks.Format(ctx, mount.FormatRequest{Device: device, FSType: fsType}); errors.Is(err, fs.ErrInvalid) {
			return verdict.Invalidf("%w", err)
		} else if err != nil {
			return err
		}
	}
	return blockfs.Mount(ctx, host, blockfs.Request{
		Device: device, Name: req.Spec.Handle, Target: req.StagingPath,
		FSType: fsType, Options: options, ReadOnlyDevice: info.ReadOnly,
	})
}
