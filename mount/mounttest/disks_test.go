package mounttest_test

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

const mib = 1 << 20

// diskRig adds image files to a rig.
type diskRig struct {
	rig
	disks mount.Disks
}

func newDiskRig(t *testing.T, m mounttest.Machine) diskRig {
	r := newRig(t, m, "a", "b")
	disks, err := mount.AsDisks(m)
	r.NoError(err)
	return diskRig{r, disks}
}

// eachWithDisks holds the fake's disks and the kernel's to one contract.
func eachWithDisks(t *testing.T, f func(r diskRig)) {
	t.Parallel()
	mounttest.EachWithDisks(t, func(t *testing.T, m mounttest.Machine) { f(newDiskRig(t, m)) })
}

func (r diskRig) attach(name string, readOnly bool) string {
	loop, err := r.disks.AttachLoop(r.t.Context(), mount.LoopRequest{File: r.at(name), ReadOnly: readOnly})
	r.NoError(err)
	return loop.Device
}

// blank makes an image and returns its device.
func (r diskRig) blank(name string, size int64) string {
	r.NoError(os.WriteFile(r.at(name), nil, 0o600))
	r.NoError(os.Truncate(r.at(name), size))
	return r.attach(name, false)
}

func (r diskRig) format(device, fsType string) error {
	return r.disks.Format(r.t.Context(), mount.FormatRequest{Device: device, FSType: fsType})
}

func (r diskRig) mount(device, target, fsType string) error {
	return r.m.Mount(r.t.Context(), mount.MountRequest{Source: device, Target: r.at(target), FSType: fsType})
}

// mounted makes an image with a filesystem, mounts that at "a" and returns its device.
func (r diskRig) mounted(name, fsType string, size int64) string {
	device := r.blank(name, size)
	r.NoError(r.format(device, fsType))
	r.NoError(r.mount(device, "a", fsType))
	return device
}

func (r diskRig) examine(device string) mount.Content {
	content, err := r.disks.Examine(r.t.Context(), device)
	r.NoError(err)
	return content
}

func (r diskRig) total(path string) int64 {
	usage, err := r.m.Usage(r.t.Context(), mount.UsageRequest{Path: path})
	r.NoError(err)
	return usage.Bytes.Total
}

func (r diskRig) findImage() error {
	_, err := r.disks.FindLoop(r.t.Context(), r.at("image"))
	return err
}

func (r diskRig) enlarge(name string, size int64) {
	r.NoError(os.Truncate(r.at(name), size))
	r.NoError(r.disks.ResizeLoop(r.t.Context(), r.at(name)))
}

func TestDisksLoopDevices(t *testing.T) {
	eachWithDisks(t, func(r diskRig) {
		ctx := r.t.Context()
		device := r.blank("image", mib)
		r.link("image", "alias")
		r.Equal(device, r.attach("alias", false))
		_, err := r.disks.AttachLoop(ctx, mount.LoopRequest{File: r.at("image"), ReadOnly: true})
		r.ErrorIs(err, mount.ErrBusy)
		_, err = r.disks.AttachLoop(ctx, mount.LoopRequest{File: r.at("a")})
		r.ErrorIs(err, fs.ErrInvalid)
		_, err = r.disks.AttachLoop(ctx, mount.LoopRequest{File: r.at("missing")})
		r.ErrorIs(err, fs.ErrNotExist)

		r.NoError(os.Truncate(r.at("image"), 2*mib))
		r.EqualValues(mib, r.total(device), "a device does not grow by itself")
		r.NoError(r.disks.ResizeLoop(ctx, r.at("image")))
		r.EqualValues(2*mib, r.total(device))

		r.NoError(r.m.WriteFile(device, []byte("bytes")))
		r.NoError(r.disks.DetachLoop(ctx, r.at("image")))
		r.NoError(r.disks.DetachLoop(ctx, r.at("image")))
		r.Equal("bytes", r.read("image")[:5])
		r.Error(r.m.WriteFile(r.attach("image", true), []byte("other")))

		r.NoError(os.Remove(r.at("image")))
		err = r.findImage()
		r.NoError(err, "a deleted file keeps its device")
		r.NoError(r.disks.DetachLoop(ctx, r.at("image")))
		err = r.findImage()
		r.ErrorIs(err, fs.ErrNotExist)
	})
}

func TestDisksExamineAndFormat(t *testing.T) {
	eachWithDisks(t, func(r diskRig) {
		device := r.blank("image", 8*mib)
		r.Equal(mount.Content{Size: 8 * mib, Blank: true, Description: "only zeros"}, r.examine(device))
		r.Error(r.mount(device, "a", "ext4"))
		r.Error(r.mount(r.at("missing"), "a", "ext4"))
		r.NoError(r.m.WriteFile(device, []byte("junk")))
		r.Equal(mount.Content{Size: 8 * mib, Description: "unrecognised data"}, r.examine(device))

		r.ErrorIs(r.format(device, "fat"), errors.ErrUnsupported)
		r.ErrorIs(r.disks.CanFormat("fat"), errors.ErrUnsupported)
		r.Error(r.format(device, "xfs"), "it is too small")
		r.NoError(r.format(device, "ext4"))
		r.Equal(mount.Content{Size: 8 * mib, FSType: "ext4", Description: "a filesystem of type ext4"}, r.examine(r.at("image")))
		r.Error(r.mount(device, "a", "xfs"))
		r.NoError(r.mount(device, "a", "ext4"))
		r.NoError(r.write("a/f", "data"))
		r.ErrorIs(r.format(device, "ext4"), mount.ErrBusy)
		r.ErrorIs(r.format(r.at("image"), "ext4"), mount.ErrBusy)

		r.NoError(r.m.Reboot())
		device = r.attach("image", false)
		r.NoError(r.mount(device, "a", "ext4"))
		r.Equal("data", r.read("a/f"))
		r.NoError(r.unmount("a"))
		r.NoError(r.format(device, "ext4"))
		r.NoError(r.mount(device, "a", "ext4"))
		r.Zero(r.inspect("a/f"), "a format wipes")
	})
}

func TestDisksABusyDeviceFreesItself(t *testing.T) {
	eachWithDisks(t, func(r diskRig) {
		r.mounted("image", "ext4", 8*mib)
		r.ErrorIs(r.disks.DetachLoop(r.t.Context(), r.at("image")), mount.ErrBusy)
		r.NoError(r.unmount("a"))
		r.Eventually(func() bool {
			err := r.findImage()
			return errors.Is(err, fs.ErrNotExist)
		}, 10*time.Second, time.Millisecond)
	})
}

func TestDisksGrow(t *testing.T) {
	eachWithDisks(t, func(r diskRig) {
		ctx := r.t.Context()
		ext := mount.GrowRequest{Device: r.mounted("ext", "ext4", 8*mib), FSType: "ext4"}
		r.enlarge("ext", 32*mib)
		r.LessOrEqual(r.total(r.at("a")), int64(8*mib))
		r.ErrorIs(r.disks.Grow(ctx, ext), mount.ErrBusy)
		r.NoError(r.unmount("a"))
		r.NoError(r.disks.Grow(ctx, ext))
		r.NoError(r.mount(ext.Device, "b", "ext4"))
		r.Greater(r.total(r.at("b")), int64(16*mib))

		xfs := mount.GrowRequest{Device: r.mounted("xfs", "xfs", 300*mib), FSType: "xfs"}
		r.enlarge("xfs", 600*mib)
		r.ErrorIs(r.disks.Grow(ctx, xfs), errors.ErrUnsupported)
		xfs.MountPoint = r.at("b")
		r.ErrorIs(r.disks.Grow(ctx, xfs), fs.ErrInvalid)
		xfs.MountPoint = r.at("a")
		r.NoError(r.disks.Grow(ctx, xfs))
		r.Greater(r.total(r.at("a")), int64(400*mib))
	})
}

func TestDisksACopyOfAFrozenImageHasItsFiles(t *testing.T) {
	eachWithDisks(t, func(r diskRig) {
		ctx := r.t.Context()
		r.mounted("image", "ext4", 4*mib)
		r.mkdir("a/dir")
		r.NoError(r.write("a/dir/f", "before"))
		r.link("dir/f", "a/link")
		r.ErrorIs(r.disks.Freeze(ctx, r.at("b")), fs.ErrInvalid)
		r.NoError(r.disks.Thaw(ctx, r.at("b")))
		r.NoError(r.disks.Freeze(ctx, r.at("a")))
		r.ErrorIs(r.disks.Freeze(ctx, r.at("a")), mount.ErrBusy)
		r.NoError(r.write("copy", r.read("image")))
		r.NoError(r.disks.Thaw(ctx, r.at("a")))
		r.NoError(r.disks.Thaw(ctx, r.at("a")))
		r.NoError(r.write("a/dir/f", "after"))

		r.NoError(r.mount(r.attach("copy", true), "b", "ext4"))
		r.Equal("before", r.read("b/link"))
		r.ErrorIs(r.write("b/f", "no"), syscall.EROFS)
	})
}

func TestAFreezeHoldsBackWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newDiskRig(t, mounttest.FakeWithDisks(t))
		r.mounted("image", "ext4", 4*mib)
		r.NoError(r.disks.Freeze(t.Context(), r.at("a")))
		written := make(chan error, 1)
		go func() { written <- r.write("a/f", "data") }()
		synctest.Wait()
		r.Empty(written)
		r.NoError(r.disks.Thaw(t.Context(), r.at("a")))
		r.NoError(<-written)
	})
}

func TestDisksAreOptIn(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	_, err := mount.AsDisks(r.m)
	r.ErrorIs(err, mount.ErrNoDisks)
}

func TestARealFilesystemIsNotModelled(t *testing.T) {
	r := newDiskRig(t, mounttest.FakeWithDisks(t))
	device := r.blank("image", mib)
	r.NoError(r.m.WriteFile(device, []byte("XFSB")))
	_, err := r.disks.Examine(t.Context(), device)
	r.ErrorIs(err, mounttest.ErrNotModelled)
	r.ErrorIs(r.mount(device, "a", "xfs"), mounttest.ErrNotModelled)
}
