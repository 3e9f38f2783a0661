package mounttest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestFaultsStrikeOnlyWhereAndAsOftenAsAsked(t *testing.T) {
	f := mounttest.New(t)
	r := newRig(t, f, "v1/sub", "v10")
	f.Fail(mounttest.Fault{Op: mounttest.OpMount, Path: r.at("v1"), Err: syscall.ENOSPC, Times: 2})
	r.NoError(r.tmpfs("v10"))
	r.ErrorIs(r.tmpfs("v1"), syscall.ENOSPC)
	r.ErrorIs(r.tmpfs("v1/sub"), syscall.ENOSPC)
	r.Empty(r.mounts("v1"))
	r.NoError(r.tmpfs("v1"))

	f.Fail(mounttest.Fault{Op: mounttest.OpUnmount, Times: 1, After: true})
	r.ErrorIs(r.unmount("v1"), syscall.EIO)
	r.Empty(r.mounts("v1"))

	cancel := f.Fail(mounttest.Fault{})
	for range 3 {
		r.ErrorIs(r.unmount("v10"), syscall.EIO)
		_, err := f.BootID()
		r.ErrorIs(err, syscall.EIO)
	}
	r.NoError(r.write("v10/f", "the test's own controls still work"))
	cancel()
	r.NoError(r.unmount("v10"))
}

func TestASourceShowsTheSameFilesAgain(t *testing.T) {
	dir := t.TempDir()
	start := func(source string) rig {
		r := newRig(t, mounttest.NewAt(dir), "a")
		r.NoError(r.m.Mount(t.Context(), mount.MountRequest{Source: source, Target: r.at("a"), FSType: "nfs", Options: []string{`context="a,b"`}}))
		return r
	}
	r := start("server:/one")
	r.NoError(r.write("a/f", "data"))
	r.NoFileExists(r.at("a/f"))
	r.FileExists(r.m.Resolve(r.at("a/f")))
	r.NoError(r.m.Reboot())
	r.Equal("data", start("server:/one").read("a/f"))
	r.Zero(start("server:/two").inspect("a/f"))
}

func TestTheFakeIsSafeForConcurrentUse(t *testing.T) {
	r := newRig(t, mounttest.New(t), "src")
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			for range 20 {
				assert.NoError(t, r.ensureBind("src", fmt.Sprint(i), true))
				assert.Contains(t, r.mounts(""), fmt.Sprint(i))
				assert.NoError(t, mount.Clear(t.Context(), r.m, r.at(fmt.Sprint(i))))
			}
		})
	}
	wg.Wait()
	r.Empty(r.mounts(""))
}

func BenchmarkBindInspectUnmount(b *testing.B) {
	for _, others := range []int{1, 10000} {
		b.Run(fmt.Sprint(others), func(b *testing.B) {
			f, ctx := mounttest.New(b), b.Context()
			req := mount.BindRequest{Source: filepath.Join(f.Dir(), "src")}
			require.NoError(b, os.Mkdir(req.Source, 0o750))
			for i := range others {
				req.Target = filepath.Join(f.Dir(), fmt.Sprint(i))
				require.NoError(b, mount.EnsureBind(ctx, f, req))
			}
			for b.Loop() {
				require.NoError(b, errors.Join(mount.UnmountAll(ctx, f, req.Target), mount.EnsureBind(ctx, f, req)))
			}
		})
	}
}

func ExampleFake_Fail() {
	dir, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, m := context.Background(), mounttest.NewAt(dir) // in a test: mounttest.New(t)
	req := mount.MountRequest{Source: "server:/export", Target: filepath.Join(m.Dir(), "data"), FSType: "nfs", Options: []string{"ro"}}

	m.Fail(mounttest.Fault{Op: mounttest.OpMount, Err: syscall.ETIMEDOUT, Times: 1})
	fmt.Println("timed out:", errors.Is(mount.EnsureMount(ctx, m, req), syscall.ETIMEDOUT))
	fmt.Println("retried:", mount.EnsureMount(ctx, m, req))
	fmt.Println("read-only:", errors.Is(m.WriteFile(filepath.Join(req.Target, "f"), nil), syscall.EROFS))
	// Output:
	// timed out: true
	// retried: <nil>
	// read-only: true
}
