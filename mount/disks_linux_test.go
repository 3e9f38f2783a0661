package mount_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

const mebibyte = 1 << 20

type diskRig struct {
	*rig
	*require.Assertions
	disks mount.Disks
}

func newDiskRig(t *testing.T) *diskRig {
	mounttest.KernelWithDisks(t) // skips where they are lacking
	r := &diskRig{rig: newRig(t, mount.New(mount.Config{})), Assertions: require.New(t)}
	var err error
	r.disks, err = mount.AsDisks(r.machine)
	r.NoError(err)
	return r
}

// image makes a sparse file, whose name helpers could take for a flag, a label or options.
func (r *diskRig) image(name string, size int64) string {
	path := r.file("-LABEL=" + name + "?offset=1")
	r.NoError(errors.Join(os.Truncate(path, 0), os.Truncate(path, size)))
	r.t.Cleanup(func() { r.NoError(r.disks.DetachLoop(context.Background(), path)) })
	return path
}

func (r *diskRig) attach(file string) string {
	l, err := r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: file})
	r.NoError(err)
	return l.Device
}

func (r *diskRig) attached() []string { return mounttest.Loops(r.root) }

func (r *diskRig) poke(path string, at int64, data []byte) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	r.NoError(err)
	_, err = f.WriteAt(data, at)
	r.NoError(errors.Join(err, f.Close()))
}

func (r *diskRig) examine(path string) mount.Content {
	content, err := r.disks.Examine(r.ctx, path)
	r.NoError(err)
	return content
}

// mounted returns a new filesystem's image, device and mount point.
func (r *diskRig) mounted(fsType string, size int64) (file, device, point string) {
	file, point = r.image(fsType, size), r.dir(fsType)
	device = r.attach(file)
	r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: device, FSType: fsType}))
	r.NoError(unix.Mount(device, point, fsType, 0, ""))
	r.t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	return file, device, point
}

func (r *diskRig) capacity(path string) int64 {
	usage, err := r.Usage(r.ctx, mount.UsageRequest{Path: path})
	r.NoError(err)
	return usage.Bytes.Total
}

func TestAFileHasOneLoopDeviceByWhateverName(t *testing.T) {
	r := newDiskRig(t)
	file := r.image("a", mebibyte)
	r.NoError(os.Link(file, r.path("hard")))
	names := []string{file, r.link(file, "soft"), r.path("hard")}
	_, err := r.disks.FindLoop(r.ctx, file)
	r.ErrorIs(err, fs.ErrNotExist)

	devices := make([]string, 12)
	var wg sync.WaitGroup
	for i := range devices {
		wg.Go(func() { // Mounters share nothing, like processes.
			l, err := mount.New(mount.Config{}).(mount.Disks).AttachLoop(r.ctx, mount.LoopRequest{File: names[i%3]})
			assert.NoError(t, err)
			devices[i] = l.Device
		})
	}
	wg.Wait()
	for i, device := range devices {
		r.Equal([]string{device}, r.attached())
		l, err := r.disks.FindLoop(r.ctx, names[i%3])
		r.NoError(err)
		r.Equal(mount.Loop{Device: device}, l)
	}
	_, err = r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: file, ReadOnly: true})
	r.ErrorIs(err, mount.ErrBusy)
	r.NoError(r.disks.DetachLoop(r.ctx, names[2]))
	r.Empty(r.attached())

	l, err := r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: file, ReadOnly: true})
	r.NoError(err)
	r.True(l.ReadOnly)
	r.ErrorIs(r.machine.WriteFile(l.Device, []byte("x")), unix.EROFS)
}

func TestTheLoopDeviceOfADeletedFileIsFoundAndNeverReused(t *testing.T) {
	r := newDiskRig(t)
	file, bystander := r.image("dir/a", mebibyte), r.image("b", mebibyte)
	link, device := r.link(file, "soft"), r.attach(file)
	r.NoError(os.Rename(bystander, file+" (deleted)"))
	r.t.Cleanup(func() { _ = os.Rename(file+" (deleted)", bystander) })
	other := r.attach(file + " (deleted)")
	r.NoError(os.Remove(file))
	for _, name := range []string{file, link} {
		l, err := r.disks.FindLoop(r.ctx, name)
		r.NoError(err)
		r.Equal(device, l.Device)
	}

	r.image("dir/a", mebibyte)
	_, err := r.disks.FindLoop(r.ctx, file)
	r.ErrorIs(err, fs.ErrNotExist)
	r.NotEqual(device, r.attach(file))
	r.NoError(os.Remove(file))
	r.NoError(r.disks.DetachLoop(r.ctx, file))
	r.Equal([]string{other}, r.attached())

	r.NoError(os.RemoveAll(filepath.Dir(file)))
	r.NoError(r.disks.DetachLoop(r.ctx, file+" (deleted)"))
	r.Empty(r.attached())
}

func TestALoopDeviceHeldFromAnotherNamespaceIsBusyAndAdopted(t *testing.T) {
	r := newDiskRig(t)
	file, device, point := r.mounted("ext4", 8*mebibyte)
	child := exec.CommandContext(r.ctx, "cat")
	child.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	stdin, err := child.StdinPipe()
	r.NoError(err)
	r.NoError(child.Start())
	r.NoError(unix.Unmount(point, 0))

	r.ErrorIs(r.disks.DetachLoop(r.ctx, file), mount.ErrBusy)
	for _, path := range []string{file, device} {
		r.ErrorIs(r.disks.Format(r.ctx, mount.FormatRequest{Device: path, FSType: "ext4"}), mount.ErrBusy)
		r.ErrorIs(r.disks.Grow(r.ctx, mount.GrowRequest{Device: path, FSType: "ext4"}), mount.ErrBusy)
	}
	r.Equal(device, r.attach(file))
	r.NoError(errors.Join(stdin.Close(), child.Wait()))
	r.Equal([]string{device}, r.attached(), "an adopted device outlasts its other user")
}

func TestMissingDeviceNodesAreMade(t *testing.T) {
	r := newDiskRig(t)
	file := r.image("a", mebibyte)
	r.NoError(unix.Mount("tmpfs", "/dev", "tmpfs", 0, "")) // in this process's namespace alone
	defer func() { r.NoError(unix.Unmount("/dev", unix.MNT_DETACH)) }()
	device := r.attach(file)
	r.NoError(os.Remove(device))
	r.Equal(device, r.attach(file))
	r.EqualValues(mebibyte, r.capacity(device))
}

func TestExamineCallsOnlyZerosBlank(t *testing.T) {
	const size = 8 * mebibyte
	r := newDiskRig(t)
	format := func(path string) { r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: path, FSType: "ext3"})) }
	unknown := mount.Content{Description: "unrecognised data"}
	for i, c := range []struct {
		fill func(path string)
		want mount.Content
	}{
		{func(p string) { r.poke(p, 5, make([]byte, 2*mebibyte)) }, mount.Content{Blank: true, Description: "only zeros"}},
		{format, mount.Content{FSType: "ext3", Description: "a filesystem of type ext3"}},
		{func(p string) { format(p); r.poke(p, 0, make([]byte, mebibyte)) }, unknown},
		{func(p string) { r.poke(p, size-1, []byte{1}) }, unknown},
		{func(p string) { r.poke(p, 3*mebibyte, []byte(rand.Text())) }, unknown},
		{func(p string) {
			r.poke(p, 446, []byte{0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0})
			r.poke(p, 510, []byte{0x55, 0xaa})
		}, mount.Content{Description: "a dos partition table"}},
		{func(p string) {
			r.poke(p, 1024, []byte{1, 0, 0, 0, 1, 1, 0, 0})
			r.poke(p, 4086, []byte("SWAPSPACE2"))
		}, mount.Content{Description: "swap data"}},
	} {
		file := r.image(fmt.Sprint(i), size)
		device := r.attach(file)
		// While the device is open, writes may stay in its cache.
		held, err := os.Open(device)
		r.NoError(err)
		c.fill(device)
		c.want.Size = size
		r.Equal(c.want, r.examine(device), i)
		r.Equal(c.want, r.examine(file), i)
		r.NoError(os.Remove(file))
		r.Equal(c.want, r.examine(device), "%d, with no file to ask for holes", i)
		r.NoError(held.Close())
	}
	r.True(r.examine(r.attach(r.image("too large to read", 1<<43))).Blank)
	r.False(r.examine(r.image("empty", 0)).Blank)
}

func TestAFailedProbeIsAnError(t *testing.T) {
	r := newDiskRig(t)
	_, err := r.disks.Examine(r.ctx, r.path("missing"))
	r.ErrorIs(err, fs.ErrNotExist)
	for _, path := range []string{r.root, "-V", "/dev/zero"} {
		_, err = r.disks.Examine(r.ctx, path)
		r.ErrorIs(err, fs.ErrInvalid)
	}
	t.Setenv("PATH", r.dir("bin"))
	r.NoError(r.disks.CanFormat("ext4"), "helpers are found off PATH")
	for _, status := range []string{"2", "4"} {
		r.NoError(os.WriteFile(r.path("bin/blkid"), []byte("#!/bin/sh\necho I/O error >&2\nexit "+status), 0o755))
		_, err = r.disks.Examine(r.ctx, r.file("data"))
		r.ErrorContains(err, "I/O error")
	}
	r.ErrorIs(r.disks.Format(r.ctx, mount.FormatRequest{Device: r.path("data"), FSType: "../sh"}), errors.ErrUnsupported)
}

func TestGrow(t *testing.T) {
	for fsType, size := range map[string]int64{"xfs": 300 * mebibyte, "ext4": 16 * mebibyte, "ext3": 16 * mebibyte} {
		t.Run(fsType, func(t *testing.T) {
			r := newDiskRig(t)
			file, device, point := r.mounted(fsType, size)
			canary, before := r.file(fsType+"/canary"), r.capacity(point)
			r.NoError(os.Truncate(file, 2*size))
			r.NoError(r.disks.ResizeLoop(r.ctx, file))
			req := mount.GrowRequest{Device: device, FSType: fsType, MountPoint: point}
			if r.disks.CanGrowMounted(fsType) == nil {
				r.ErrorIs(r.disks.Grow(r.ctx, mount.GrowRequest{Device: device, FSType: fsType, MountPoint: r.root}), fs.ErrInvalid)
				r.NoError(r.disks.Grow(r.ctx, req))
				r.NoError(r.disks.Grow(r.ctx, req))
			} else {
				r.ErrorIs(r.disks.Grow(r.ctx, req), errors.ErrUnsupported)
			}
			r.NoError(unix.Unmount(point, 0))
			req.MountPoint = ""
			if fsType == "xfs" {
				r.ErrorIs(r.disks.Grow(r.ctx, req), errors.ErrUnsupported)
			} else {
				r.NoError(r.disks.Grow(r.ctx, req))
				req.Device = file
				r.NoError(r.disks.Grow(r.ctx, req))
			}
			r.NoError(unix.Mount(device, point, fsType, 0, ""))
			r.Greater(r.capacity(point), before*3/2)
			r.FileExists(canary)
		})
	}
}

func TestFreezePutsWritesOnTheDevice(t *testing.T) {
	r := newDiskRig(t)
	file, _, point := r.mounted("ext4", 8*mebibyte)
	text, bare := rand.Text(), r.dir("ext4/bare")
	r.NoError(os.WriteFile(point+"/unsynced", []byte(text), 0o600))
	defer func() { r.NoError(r.disks.Thaw(r.ctx, point)) }()
	r.ErrorIs(r.disks.Freeze(r.ctx, bare), fs.ErrInvalid)
	r.NoError(r.disks.Freeze(r.ctx, point))
	r.NoError(r.disks.Thaw(r.ctx, bare))
	r.ErrorIs(r.disks.Freeze(r.ctx, point), mount.ErrBusy)
	image, err := os.ReadFile(file)
	r.NoError(err)
	r.True(strings.Contains(string(image), text))
	r.NoError(r.disks.Thaw(r.ctx, point))
	r.NoError(r.disks.Thaw(r.ctx, r.path("missing")))
	r.file("ext4/after")
}
