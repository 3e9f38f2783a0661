package mount_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// rig is a Mounter under test and a tmpfs to work in, whose name needs every escape.
// It sets the scene by system calls of its own.
type rig struct {
	mount.Mounter
	t       testing.TB
	ctx     context.Context
	machine mounttest.Machine
	root    string
}

func newRig(t testing.TB, m mount.Mounter) *rig {
	machine := mounttest.Kernel(t)
	r := &rig{Mounter: m, t: t, ctx: t.Context(), machine: machine, root: machine.Dir()}
	r.root = r.tmpfs("a - b\tc\nd\\040", 0)
	return r
}

func eachVintage(t *testing.T, test func(t *testing.T, r *rig)) {
	for name, m := range mount.Vintages() {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, m)) })
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.root, name) }

func (r *rig) dir(name string) string {
	require.NoError(r.t, os.MkdirAll(r.path(name), 0o755))
	return r.path(name)
}

func (r *rig) file(name string) string {
	r.dir(filepath.Dir(name))
	require.NoError(r.t, os.WriteFile(r.path(name), []byte("canary"), 0o644))
	return r.path(name)
}

func (r *rig) link(to, name string) string {
	require.NoError(r.t, os.Symlink(to, r.path(name)))
	return r.path(name)
}

func (r *rig) tmpfs(name string, flags uintptr) string {
	require.NoError(r.t, unix.Mount("tmpfs", r.dir(name), "tmpfs", flags, ""))
	return r.path(name)
}

// silentFUSE mounts, at "v", a filesystem that never answers. It is dead after kill.
func (r *rig) silentFUSE(owner int) (path string, kill func()) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		mounttest.Skip(r.t, "no /dev/fuse: "+err.Error())
	}
	kill = sync.OnceFunc(func() { _ = unix.Close(fd) })
	r.t.Cleanup(kill)
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d", fd, owner, os.Getgid())
	if err := unix.Mount("silent", r.dir("v"), "fuse", 0, options); err != nil {
		mounttest.Skip(r.t, "cannot mount FUSE: "+err.Error())
	}
	return r.path("v"), kill
}

func (r *rig) bind(source, target string, readOnly bool) string {
	r.t.Helper()
	require.NoError(r.t, r.Bind(r.ctx, mount.BindRequest{Source: source, Target: target, ReadOnly: readOnly}))
	return target
}

func (r *rig) unmount(target string) error {
	return r.Unmount(r.ctx, mount.UnmountRequest{Target: target})
}

func (r *rig) info(path string) mount.Info {
	r.t.Helper()
	info, err := r.Inspect(r.ctx, path)
	require.NoError(r.t, err)
	return info
}

func (r *rig) mountsAt(dir string) (paths []string) {
	entries, err := r.List(r.ctx, dir)
	require.NoError(r.t, err)
	for _, e := range entries {
		paths = append(paths, e.Path)
	}
	return paths
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) awaitOutstanding(n int) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return mount.Outstanding(r.Mounter) == n }, 10*time.Second, time.Millisecond)
}

func (r *rig) needStatmount() {
	if !mount.HasStatmount(r.root) {
		mounttest.Skip(r.t, "the kernel has no statmount")
	}
}

func write(dir string) error { return os.WriteFile(dir+"/written", nil, 0o644) }

// meanwhile repeats step until stop is called.
func meanwhile(t testing.TB, step func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			step()
		}
	})
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}
