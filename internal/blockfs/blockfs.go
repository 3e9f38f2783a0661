// Package blockfs mounts the filesystem on a block device, in the same way for every plugin that has one.
//
// A filesystem that is marked as having errors is checked before anything can write to it. A copy
// mounts beside its original. A read-only device mounts even if its journal was never replayed.
package blockfs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/volkit/volkit/internal/shellword"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Request describes a filesystem to mount.
type Request struct {
	Device string
	// Name is the path by which a person would repair the filesystem, also once the device has gone.
	Name    string
	Target  string
	FSType  string
	Options []string
	// OwnOptions are the plugin's. They follow Options, and no error takes them for the user's.
	OwnOptions []string
	// ReadOnlyDevice says that the device refuses writes, even those that replay a journal.
	ReadOnlyDevice bool
	// Replay, if set, is called when a read-only device does not mount. It replays
	// the journal if it can, and returns the read-only device to try next.
	Replay func() (device string, err error)
}

// Mount mounts the filesystem, unless something is mounted at the target.
func Mount(ctx context.Context, host volume.VolumeHost, req Request) error {
	if req.ReadOnlyDevice {
		return mountReadOnlyDevice(ctx, host, req)
	}
	if !ReadOnly(slices.Concat(req.Options, req.OwnOptions)) {
		if err := check(ctx, host.Mounter, req); err != nil {
			return err
		}
	}
	return req.mount(ctx, host.Mounter)
}

// ReadOnly reports whether mount options ask for a read-only mount. As for mount(8), the last word counts.
func ReadOnly(options []string) bool {
	for _, option := range slices.Backward(mount.SplitOptions(options)) {
		if option == "ro" || option == "rw" {
			return option == "ro"
		}
	}
	return false
}

func (r Request) mount(ctx context.Context, m mount.Mounter, extra ...string) error {
	own := slices.Concat(r.OwnOptions, extra)
	if r.FSType == "xfs" {
		own = append(own, "nouuid") // a copy has its original's
	}
	return mount.EnsureMount(ctx, m, mount.MountRequest{
		Source: r.Device, Target: r.Target, FSType: r.FSType,
		Options: slices.Concat(r.Options, own), Added: len(own),
	})
}

func check(ctx context.Context, m mount.Mounter, req Request) error {
	checker, ok := mount.AsChecker(m)
	if !ok {
		return nil
	}
	err := checker.Check(ctx, req.Device)
	if errors.Is(err, mount.ErrDamaged) {
		return verdict.Refusef(volume.ErrConflict, "the filesystem has errors, and is left untouched: copy it if its data matters, and run: e2fsck -f %s (%w)", shellword.Quote(req.Name), err)
	}
	return volume.Postpone(err)
}

// mountReadOnlyDevice goes by trial, as only the kernel can tell that an xfs log needs replaying.
func mountReadOnlyDevice(ctx context.Context, host volume.VolumeHost, req Request) error {
	err := req.mount(ctx, host.Mounter, "ro")
	if err == nil || ctx.Err() != nil || !slices.Contains([]string{"ext3", "ext4", "xfs"}, req.FSType) {
		return err
	}
	if req.Replay != nil {
		req.Device, err = req.Replay()
		if err != nil {
			return fmt.Errorf("replay the journal: %w", err)
		}
		err = req.mount(ctx, host.Mounter, "ro")
	}
	if err == nil || req.mount(ctx, host.Mounter, "ro", "norecovery") != nil {
		return err
	}
	host.Log().Warn("mounted a read-only device without replaying its journal, so its latest changes may not show; mount it writable once to replay them",
		slog.String("device", req.Name))
	return nil
}
