package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// AttributeRaw asks for a filesystem volume as its raw device, when it is "true" in a spec that has Block.
// Block alone is refused for such a volume, as a mistake that would cost its files.
const AttributeRaw = "raw"

// rawFile marks a filesystem volume whose device was handed out. It is made only while
// the filesystem is not mounted, and removed before it is mounted again.
const rawFile = "raw"

// Raw returns a copy of a volume's spec that asks for its device in place of its filesystem, as a virtual
// machine needs it. While the device is held the volume cannot be mounted, nor the reverse: volume.ErrConflict.
// Clone a volume by its own spec. A snapshot that is taken by this one also restores as a block volume.
func Raw(spec *volume.Spec) *volume.Spec {
	raw := spec.Clone()
	raw.Block = true
	raw.MountOptions = nil
	if raw.Attributes == nil {
		raw.Attributes = map[string]string{}
	}
	raw.Attributes[AttributeRaw] = "true"
	return raw
}

func isRaw(spec *volume.Spec) bool { return spec.Block && spec.Attributes[AttributeRaw] == "true" }

func checkAttributes(spec *volume.Spec) error {
	if _, set := spec.Attributes[AttributeRaw]; set && !isRaw(spec) {
		return verdict.Invalidf(`the attribute %q must be "true", and the volume asked for as a block device: or else remove it`, AttributeRaw)
	}
	others := maps.Clone(spec.Attributes)
	delete(others, AttributeRaw)
	return checkKeys("attribute", others)
}

// checkCreatable refuses Raw's spec, with which the caller would record a filesystem as a block volume.
func checkCreatable(spec *volume.Spec) error {
	if err := check(spec); err != nil {
		return err
	}
	if isRaw(spec) {
		return verdict.Invalidf("the attribute %q is only for holding a volume: create it without, as a filesystem or a block volume", AttributeRaw)
	}
	return nil
}

func (it *item) rawMark() string { return filepath.Join(it.dir, rawFile) }

// lent reports whether a filesystem volume's device may be with a holder. Doubt counts as yes.
func (it *item) lent() bool {
	_, err := os.Lstat(it.rawMark())
	return !errors.Is(err, fs.ErrNotExist)
}

// lend comes before a step that hands out v's device, if the spec asks for that of a filesystem.
func (d *devices) lend(ctx context.Context, v *item, spec *volume.Spec) error {
	if v.block() || !spec.Block || v.lent() {
		return nil
	}
	if err := d.checkUnmounted(ctx, v); err != nil {
		return err
	}
	if v.Quiesced && spec.AccessMode != volume.ReadOnlyMany { // a guest may leave a journal to replay
		v.Quiesced = false
		if err := v.save(); err != nil {
			return volume.Postpone(noRoom(err))
		}
	}
	// The mark need not be durable: no holder outlives the machine.
	return volume.Postpone(noRoom(os.WriteFile(v.rawMark(), nil, 0o600)))
}

func (d *devices) checkUnmounted(ctx context.Context, v *item) error {
	loop, err := d.disks.FindLoop(ctx, v.image())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return volume.Postpone(err)
	}
	at, err := d.mountPoint(ctx, loop)
	if err != nil {
		return volume.Postpone(err)
	}
	if at != "" {
		return inUse("the volume is mounted at %q: release it before asking for its raw device", at)
	}
	held, err := claimed(loop.Device)
	if err != nil {
		return volume.Postpone(err)
	}
	if held {
		return inUse("the volume is still mounted, perhaps in another mount namespace: unmount it before asking for its raw device")
	}
	return nil
}

// reclaim ends a loan of v's device. Only freeing the device proves that no process has it open.
func (d *devices) reclaim(ctx context.Context, v *item) error {
	if !v.lent() {
		return nil
	}
	if err := d.free(ctx, v, true); err != nil {
		return volume.Postpone(fmt.Errorf("its raw device was handed out: %w", err))
	}
	return os.RemoveAll(v.rawMark())
}
