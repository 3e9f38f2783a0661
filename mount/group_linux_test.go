package mount_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

const gid = 4242

func (r *rig) stat(name string) (stat unix.Stat_t) {
	require.NoError(r.t, unix.Lstat(r.path(name), &stat))
	return stat
}

func (r *rig) setGroup(ctx context.Context) error {
	if err := os.Chown(r.root, -1, gid); err != nil {
		mounttest.Skip(r.t, "cannot give files to another group: "+err.Error())
	}
	return r.SetGroup(ctx, mount.GroupRequest{Path: r.path("v"), GID: gid})
}

func TestSetGroupChangesTheTreeAndNothingElse(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		deep := "v/" + strings.Repeat("d/", 40) + "f"
		r.file(deep)
		require.NoError(t, unix.Chmod(r.file("v/d/setuid"), 0o4755))
		require.NoError(t, unix.Mkfifo(r.path("v/pipe"), 0o400))
		r.link(r.file("outside/f"), "v/file link")
		r.link("../outside", "v/dir link")
		r.bind(r.path("outside"), r.dir("v/dir bind"), false)
		r.bind(r.path("outside/f"), r.file("v/file bind"), false)
		r.tmpfs("v/other", 0)
		r.file("v/other/f")
		untouched := map[string]unix.Stat_t{}
		for _, name := range []string{"outside", "outside/f", "v/other", "v/other/f", "v/file link"} {
			untouched[name] = r.stat(name)
		}
		require.NoError(t, r.setGroup(r.ctx))
		for name, mode := range map[string]uint32{"v": 0o2775, "v/d/d": 0o2775, deep: 0o664, "v/d/setuid": 0o4775, "v/pipe": 0o660} {
			require.EqualValues(t, gid, r.stat(name).Gid, name)
			require.Equal(t, mode, r.stat(name).Mode&0o7777, name)
		}
		for name, before := range untouched {
			require.Equal(t, before, r.stat(name), name)
		}

		require.NoError(t, os.Chown(r.path(deep), -1, 1))
		require.NoError(t, r.setGroup(r.ctx))
		require.EqualValues(t, 1, r.stat(deep).Gid, "the root matches, so there is no walk")
		require.NoError(t, unix.Chmod(r.path("v"), 0o775))
		require.NoError(t, r.setGroup(r.ctx))
		require.EqualValues(t, gid, r.stat(deep).Gid, "the root's mode counts too")
	})
}

func TestSetGroupStopsAtAnyStepAndResumes(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	names, seen := []string{"v/a", "v/b", "v/a/1", "v/a/2", "v/b/1", "v/f"}, map[int]bool{}
	changed := func() (n int) {
		for _, name := range names {
			if r.stat(name).Gid == gid {
				n++
			}
		}
		return n
	}
	for steps := 0; ; steps++ {
		require.NoError(t, os.RemoveAll(r.path("v")))
		for _, name := range names[2:] {
			r.file(name)
		}
		err := r.setGroup(&countdown{context.Background(), steps})
		if err == nil {
			break
		}
		require.ErrorIs(t, err, context.Canceled)
		require.NotEqualValues(t, gid, r.stat("v").Gid, "the root comes last")
		seen[changed()] = true
		require.NoError(t, r.setGroup(r.ctx))
		require.Equal(t, len(names), changed())
		require.EqualValues(t, gid, r.stat("v").Gid)
	}
	require.Len(t, seen, len(names)+1, "it can stop after each file")
}

func TestSetGroupReportsAnImmutableFile(t *testing.T) {
	const immutable = 0x10 // FS_IMMUTABLE_FL
	r := newRig(t, mount.New(mount.Config{}))
	f, err := os.Open(r.file("v/a/f"))
	require.NoError(t, err)
	defer func() { require.NoError(t, f.Close()) }()
	if err := unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, immutable); err != nil {
		mounttest.Skip(t, "cannot make a file immutable: "+err.Error())
	}
	for range 2 {
		err := r.setGroup(r.ctx)
		require.ErrorIs(t, err, unix.EPERM)
		require.ErrorContains(t, err, f.Name())
	}
	require.NoError(t, unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, 0))
	require.NoError(t, r.setGroup(r.ctx))
	require.EqualValues(t, gid, r.stat("v/a/f").Gid)
}

func TestWalksStayInsideATreeThatChanges(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	r.file("v/d/" + strings.Repeat("d/", 12) + "f")
	for i := range 50 {
		r.file(fmt.Sprint("outside/", i))
	}
	dir, link, brief := r.path("v/d"), r.link("../outside", "v/link"), r.path("v/brief")
	meanwhile(t, func() {
		_ = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE)
		_, _ = os.Mkdir(brief, 0o755), os.Remove(brief)
	})
	for range 300 {
		require.NoError(t, os.Chown(r.path("v"), -1, os.Getgid()))
		require.NoError(t, r.setGroup(r.ctx))
		usage, err := r.Usage(r.ctx, mount.UsageRequest{Path: r.path("v"), Walk: true})
		require.NoError(t, err)
		require.Less(t, usage.Inodes.Used, int64(50))
	}
	require.NotEqualValues(t, gid, r.stat("outside").Gid)
	require.NotEqualValues(t, gid, r.stat("outside/0").Gid)
}
