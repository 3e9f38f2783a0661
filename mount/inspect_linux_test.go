package mount_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/pprof"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestInspectKnowsBindsOnTheSameFilesystem(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		for source, target := range map[string]string{r.dir("d"): r.dir("d (deleted)"), r.file("f"): r.file("f2")} {
			bare := r.info(target)
			bound := r.info(r.bind(source, target, false))
			assert.False(t, bare.Mounted)
			assert.True(t, bound.Mounted)
			assert.NotEqual(t, bare.MountID, bound.MountID)
			assert.NotEqual(t, bare.FileID, bound.FileID)
			assert.Equal(t, r.info(source).FileID, bound.FileID)
			require.NoError(t, os.Remove(source))
			assert.Equal(t, bound, r.info(target), "a bind outlives its source")
			require.NoError(t, r.unmount(target))
			assert.Equal(t, bare, r.info(target))
		}
		assert.Zero(t, r.info(r.path("f2/beneath a file")))
	})
}

func TestReadOnlyMeansNothingBeneathIsWritable(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		source := r.tmpfs("source", 0)
		r.dir("source/v1")
		r.dir("source/v10")
		target := r.bind(source, r.dir("target"), false)
		require.NoError(t, unix.Mount("", source, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		assert.True(t, r.info(target).ReadOnly, "by its filesystem")
		r.tmpfs("target/v10", 0)
		assert.False(t, r.info(target).ReadOnly)
		assert.True(t, r.info(target+"/v1").ReadOnly)
		r.tmpfs("target/v10", unix.MS_RDONLY)
		assert.True(t, r.info(target).ReadOnly, "the writable layer is covered")
	})
}

func TestAWritableSubmountIsFoundAmongMany(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	for i := range 150 {
		r.tmpfs(fmt.Sprint("source/", i), 0)
	}
	target := r.bind(r.path("source"), r.dir("target"), true)
	assert.True(t, r.info(target).ReadOnly)
	r.tmpfs("target/0", 0)
	assert.False(t, r.info(target).ReadOnly)
}

func TestABlockDeviceSpeaksForItself(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		for _, readOnly := range []bool{false, true} {
			device, err := r.machine.NewDevice(1<<20, readOnly)
			if errors.Is(err, errors.ErrUnsupported) {
				mounttest.Skip(t, err.Error())
			}
			require.NoError(t, err)
			info := r.info(r.bind(device, r.file(fmt.Sprint("bind", readOnly)), !readOnly))
			assert.Equal(t, mount.BlockDevice, info.Kind)
			assert.Equal(t, readOnly, info.ReadOnly)
			var stat unix.Stat_t
			require.NoError(t, unix.Stat(device, &stat))
			node := r.path(fmt.Sprint("node", readOnly))
			require.NoError(t, unix.Mknod(node, unix.S_IFBLK|0o600, int(stat.Rdev)))
			assert.Equal(t, info.FileID, r.info(node).FileID)
		}
	})
}

func TestOldKernelsReadTheTableOncePerChange(t *testing.T) {
	m := mount.Vintages()["5.4"]
	r := newRig(t, m)
	path := r.tmpfs("v", 0)
	// The namespace is the whole process's, so changes that are not this test's are counted too.
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	defer func() { _ = unix.Close(table) }()
	before, changes := mount.TableReads(m), 1
	for range 10000 {
		require.False(t, r.info(path).ReadOnly)
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, 0); n > 0 || err != nil {
			changes++
		}
	}
	assert.InDelta(t, before+1, mount.TableReads(m), float64(changes-1))
	require.NoError(t, unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	assert.True(t, r.info(path).ReadOnly)
}

func TestListDecodesNamesAndResolvesLinks(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	hidden := r.tmpfs("v1/sub", 0)
	v1 := r.tmpfs("v1", unix.MS_NOSUID)
	require.NoError(t, unix.Mount("odd - source\\", v1, "tmpfs", unix.MS_NOEXEC, ""))
	require.NoError(t, unix.Mount("", r.dir("v10"), "tmpfs", 0, ""))
	r.mountsAt(v1)
	require.NoError(t, unix.Mount("", v1, "", unix.MS_SHARED, ""))
	entries, err := r.List(r.ctx, r.link("v1", "link"))
	require.NoError(t, err)
	assert.Equal(t, []mount.Entry{
		{Path: v1, FSType: "tmpfs", Source: "tmpfs", Options: []string{"rw", "nosuid", "relatime"}},
		{Path: v1, FSType: "tmpfs", Source: "odd - source\\", Options: []string{"rw", "noexec", "relatime"}, Shared: true},
		{Path: hidden, FSType: "tmpfs", Source: "tmpfs", Options: []string{"rw", "relatime"}},
	}, entries)
	assert.Empty(t, r.mountsAt(r.path("missing")))
	assert.Contains(t, r.mountsAt("/"), r.path("v10"))
}

func TestAnswersHoldUnderMountChurn(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		var want []string
		for i := range 100 {
			want = append(want, r.tmpfs(fmt.Sprintf("stable/%03d", i), 0))
		}
		churn := r.dir("churn")
		defer meanwhile(t, func() {
			assert.NoError(t, unix.Mount("tmpfs", churn, "tmpfs", 0, ""))
			assert.NoError(t, unix.Unmount(churn, unix.MNT_DETACH))
		})()
		for _, path := range want[:40] {
			require.Equal(t, want, r.mountsAt(r.path("stable")))
			require.True(t, r.info(path).Mounted)
			require.Equal(t, mount.Directory, r.info(churn).Kind)
		}
	})
}

func TestAHungMountCostsOneThreadAndBlocksNothing(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		path, kill := r.silentFUSE(os.Getuid())
		err := r.Probe(r.within(50*time.Millisecond), path)
		require.ErrorIs(t, err, mount.ErrHung)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		threads := pprof.Lookup("threadcreate")
		before := threads.Count()
		for range 50 {
			errs := make(chan error)
			for range 20 {
				go func() { errs <- r.Probe(r.within(2*time.Millisecond), path) }()
			}
			for range 20 {
				require.ErrorIs(t, <-errs, mount.ErrHung)
			}
		}
		assert.Less(t, threads.Count(), before+20)
		r.awaitOutstanding(1)

		assert.True(t, r.info(path).Mounted)
		assert.Equal(t, []string{path}, r.mountsAt(path))
		require.ErrorIs(t, r.RemoveAll(r.ctx, path), mount.ErrMounted)
		require.ErrorIs(t, r.Remove(r.ctx, path), mount.ErrMounted)
		require.NoError(t, r.unmount(path))
		require.NoError(t, r.Probe(r.within(10*time.Second), r.tmpfs("v", 0)))
		kill()
		r.awaitOutstanding(0)
	})
}

func TestALookupInsideAHungMountEndsWithItsContext(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	path, kill := r.silentFUSE(os.Getuid())
	for range 10 {
		_, err := r.Inspect(r.within(5*time.Millisecond), path+"/inside")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, r.RemoveAll(r.within(5*time.Millisecond), path+"/inside"), context.DeadlineExceeded)
	}
	r.awaitOutstanding(2)
	kill()
	r.awaitOutstanding(0)
}

func TestADeadMountIsSeenAndCleared(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		path, kill := r.silentFUSE(os.Getuid())
		alive := r.info(path)
		kill()
		require.ErrorIs(t, r.Probe(r.ctx, path), mount.ErrDead)
		assert.Equal(t, alive, r.info(path))
		require.NoError(t, mount.Clear(r.ctx, r, path))
		assert.ErrorIs(t, r.Probe(r.ctx, path), fs.ErrNotExist)
	})
}

func TestAMountThatRefusesStatIsSeenAndCleared(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		path, _ := r.silentFUSE(os.Getuid() + 1)
		_, err := os.Stat(path)
		require.ErrorIs(t, err, fs.ErrPermission)
		info := r.info(path)
		assert.True(t, info.Mounted)
		assert.Equal(t, mount.Directory, info.Kind)
		require.NoError(t, mount.Clear(r.ctx, r, path))
		assert.Zero(t, r.info(path))
	})
}

func BenchmarkMounter(b *testing.B) {
	for _, others := range []int{0, 5000} {
		b.Run(fmt.Sprint(others, " other mounts"), func(b *testing.B) {
			r := newRig(b, mount.New(mount.Config{}))
			source := r.dir("source")
			for i := range others {
				r.bind(source, r.dir(fmt.Sprint("other/", i)), false)
			}
			rw, ro := r.bind(source, r.dir("rw"), false), r.bind(source, r.dir("ro"), true)
			bench := func(name string, op func()) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						op()
					}
				})
			}
			bench("inspect", func() { _, _ = r.Inspect(r.ctx, rw) })
			bench("inspect read-only", func() { _, _ = r.Inspect(r.ctx, ro) })
			bench("list", func() { _, _ = r.List(r.ctx, rw) })
			bench("probe", func() { _ = r.Probe(r.ctx, rw) })
			bench("lifecycle", func() { lifecycle(r, source, false) })
			bench("lifecycle read-only", func() { lifecycle(r, source, true) })
		})
	}
}

// Before Linux 6.8 a new mount gets the number of the last one that went.
func TestAnotherMountInTheSamePlaceIsToldApart(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		target := r.dir("target")
		var earlier []uint64
		for _, name := range []string{"a", "b", "c", "d"} {
			info := r.info(r.bind(r.dir(name), target, false))
			assert.True(t, info.IsOn(info.MountID))
			assert.False(t, slices.ContainsFunc(earlier, info.IsOn))
			earlier = append(earlier, info.MountID)
			require.NoError(t, r.unmount(target))
		}
	})
	marked := mount.Info{MountID: 1<<63 | 77<<32 | 412}
	assert.True(t, marked.IsOn(412), "the kernel's own number, as older records have it")
	assert.False(t, marked.IsOn(413))
}
