package mount_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

func TestDeletionStopsAtEveryKindOfMount(t *testing.T) {
	eachVintage(t, func(t *testing.T, r *rig) {
		canary := r.file("outside/canary")
		for _, mountInside := range []func() (point, canary string){
			func() (string, string) { return r.tmpfs("tree/a/m", 0), r.file("tree/a/m/canary") },
			func() (string, string) { return r.bind(r.path("outside"), r.dir("tree/a/m"), false), canary },
			func() (string, string) { return r.bind(canary, r.file("tree/a/m"), false), canary },
		} {
			point, canary := mountInside()
			inTheWay := &fs.PathError{Op: "remove", Path: point, Err: mount.ErrMounted}
			assert.Equal(t, inTheWay, r.RemoveAll(r.ctx, r.path("tree")))
			assert.Equal(t, inTheWay, r.RemoveAll(r.ctx, point))
			assert.Equal(t, inTheWay, r.Remove(r.ctx, point))
			require.FileExists(t, canary)
			require.NoError(t, r.unmount(point))
			r.link(r.path("outside"), "tree/link")
			require.NoError(t, r.RemoveAll(r.ctx, r.path("tree")))
			assert.NoDirExists(t, r.path("tree"))
		}
		require.NoError(t, r.RemoveAll(r.ctx, r.link("outside", "link")+"/"))
		require.ErrorIs(t, r.RemoveAll(r.ctx, r.dir("outside/sub")+"/.."), fs.ErrInvalid)
		require.NoError(t, r.RemoveAll(r.ctx, r.path("no/such/tree")))
		assert.FileExists(t, canary)
	})
}

func TestRemoveKeepsData(t *testing.T) {
	m, dir := mount.New(mount.Config{}), t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/data", []byte("x"), 0o600))
	require.ErrorIs(t, m.Remove(t.Context(), dir+"/data"), mount.ErrNotEmpty)
	require.ErrorIs(t, m.Remove(t.Context(), dir), mount.ErrNotEmpty)
	require.NoError(t, os.Truncate(dir+"/data", 0))
	require.NoError(t, errors.Join(m.Remove(t.Context(), dir+"/data"), m.Remove(t.Context(), dir), m.Remove(t.Context(), dir)))
	assert.NoDirExists(t, dir)
}

func TestRemoveAllOpensLockedDirectories(t *testing.T) {
	tree := t.TempDir() + "/tree"
	require.NoError(t, os.MkdirAll(tree+"/a/b", 0o700))
	require.NoError(t, errors.Join(write(tree+"/a/b"), os.Chmod(tree+"/a/b", 0o500), os.Chmod(tree+"/a", 0), os.Chmod(tree, 0o500)))
	done := make(chan error)
	go func() {
		// Root ignores modes, so use a thread without capabilities; it ends with this
		// goroutine. A context that cannot end keeps the work on it.
		runtime.LockOSThread()
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])
		done <- errors.Join(err, mount.New(mount.Config{}).RemoveAll(context.Background(), tree))
	}()
	require.NoError(t, <-done)
	assert.NoDirExists(t, tree)
}

// deepTree makes a chain of directories, with a branch to either side of each link.
func deepTree(r *rig, depth int) string {
	fd, err := unix.Open(r.dir("tree"), unix.O_PATH|unix.O_CLOEXEC, 0)
	require.NoError(r.t, err)
	for range depth {
		require.NoError(r.t, errors.Join(unix.Mkdirat(fd, "a", 0o700), unix.Mkdirat(fd, "b", 0o700), unix.Mkdirat(fd, "c", 0o700)))
		next, err := unix.Openat(fd, "b", unix.O_PATH|unix.O_CLOEXEC, 0)
		require.NoError(r.t, errors.Join(err, unix.Close(fd)))
		fd = next
	}
	require.NoError(r.t, unix.Close(fd))
	return r.path("tree")
}

func TestRemoveAllNeedsFewDescriptorsForADeepTree(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	tree := deepTree(r, 5000)
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	// The Mounters of earlier tests hold a descriptor each until they are collected.
	open, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(len(open)) + 56, Max: limit.Max}))
	err = r.RemoveAll(r.ctx, tree)
	require.NoError(t, errors.Join(err, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)))
	assert.NoDirExists(t, tree)
}

// countdown is a context that ends after it has been asked some number of times.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestRemoveAllStopsWhenCancelledAndClosesEverything(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	tree := deepTree(r, 100)
	require.ErrorIs(t, r.RemoveAll(&countdown{context.Background(), 50}, tree), context.Canceled)
	assert.DirExists(t, tree)
	assert.NoError(t, r.unmount(r.root), "a descriptor left open would keep it busy")
}

func BenchmarkRemoveAll(b *testing.B) {
	for _, depth := range []int{1000, 10000} {
		b.Run(fmt.Sprint("depth ", depth), func(b *testing.B) {
			r := newRig(b, mount.New(mount.Config{}))
			for b.Loop() {
				b.StopTimer()
				tree := deepTree(r, depth)
				b.StartTimer()
				require.NoError(b, r.RemoveAll(r.ctx, tree))
			}
		})
	}
}
