package mount_test

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestAHelperThatMountsNothingHasFailed(t *testing.T) {
	mounttest.KernelWithDisks(t) // without the right to mount ext4, the helper fails before it looks for the device
	eachVintage(t, func(t *testing.T, r *rig) {
		for _, target := range []string{r.dir("bare"), r.tmpfs("mounted", 0)} {
			err := r.Mount(r.ctx, mount.MountRequest{Source: r.path("missing"), Target: target, FSType: "ext4", Options: []string{"nofail"}})
			require.ErrorContains(t, err, "mounted nothing")
		}
	})
}

// The Interface is a fake, so that nothing reaches the kernel if the guard fails.
func TestTheRootIsNotUnmounted(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{Interface: mountutils.NewFakeMounter(nil)}))
	for _, path := range []string{"/", "/..", r.link("/", "root") + "/.."} {
		require.ErrorIs(t, r.unmount(path), fs.ErrInvalid, path)
	}
}

func TestAnUnbindableSourceIsNamed(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		source := r.tmpfs("source", 0)
		require.NoError(t, unix.Mount("", source, "", unix.MS_UNBINDABLE, ""))
		err := r.Bind(r.ctx, mount.BindRequest{Source: source, Target: r.dir("target")})
		require.ErrorIs(t, err, fs.ErrInvalid)
		assert.ErrorContains(t, err, "unbindable")
	})
}

func TestSetReadOnlyFindsASubmountAfterARename(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		top := r.tmpfs("top", 0)
		r.info(r.tmpfs("top/old/sub", 0))
		require.NoError(t, os.Rename(top+"/old", top+"/new"))
		require.NoError(t, r.SetReadOnly(r.ctx, top))
		assert.ErrorIs(t, write(top+"/new/sub"), unix.EROFS)
	})
}

func TestInspectFindsAWritableSubmountAfterARename(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		source := r.dir("source")
		r.dir("source/dir")
		r.dir("source/old/sub")
		target := r.bind(source, r.dir("target"), true)
		r.tmpfs("target/old/sub", 0)
		assert.True(t, r.info(target+"/dir").ReadOnly)
		require.NoError(t, os.Rename(source+"/old", source+"/dir/new"))
		require.NoError(t, write(target+"/dir/new/sub"))
		assert.False(t, r.info(target+"/dir").ReadOnly)
	})
}

func TestThawPassesOverWhatCannotBeFrozen(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	for _, path := range []string{r.root, r.file("file"), r.path("file/beneath")} {
		assert.NoError(t, r.Mounter.(mount.Disks).Thaw(r.ctx, path))
	}
}
