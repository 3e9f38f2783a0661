package mount_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

func (r *rig) bindSub(sub string) error {
	return r.Bind(r.ctx, mount.BindRequest{Source: r.path("v"), SubPath: sub, Target: r.path("t")})
}

func TestSubPathsStayInside(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		outside := r.dir("outside")
		r.file("v/a/f")
		r.link(outside, "v/absolute")
		r.link("../../outside", "v/a/relative")
		r.link("a/relative", "v/chain")
		r.link("../outside/new", "v/dangling")
		r.link("missing/../../outside", "v/detour")
		r.link("../v/a", "v/back")
		for _, sub := range []string{"..", "a/../../outside", outside, "absolute", "a/relative", "chain", "dangling", "detour", "back"} {
			require.ErrorIs(t, r.bindSub(sub), fs.ErrInvalid, sub)
			require.ErrorIs(t, r.bindSub(sub+"/new"), fs.ErrInvalid, sub)
		}
		r.link("loop", "v/loop")
		require.ErrorIs(t, r.bindSub("loop"), unix.ELOOP)
		require.ErrorIs(t, r.bindSub("a/f/x"), unix.ENOTDIR)
		require.Zero(t, r.info(r.path("t")))
		require.NoError(t, os.Remove(outside), "it must be empty")

		r.link("../a/f", "v/a/inside")
		require.NoError(t, r.bindSub("a/inside"))
		require.Equal(t, r.info(r.path("v/a/f")).FileID, r.info(r.path("t")).FileID)
	})
}

func TestMissingSubPathsGetTheSourcesMode(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		require.NoError(t, unix.Chmod(r.dir("v"), 0o2777))
		require.NoError(t, r.bindSub("a/b"))
		for _, name := range []string{"v/a", "v/a/b", "t"} {
			require.EqualValues(t, 0o2777, r.stat(name).Mode&0o7777, name)
		}
	})
}

func TestASubPathSwappedWithALinkStaysInside(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		outside, dir := r.dir("outside/old"), r.dir("v/d")
		r.dir("v/d/old")
		link := r.link("../outside", "v/link")
		// It gives the directory's contents a name that is never swapped.
		steady := r.bind(dir, r.dir("steady"), false)
		swap := func() { _ = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE) }
		stop := meanwhile(t, swap)
		bound, refused := 0, 0
		for i := 0; i < 1000 || bound == 0 || refused == 0; i++ {
			require.Less(t, i, 100_000, "the swap never showed")
			rest := []string{"", "/old", fmt.Sprint("/new", i)}[i%3]
			err := r.bindSub("d" + rest)
			if errors.Is(err, fs.ErrInvalid) {
				refused++
				continue
			}
			bound++
			require.NoError(t, err)
			require.Equal(t, r.stat("steady"+rest).Ino, r.stat("t").Ino)
			require.NoError(t, unix.Unmount(r.path("t"), unix.MNT_DETACH))
		}
		stop()
		require.NoError(t, r.unmount(steady))
		require.NoError(t, errors.Join(os.Remove(outside), os.Remove(r.path("outside"))), "they must be empty")
	})
}
