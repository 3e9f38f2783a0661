package mount_test

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestReadOnlyBindIsNeverWritable(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	if errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		mounttest.Skip(t, "the kernel has no mount_setattr")
	}
	// Neither exists in the bare target, so a write can succeed only through the bind.
	r.dir("source/own")
	r.tmpfs("source/sub", 0)
	target := r.dir("target")
	var written, refused atomic.Int64
	stop := meanwhile(t, func() {
		for _, dir := range []string{"/own", "/sub"} {
			if err := write(target + dir); err == nil {
				written.Add(1)
			} else if errors.Is(err, unix.EROFS) {
				refused.Add(1)
			}
		}
	})
	for i := 0; i < 200 || refused.Load() == 0 && written.Load() == 0; i++ {
		r.bind(r.path("source"), target, true)
		require.NoError(t, r.Unmount(r.ctx, mount.UnmountRequest{Target: target, Lazy: true}))
	}
	stop()
	assert.Zero(t, written.Load())
}

func TestReadOnlyCoversSubmountsAndKeepsFlags(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		source := r.tmpfs("source", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME)
		r.tmpfs("source/sub", unix.MS_NOEXEC|unix.MS_STRICTATIME|unix.MS_NODIRATIME)
		r.tmpfs("source/stack/hidden", 0)
		r.tmpfs("source/stack", 0)
		r.tmpfs("source/stack", unix.MS_NOSUID)
		late := r.bind(source, r.dir("late"), false)
		assert.False(t, r.info(late).ReadOnly)
		require.NoError(t, r.SetReadOnly(r.ctx, late))
		for _, target := range []string{late, r.bind(source, r.dir("early"), true)} {
			assert.True(t, r.info(target).ReadOnly)
			for _, sub := range []string{"", "/sub", "/stack"} {
				require.ErrorIs(t, write(target+sub), unix.EROFS)
				require.NoError(t, write(source+sub))
				var was, is unix.Statfs_t
				require.NoError(t, errors.Join(unix.Statfs(source+sub, &was), unix.Statfs(target+sub, &is)))
				assert.Equal(t, was.Flags|unix.ST_RDONLY, is.Flags)
			}
			require.NoError(t, r.unmount(target))
			assert.Empty(t, r.mountsAt(target))
		}
	})
}

func TestUnmountLeavesTheSourcesSubmountsUnderASharedParent(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		require.NoError(t, unix.Mount("", r.root, "", unix.MS_SHARED, ""))
		r.tmpfs("source/sub", 0)
		r.tmpfs("source/sub/deeper", 0)
		canary := r.file("source/sub/deeper/canary")
		for _, lazy := range []bool{false, true} {
			target := r.bind(r.path("source"), r.dir("target"), lazy)
			require.FileExists(t, target+"/sub/deeper/canary")
			require.NoError(t, r.Unmount(r.ctx, mount.UnmountRequest{Target: target, Lazy: lazy}))
			assert.Empty(t, r.mountsAt(target))
			require.FileExists(t, canary)
		}
	})
}

func TestNoFinalSymlinkIsFollowed(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		victim := r.tmpfs("victim", 0)
		link := r.link(victim, "link")
		for _, path := range []string{link, link + "/", link + "/./"} {
			assert.Equal(t, victim, r.info(path).Link)
			require.ErrorIs(t, r.Bind(r.ctx, mount.BindRequest{Source: r.dir("source"), Target: path}), fs.ErrInvalid)
			require.ErrorIs(t, r.Mount(r.ctx, mount.MountRequest{Target: path, FSType: "tmpfs"}), fs.ErrInvalid)
			require.ErrorIs(t, r.SetReadOnly(r.ctx, path), fs.ErrInvalid)
			require.NoError(t, r.unmount(path))
		}
		assert.Equal(t, []string{victim}, r.mountsAt(victim))
		assert.NoError(t, write(victim))
	})
}

func TestBusyMountsAreNamedAndKept(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		top, sub := r.tmpfs("top", 0), r.tmpfs("top/sub", 0)
		f, err := os.Create(sub + "/open")
		require.NoError(t, err)
		require.ErrorIs(t, r.SetReadOnly(r.ctx, sub), mount.ErrBusy)
		assert.Equal(t, &fs.PathError{Op: "unmount", Path: sub, Err: mount.ErrBusy}, r.unmount(top))
		assert.Equal(t, []string{top, sub}, r.mountsAt(top))
		require.NoError(t, f.Close())
		require.NoError(t, r.unmount(top))
		assert.Empty(t, r.mountsAt(top))
	})
}

func TestUnmountFindsASubmountAfterARename(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		top := r.tmpfs("top", 0)
		r.info(r.tmpfs("top/old/sub", 0))
		require.NoError(t, os.Rename(top+"/old", top+"/new"))
		assert.True(t, r.info(top+"/new/sub").Mounted)
		require.NoError(t, os.Rename(top+"/new", top+"/newer"))
		require.NoError(t, r.unmount(top))
		assert.Empty(t, r.mountsAt(top))
	})
}

func TestALifecycleDoesNotReadTheMountTable(t *testing.T) {
	m := mount.New(mount.Config{})
	r := newRig(t, m)
	r.needStatmount()
	before := mount.TableReads(m)
	lifecycle(r, r.dir("source"), true)
	assert.Equal(t, before, mount.TableReads(m))
}

func lifecycle(r *rig, source string, readOnly bool) {
	target := r.path("target")
	require.NoError(r.t, mount.EnsureBind(r.ctx, r, mount.BindRequest{Source: source, Target: target, ReadOnly: readOnly}))
	require.Equal(r.t, readOnly, r.info(target).ReadOnly)
	require.NoError(r.t, r.Probe(r.within(time.Minute), target))
	require.NoError(r.t, mount.Clear(r.ctx, r, target))
}
