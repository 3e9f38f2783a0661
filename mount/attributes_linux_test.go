package mount_test

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestFlagsCoverSubmountsAndKeepWhatWasThere(t *testing.T) {
	statfsFlags := map[mount.Flags]int64{mount.NoSuid: unix.ST_NOSUID, mount.NoDev: unix.ST_NODEV, mount.NoExec: unix.ST_NOEXEC}
	eachVintage(t, func(t *testing.T, r *rig) {
		source := r.tmpfs("source", unix.MS_NOATIME)
		r.tmpfs("source/sub", unix.MS_RDONLY|unix.MS_NODEV)
		r.tmpfs("source/stack", 0)
		r.tmpfs("source/stack", 0)
		require.NoError(t, unix.Mount("", r.tmpfs("shared", 0), "", unix.MS_SHARED, ""))
		for _, target := range []string{r.dir("target"), r.dir("shared/target")} {
			for flag, bit := range statfsFlags {
				require.NoError(t, r.Bind(r.ctx, mount.BindRequest{Source: source, Target: target, Flags: flag}))
				assert.Equal(t, flag, r.info(target).Flags)
				for _, sub := range []string{"", "/sub", "/stack"} {
					var was, is unix.Statfs_t
					require.NoError(t, errors.Join(unix.Statfs(source+sub, &was), unix.Statfs(target+sub, &is)))
					assert.Equal(t, was.Flags|bit, is.Flags)
				}
				require.NoError(t, r.unmount(target))
			}
		}
		assert.Zero(t, r.info(source).Flags)
	})
}

func TestInspectReportsOnlyWhatHoldsBeneathToo(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		ctx := t.Context()
		source := filepath.Join(m.Dir(), "source")
		inspect := func(path string) mount.Info {
			info, err := m.Inspect(ctx, path)
			require.NoError(t, err)
			return info
		}
		require.NoError(t, mount.EnsureMount(ctx, m, mount.MountRequest{Source: "a", Target: source, FSType: "tmpfs", Options: []string{"nosuid,noexec"}}))
		assert.Equal(t, mount.NoSuid|mount.NoExec, inspect(source).Flags)
		require.NoError(t, os.Mkdir(m.Resolve(source)+"/sub", 0o755))
		require.NoError(t, m.Mount(ctx, mount.MountRequest{Source: "b", Target: source + "/sub", FSType: "tmpfs", Options: []string{"nosuid"}}))
		assert.Equal(t, mount.NoSuid, inspect(source).Flags)

		req := mount.BindRequest{Source: source, Target: filepath.Join(m.Dir(), "target"), Flags: mount.NoExec}
		require.NoError(t, mount.EnsureBind(ctx, m, req))
		require.NoError(t, mount.EnsureBind(ctx, m, req))
		assert.Equal(t, mount.NoSuid|mount.NoExec, inspect(req.Target).Flags)
		assert.False(t, inspect(req.Target).IDMapped)
		req.Flags = mount.NoDev
		assert.ErrorIs(t, mount.EnsureBind(ctx, m, req), mount.ErrMounted)
	})
}

func ownerOf(t *testing.T, path string) mount.Owner {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	return mount.Owner{UID: int64(stat.Uid), GID: int64(stat.Gid)}
}

// needOtherUsers skips a test in a user namespace that has only root.
func needOtherUsers(t *testing.T, r *rig) {
	if err := os.Chown(r.file("probe"), 100000, 100000); err != nil {
		mounttest.Skip(t, "there are no other users: "+err.Error())
	}
}

func TestIDMap(t *testing.T) {
	for name, m := range mount.Vintages() {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, m)
			needOtherUsers(t, r)
			r.tmpfs("source/sub", 0)
			file := r.file("source/sub/file")
			req := mount.BindRequest{Source: r.path("source"), Target: r.dir("target"), IDMap: mount.IDMap{Host: 100000, Count: 10}}
			err := r.Bind(r.ctx, req)
			if name == "5.4" {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				assert.Empty(t, r.mountsAt(req.Target))
				return
			}
			if errors.Is(err, errors.ErrUnsupported) {
				mounttest.Skip(t, err.Error())
			}
			require.NoError(t, err)
			assert.True(t, r.info(req.Target).IDMapped)
			assert.Equal(t, mount.Owner{UID: 100000, GID: 100000}, ownerOf(t, req.Target+"/sub/file"))
			assert.Equal(t, mount.Owner{}, ownerOf(t, file))
			require.NoError(t, r.unmount(req.Target))

			require.NoError(t, unix.Mount("ramfs", r.dir("source/ram"), "ramfs", 0, ""))
			require.ErrorIs(t, r.Bind(r.ctx, req), errors.ErrUnsupported)
			for _, req.IDMap = range []mount.IDMap{{Host: 1}, {Host: math.MaxUint32, Count: 1}, {Inside: 2, Count: math.MaxUint32 - 1}} {
				require.ErrorIs(t, r.Bind(r.ctx, req), fs.ErrInvalid)
			}
			assert.Empty(t, r.mountsAt(req.Target))
		})
	}
}

func TestOnlyAnEmptyDirectoryIsGivenAway(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		needOtherUsers(t, r)
		r.dir("source/formatted/lost+found")
		r.file("source/repaired/lost+found/#12")
		r.file("source/odd/lost+found")
		r.file("source/used/.hidden")
		r.file("source/file")
		owner := mount.Owner{UID: 999, GID: 998}
		for sub, want := range map[string]mount.Owner{"new/deep": owner, "formatted": owner, "repaired": {}, "odd": {}, "used": {}, "file": {}} {
			target := r.path("target-" + filepath.Base(sub))
			require.NoError(t, r.Bind(r.ctx, mount.BindRequest{Source: r.path("source"), SubPath: sub, Target: target, OwnerIfEmpty: &owner}))
			assert.Equal(t, want, ownerOf(t, target), sub)
		}
		assert.Equal(t, mount.Owner{}, ownerOf(t, r.path("source/new")))
	})
}
