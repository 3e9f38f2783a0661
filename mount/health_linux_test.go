package mount_test

import (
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
