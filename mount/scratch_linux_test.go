package mount_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

func TestAReadOnlyBindIsReadOnlyWhereItPropagates(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		require.NoError(t, unix.Mount("", r.root, "", unix.MS_SHARED, ""))
		source := r.tmpfs("source", 0)
		r.tmpfs("source/sub", 0)
		other := exec.CommandContext(r.ctx, "sleep", "60")
		other.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
		require.NoError(t, other.Start())
		t.Cleanup(func() { _ = other.Wait() })
		there := fmt.Sprintf("/proc/%d/root", other.Process.Pid)

		dir := r.bind(source, r.dir("targets/dir"), true)
		file := r.bind(r.file("source/file"), r.file("targets/file"), true)
		for _, root := range []string{"", there} {
			assert.ErrorIs(t, write(root+dir), unix.EROFS)
			assert.ErrorIs(t, write(root+dir+"/sub"), unix.EROFS)
			assert.ErrorIs(t, os.WriteFile(root+file, nil, 0), unix.EROFS)
			assert.NoError(t, write(root+source+"/sub"))
		}
		assert.Equal(t, []string{dir, dir + "/sub", file}, r.mountsAt(r.path("targets")))
		names, err := os.ReadDir(r.path("targets"))
		require.NoError(t, err)
		assert.Len(t, names, 2)

		require.NoError(t, r.unmount(dir))
		assert.FileExists(t, source+"/sub/written")
		assert.NoFileExists(t, there+dir+"/file")
	})
}

func TestAScratchMountLeftByACrashGoesWithItsTarget(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	require.NoError(t, unix.Mount("", r.root, "", unix.MS_SHARED, ""))
	r.tmpfs("source/sub", 0)
	canary := r.file("source/sub/canary")
	target := r.dir("targets/v")
	scratch := "targets/" + filepath.Base(mount.ScratchPath(target))
	r.tmpfs(scratch, 0)
	require.NoError(t, unix.Mount(r.path("source"), r.dir(scratch+"/source"), "", unix.MS_BIND|unix.MS_REC, ""))

	require.NoError(t, mount.Clear(r.ctx, r, target))
	assert.NoError(t, os.Remove(r.path("targets")))
	assert.FileExists(t, canary)
}
