package mount_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// losetup attaches a file as another program would.
func (r *diskRig) losetup(args ...string) string {
	out, err := exec.Command("losetup", append([]string{"--show", "-f"}, args...)...).Output()
	if errors.Is(err, exec.ErrNotFound) {
		mounttest.Skip(r.t, err.Error())
	}
	r.NoError(err)
	return strings.TrimSpace(string(out))
}

func (r *diskRig) found(file string) string {
	l, err := r.disks.FindLoop(r.ctx, file)
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	r.NoError(err)
	return l.Device
}

func TestADeviceThatAnotherProgramAttachedIsFound(t *testing.T) {
	for name, attach := range map[string]func(r *diskRig, file string) string{
		"by its name": func(r *diskRig, file string) string { return r.losetup(file) },
		"read-only":   func(r *diskRig, file string) string { return r.losetup("-r", file) },
		"by a link that is gone": func(r *diskRig, file string) string {
			r.NoError(os.Link(file, r.path("link")))
			defer func() { r.NoError(os.Remove(r.path("link"))) }()
			return r.losetup(r.path("link"))
		},
		"by the name of a file that has a device of its own": func(r *diskRig, file string) string {
			other := r.image("other", mebibyte)
			r.NoError(unix.Mount(file, other, "", unix.MS_BIND, ""))
			device := r.losetup(other)
			r.NoError(unix.Unmount(other, unix.MNT_DETACH))
			r.attach(other)
			return device
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDiskRig(t)
			file := r.image("a", mebibyte)
			for range 2 { // what was learnt in the first round is out of date in the second
				r.Empty(r.found(file))
				device := attach(r, file)
				r.Equal(device, r.found(file))
				r.NoError(r.disks.DetachLoop(r.ctx, file))
				r.NoError(r.disks.DetachLoop(r.ctx, r.path("-LABEL=other?offset=1")))
			}
			r.Empty(r.found(file))
		})
	}
}

func TestEveryDeviceOfAFileIsDetached(t *testing.T) {
	r := newDiskRig(t)
	file := r.image("a", mebibyte)
	r.attach(file)
	r.losetup(file)
	r.Len(r.attached(), 2)
	r.NoError(r.disks.DetachLoop(r.ctx, file))
	r.Empty(r.attached())
}

func TestADeletionAfterTheLastLookIsSeen(t *testing.T) {
	r := newDiskRig(t)
	file := r.image("a", mebibyte)
	r.NoError(r.disks.DetachLoop(r.ctx, file))
	device := r.losetup(file)
	r.NoError(os.Remove(file))
	r.Equal(device, r.found(file))
	r.image("a", mebibyte)
	r.NoError(r.disks.DetachLoop(r.ctx, file))
	r.Empty(r.attached())
}

func TestOtherDevicesAreNotOpened(t *testing.T) {
	r := newDiskRig(t)
	r.NoError(unix.Mount("tmpfs", "/dev", "tmpfs", 0, "")) // nodes that no other process opens
	defer func() { r.NoError(unix.Unmount("/dev", unix.MNT_DETACH)) }()
	r.NoError(unix.Mknod("/dev/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	r.NoError(unix.Mount("tmpfs", r.dir("local"), "tmpfs", 0, "")) // whatever the test's directory is on
	t.Cleanup(func() { r.NoError(unix.Unmount(r.path("local"), unix.MNT_DETACH)) })
	file, other := r.file("local/a"), r.file("local/b")
	r.NoError(os.Truncate(file, 8*mebibyte))
	bystander := r.attach(other)
	defer func() { r.NoError(r.disks.DetachLoop(r.ctx, other)) }()
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	r.NoError(err)
	defer func() { r.NoError(unix.Close(watch)) }()
	_, err = unix.InotifyAddWatch(watch, bystander, unix.IN_OPEN)
	r.NoError(err)
	opened := func() bool {
		n, _ := unix.Read(watch, make([]byte, 4096))
		return n > 0
	}

	lifecycle := func() {
		r.Empty(r.found(file))
		r.Empty(r.found(r.path("local/missing")))
		r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: file, FSType: "ext4"}))
		r.Equal(r.attach(file), r.found(file))
		r.NoError(r.disks.ResizeLoop(r.ctx, file))
		r.NoError(r.disks.DetachLoop(r.ctx, file))
	}
	lifecycle()
	r.False(opened())
	reader, err := os.Open(file)
	r.NoError(err)
	lifecycle()
	r.NoError(reader.Close())
	r.False(opened(), "while the file is open elsewhere")
	r.Equal(bystander, r.found(other))
	r.True(opened(), "the watch works")
}
