package mount_test

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

// setting reads a device's attribute in sysfs.
func (r *diskRig) setting(device, name string) string {
	text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), name))
	r.NoError(err)
	return strings.TrimSpace(string(text))
}

// volume formats a file for a sector size, and mounts it from a device that has it.
func (r *diskRig) volume(name, fsType string, size int64, sectorSize int) (device, point string) {
	file, point := r.image(name, size), r.dir(name+".mounted")
	r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: file, FSType: fsType, SectorSize: sectorSize}))
	l, err := r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: file, SectorSize: sectorSize})
	r.NoError(err)
	r.NoError(unix.Mount(l.Device, point, fsType, 0, ""))
	r.t.Cleanup(func() { r.NoError(unix.Unmount(point, 0)) })
	return l.Device, point
}

// onDisk returns a rig whose files are on a new filesystem.
func (r *diskRig) onDisk(fsType string, sectorSize int) *diskRig {
	_, point := r.volume("disk", fsType, 1024*mebibyte, sectorSize)
	inner := *r.rig
	inner.root = point
	return &diskRig{rig: &inner, Assertions: r.Assertions, disks: r.disks}
}

func TestDirectIOWhereTheDiskAllowsIt(t *testing.T) {
	for _, c := range []struct {
		host         string
		disk, sector int
		direct       string
	}{{"ext4", 512, 0, "1"}, {"xfs", 512, 0, "1"}, {"ext4", 4096, 0, "0"}, {"xfs", 4096, 0, "0"}, {"xfs", 4096, 4096, "1"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newDiskRig(t).onDisk(c.host, c.disk)
			for fsType, size := range map[string]int64{"xfs": 300 * mebibyte, "ext4": 8 * mebibyte} {
				device, point := r.volume(fsType, fsType, size, c.sector)
				r.Equal(c.direct, r.setting(device, "loop/dio"))
				r.Equal(fmt.Sprint(max(c.sector, 512)), r.setting(device, "queue/logical_block_size"))
				r.NoError(os.WriteFile(point+"/file", []byte("x"), 0o600))
			}
		})
	}
}

func TestAnAdoptedDeviceGoesDirectAndAgreesWithItsFile(t *testing.T) {
	r := newDiskRig(t).onDisk("ext4", 512)
	file := r.image("a", mebibyte)
	device := r.attach(file)
	held, err := os.OpenFile(device, os.O_RDWR, 0)
	r.NoError(err)
	defer func() { r.NoError(held.Close()) }()
	r.NoError(unix.IoctlSetInt(int(held.Fd()), unix.LOOP_SET_DIRECT_IO, 0))
	for _, direct := range []string{"0", "1", "1"} {
		r.Equal(direct, r.setting(device, "loop/dio"))
		text := rand.Text()
		_, err = held.WriteAt([]byte(text), 0)
		r.NoError(err)
		r.NoError(held.Sync())
		r.Equal(device, r.attach(file))
		image, err := os.ReadFile(file) // which caches the file, for the next round to find
		r.NoError(err)
		r.Equal(text, string(image[:len(text)]))
	}
}

func TestBadSectorSizesAreRefused(t *testing.T) {
	r := newDiskRig(t)
	file := r.image("a", 4*mebibyte)
	for _, size := range []int{-512, 1000, 8192} {
		_, err := r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: file, SectorSize: size})
		r.ErrorIs(err, fs.ErrInvalid)
		r.ErrorIs(r.disks.Format(r.ctx, mount.FormatRequest{Device: file, FSType: "ext4", SectorSize: size}), fs.ErrInvalid)
	}
	r.ErrorContains(r.disks.Format(r.ctx, mount.FormatRequest{Device: file, FSType: "ext4", SectorSize: 4096}), "8 MiB")
}
