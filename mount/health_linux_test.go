package mount_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// formatted returns a device with a new filesystem.
func (r *rig) formatted(fsType string) string {
	if _, err := exec.LookPath("mkfs." + fsType); err != nil {
		mounttest.Skip(r.t, err.Error())
	}
	size := int64(16 << 20)
	if fsType == "xfs" {
		size = 300 << 20
	}
	device, err := r.machine.NewDevice(size, false)
	if err != nil {
		mounttest.Skip(r.t, "no loop device: "+err.Error())
	}
	disks, err := mount.AsDisks(r.Mounter)
	require.NoError(r.t, err)
	require.NoError(r.t, disks.Format(r.ctx, mount.FormatRequest{Device: device, FSType: fsType}))
	return device
}

func (r *rig) mountDisk(device, fsType string, options ...string) string {
	require.NoError(r.t, r.Mount(r.ctx, mount.MountRequest{Source: device, Target: r.dir("disk"), FSType: fsType, Options: options}))
	return r.path("disk")
}

func shutDown(r *rig, _, path string) {
	const ioctlShutdown, flushLog = 0x8004587d, 1
	dir, err := os.Open(path)
	require.NoError(r.t, err)
	require.NoError(r.t, unix.IoctlSetPointerInt(int(dir.Fd()), ioctlShutdown, flushLog))
	require.NoError(r.t, dir.Close())
}

func triggerError(r *rig, device, _ string) {
	require.NoError(r.t, os.WriteFile("/sys/fs/ext4/"+filepath.Base(device)+"/trigger_fs_error", []byte("test"), 0))
}

func TestAFilesystemThatGaveUpIsDeadAndKeepsItsIdentity(t *testing.T) {
	for name, c := range map[string]struct {
		fsType, options, cause string
		fail                   func(r *rig, device, path string)
	}{
		"ext3 error":    {"ext3", "errors=remount-ro", "after an", triggerError},
		"ext4 error":    {"ext4", "errors=remount-ro", "after an", triggerError},
		"ext4 shutdown": {"ext4", "", "has shut down", shutDown},
		"xfs shutdown":  {"xfs", "", "has shut down", shutDown},
	} {
		t.Run(name, func(t *testing.T) {
			eachVintage(t, func(t *testing.T, r *rig) {
				device := r.formatted(c.fsType)
				disk := r.mountDisk(device, c.fsType, c.options)
				paths := []string{
					r.bind(disk, r.dir("reader"), true),
					r.bind(r.dir("disk/sub"), r.dir("sub"), false),
					r.bind(r.file("disk/file"), r.file("file"), true),
					disk,
				}
				before := map[string]mount.Info{}
				for _, path := range paths {
					require.NoError(t, r.Probe(r.ctx, path))
					before[path] = r.info(path)
				}

				c.fail(r, device, disk)
				for _, path := range paths {
					err := r.Probe(r.ctx, path)
					require.ErrorIs(t, err, mount.ErrDead)
					assert.ErrorContains(t, err, c.cause)
					now := r.info(path)
					assert.True(t, now.Mounted)
					assert.Equal(t, before[path].Kind, now.Kind)
					assert.Equal(t, before[path].MountID, now.MountID)
					require.NoError(t, r.unmount(path))
				}
				assert.NoError(t, r.Probe(r.ctx, r.mountDisk(device, c.fsType)))
				assert.NoError(t, write(disk))
			})
		})
	}
}

func TestReadOnlyOnPurposeIsNotDead(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		device := r.formatted("ext4")
		disk := r.mountDisk(device, "ext4", "errors=continue")
		triggerError(r, device, disk) // which the disk remembers
		assert.NoError(t, r.Probe(r.ctx, disk))
		reader := r.bind(disk, r.dir("reader"), true)
		assert.NoError(t, r.Probe(r.ctx, reader))
		assert.ErrorIs(t, write(reader), unix.EROFS)
		require.NoError(t, r.unmount(reader))
		require.NoError(t, unix.Mount("", disk, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		assert.NoError(t, r.Probe(r.ctx, disk))
		require.NoError(t, r.unmount(disk))
		assert.NoError(t, r.Probe(r.ctx, r.mountDisk(device, "ext4", "ro,errors=remount-ro")))
		require.NoError(t, r.unmount(disk))
		assert.NoError(t, r.Probe(r.ctx, r.mountDisk(r.formatted("xfs"), "xfs", "ro")))
	})
}

func TestProbingAHealthyDiskDoesNotReadTheMountTable(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	r.needStatmount()
	for _, fsType := range []string{"ext4", "xfs"} {
		require.NoError(t, r.Probe(r.ctx, r.mountDisk(r.formatted(fsType), fsType)))
		require.NoError(t, r.unmount(r.path("disk")))
	}
	assert.Zero(t, mount.TableReads(r.Mounter))
}

// imageOn attaches a new image in dir, and mounts its filesystem.
func (r *diskRig) imageOn(dir, name string) (device, point string) {
	file := filepath.Join(dir, name)
	r.NoError(os.WriteFile(file, nil, 0o600))
	r.NoError(os.Truncate(file, 8*mebibyte))
	device = r.attach(file)
	r.t.Cleanup(func() { _ = exec.Command("losetup", "-d", device).Run() }) // its file may be out of reach
	r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: device, FSType: "ext4"}))
	point = r.dir(name)
	r.NoError(unix.Mount(device, point, "ext4", 0, ""))
	r.t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	return device, point
}

func TestALoopDeviceDiesWithTheDiskOfItsFile(t *testing.T) {
	for name, c := range map[string]struct {
		fsType, options string
		fail            func(r *rig, device, path string)
		outOfReach      bool
	}{
		"ext4 error":                  {"ext4", "errors=remount-ro", triggerError, false},
		"ext4 shutdown":               {"ext4", "", shutDown, false},
		"xfs shutdown":                {"xfs", "", shutDown, false},
		"ext4 shutdown, out of sight": {"ext4", "", shutDown, true},
		"xfs shutdown, out of sight":  {"xfs", "", shutDown, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDiskRig(t)
			diskDevice := r.formatted(c.fsType)
			disk := r.mountDisk(diskDevice, c.fsType, c.options)
			device, point := r.imageOn(disk, "image")
			open, err := os.Open(disk)
			r.NoError(err)
			defer func() { r.NoError(open.Close()) }()
			if c.outOfReach {
				r.NoError(unix.Unmount(disk, unix.MNT_DETACH))
			}
			paths := []string{point, r.bind(device, r.file("block"), false)}
			for _, path := range paths {
				r.NoError(r.Probe(r.ctx, path))
			}

			c.fail(r.rig, diskDevice, fmt.Sprintf("/proc/self/fd/%d", open.Fd()))
			for _, path := range paths {
				err := r.Probe(r.ctx, path)
				r.ErrorIs(err, mount.ErrDead)
				r.ErrorContains(err, filepath.Base(device))
			}
		})
	}
}

func TestAnImageThatIsMountedOverItsOwnDirectoryIsAlive(t *testing.T) {
	r := newDiskRig(t)
	_, point := r.imageOn(r.dir("home"), "image")
	r.NoError(os.WriteFile(point+"/image", nil, 0o600)) // which now has the name of the device's file
	home := r.bind(point, r.path("home"), false)
	r.NoError(r.Probe(r.ctx, home))
	r.NoError(r.unmount(home))
}

func TestADeviceThatHasGoneIsDead(t *testing.T) {
	r := newDiskRig(t)
	const experimentalMajor = 60 // which no driver has
	r.NoError(unix.Mknod(r.path("node"), unix.S_IFBLK|0o600, int(unix.Mkdev(experimentalMajor, 0))))
	r.ErrorIs(r.Probe(r.ctx, r.path("node")), mount.ErrDead)
}
