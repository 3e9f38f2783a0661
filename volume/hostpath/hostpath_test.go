package hostpath_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

type node struct {
	*require.Assertions
	t   *testing.T
	ctx context.Context
	m   mounttest.Machine
	p   *hostpath.Plugin
}

func each(t *testing.T, f func(n node)) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		n := node{require.New(t), t, t.Context(), m, hostpath.New()}
		n.NoError(n.p.Init(volume.VolumeHost{Mounter: m}))
		n.NoError(os.Mkdir(n.at("dir"), 0o750))
		f(n)
	})
}

func (n node) at(name string) string { return filepath.Join(n.m.Dir(), name) }

func (n node) setUp(spec *volume.Spec, target string, readOnly bool) error {
	return n.p.SetUp(n.ctx, volume.SetUpRequest{Spec: spec, TargetPath: n.at(target), ReadOnly: readOnly})
}

func (n node) tearDown(spec *volume.Spec, target string) error {
	return n.p.TearDown(n.ctx, volume.TearDownRequest{Spec: spec, TargetPath: n.at(target)})
}

func (n node) inspect(path string) mount.Info {
	_, info, err := mount.Follow(n.t.Context(), n.m, path)
	n.NoError(err)
	return info
}

func (n node) refused(err, cause error) {
	n.ErrorIs(err, cause)
	n.False(volume.MayHaveHappened(err) || volume.Retryable(err))
	n.NotContains(err.Error(), "hush")
	n.Zero(n.inspect(n.at("target")))
}

func TestHoldersShareDataButNotReadOnly(t *testing.T) {
	each(t, func(n node) {
		spec := hostpath.Spec(n.at("dir"), hostpath.Options{Type: hostpath.Directory})
		n.NoError(mount.EnsureMount(n.ctx, n.m, mount.MountRequest{Source: "x", Target: n.at("dir/sub"), FSType: "tmpfs"}))
		for range 3 {
			n.NoError(n.setUp(spec, "rw", false))
			n.NoError(n.setUp(spec, "ro", true))
		}
		entries, err := n.m.List(n.ctx, n.m.Dir())
		n.NoError(err)
		n.Len(entries, 5)
		for _, name := range []string{"/f", "/sub/f"} {
			n.NoError(n.m.WriteFile(n.at("rw"+name), []byte("data")))
			n.ErrorIs(n.m.WriteFile(n.at("ro"+name), nil), syscall.EROFS)
		}
		n.refused(n.setUp(hostpath.Spec(n.at("dir/sub"), hostpath.Options{}), "rw", false), volume.ErrConflict)
		for _, step := range [][2]string{{"rw", "ro"}, {"ro", "dir"}, {"ro", "dir"}} {
			n.NoError(n.tearDown(spec, step[0]))
			n.NoDirExists(n.at(step[0]))
			for _, name := range []string{"/f", "/sub/f"} {
				data, err := n.m.ReadFile(n.at(step[1] + name))
				n.NoError(err)
				n.Equal("data", string(data))
			}
		}
	})
}

func TestTypesAreChecked(t *testing.T) {
	each(t, func(n node) {
		n.NoError(os.WriteFile(n.at("file"), nil, 0o600))
		n.NoError(os.Symlink("dir", n.at("link")))
		fits := map[string][]hostpath.Type{
			n.at("dir"):  {hostpath.Directory, hostpath.DirectoryOrCreate},
			n.at("link"): {hostpath.Directory, hostpath.DirectoryOrCreate},
			n.at("file"): {hostpath.File, hostpath.FileOrCreate},
		}
		if runtime.GOOS != "windows" {
			l, err := net.Listen("unix", n.at("socket"))
			n.NoError(err)
			defer func() { n.NoError(l.Close()) }()
			fits[n.at("socket")], fits[os.DevNull] = []hostpath.Type{hostpath.Socket}, []hostpath.Type{hostpath.CharDevice}
		}
		for path, types := range fits {
			for _, typ := range []hostpath.Type{"", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice"} {
				spec := hostpath.Spec(path, hostpath.Options{Type: typ})
				if err := n.setUp(spec, "target", false); typ == hostpath.Unset || slices.Contains(types, typ) {
					n.NoError(err)
					n.Equal(n.inspect(path).FileID, n.inspect(n.at("target")).FileID)
				} else {
					n.refused(err, volume.ErrInvalid)
				}
				n.NoError(n.tearDown(spec, "target"))
				n.NotZero(n.inspect(path))
			}
		}
	})
}

func TestOnlyNoTypeAndTheOrCreateTypesCreate(t *testing.T) {
	each(t, func(n node) {
		n.NoError(os.Symlink("new", n.at("dangling")))
		for _, spec := range []*volume.Spec{
			hostpath.Spec(n.at("dangling"), hostpath.Options{}), hostpath.Spec(n.at("new"), hostpath.Options{Type: hostpath.Directory}),
			hostpath.Spec(n.at("new/file"), hostpath.Options{Type: hostpath.FileOrCreate}), hostpath.Spec(n.at("dangling"), hostpath.Options{Type: hostpath.FileOrCreate}),
		} {
			n.refused(n.setUp(spec, "target", false), volume.ErrNotFound)
			n.Zero(n.inspect(n.at("new")))
		}
		for _, spec := range []*volume.Spec{
			hostpath.Spec(n.at("untyped/deep"), hostpath.Options{}), hostpath.Spec(n.at("new/deep"), hostpath.Options{Type: hostpath.DirectoryOrCreate}), hostpath.Spec(n.at("dir/file"), hostpath.Options{Type: hostpath.FileOrCreate}),
		} {
			n.NoError(n.setUp(spec, "target", false))
			n.NoError(n.tearDown(spec, "target"))
		}
		n.DirExists(n.at("new/deep"))
		n.DirExists(n.at("untyped/deep"))
		n.FileExists(n.at("dir/file"))
	})
}

func TestAWritableDeviceIsNeverCalledReadOnly(t *testing.T) {
	each(t, func(n node) {
		for _, readOnly := range []bool{false, true} {
			device, err := n.m.NewDevice(1<<20, readOnly)
			if errors.Is(err, errors.ErrUnsupported) {
				mounttest.Skip(n.t, err.Error())
			}
			n.NoError(err)
			spec := &volume.Spec{Driver: hostpath.Name, Handle: device, Block: true}
			if !readOnly {
				n.refused(n.setUp(spec, "target", true), volume.ErrInvalid)
			}
			n.NoError(n.setUp(spec, "target", readOnly))
			n.Equal(mount.BlockDevice, n.inspect(n.at("target")).Kind)
			n.NoError(n.tearDown(spec, "target"))
		}
	})
}

func TestBadRequestsDoNothing(t *testing.T) {
	each(t, func(n node) {
		dir := n.at("dir")
		for _, spec := range []*volume.Spec{
			nil, {Driver: "other", Handle: dir},
			hostpath.Spec("", hostpath.Options{}), hostpath.Spec("relative", hostpath.Options{}), hostpath.Spec(dir, hostpath.Options{Type: "hush"}),
			hostpath.Spec(n.at("target/inside"), hostpath.Options{Type: hostpath.DirectoryOrCreate}),
			{Driver: hostpath.Name, Handle: dir, Block: true},
			{Driver: hostpath.Name, Handle: dir, Block: true, Attributes: map[string]string{"type": "Directory"}},
			{Driver: hostpath.Name, Handle: dir, MountOptions: []string{"hush"}},
			{Driver: hostpath.Name, Handle: dir, Attributes: map[string]string{"colour": "hush"}},
		} {
			n.refused(n.setUp(spec, "target", false), volume.ErrInvalid)
		}
		n.refused(n.tearDown(nil, "dir"), volume.ErrInvalid)
		n.refused(n.tearDown(hostpath.Spec(dir, hostpath.Options{}), "dir"), volume.ErrInvalid)
		n.DirExists(dir)

		ctx, cancel := context.WithCancel(n.ctx)
		cancel()
		n.ctx = ctx
		err := n.setUp(hostpath.Spec(n.at("new"), hostpath.Options{Type: hostpath.DirectoryOrCreate}), "target", false)
		n.ErrorIs(err, context.Canceled)
		n.False(volume.MayHaveHappened(err))
		n.NoDirExists(n.at("new"))
	})
}

func TestStatsAreThoseOfTheHostsFilesystem(t *testing.T) {
	each(t, func(n node) {
		n.NoError(n.m.Mount(n.ctx, mount.MountRequest{Target: n.at("dir"), FSType: "tmpfs", Options: []string{"size=1048576"}}))
		n.NoError(n.m.WriteFile(n.at("dir/f"), make([]byte, 1<<18)))
		req := volume.StatsRequest{Spec: hostpath.Spec(n.at("dir"), hostpath.Options{Type: hostpath.Directory}), Path: n.at("target")}
		n.NoError(os.Mkdir(req.Path, 0o750))
		_, err := n.p.Stats(n.ctx, req)
		n.ErrorIs(err, volume.ErrNotFound)
		n.NoError(n.setUp(req.Spec, "target", true))
		stats, err := n.p.Stats(n.ctx, req)
		n.NoError(err)
		n.Equal(volume.Amount{Total: 1 << 20, Used: 1 << 18, Available: 3 << 18}, stats.Bytes)
	})
}

func TestOnePathHasOneHandle(t *testing.T) {
	dir := t.TempDir()
	traits, err := hostpath.New().Describe(hostpath.Spec(dir+"//a/./../", hostpath.Options{}))
	require.NoError(t, err)
	require.Equal(t, dir, traits.Handle)
	require.True(t, traits.KeepOwnership)
}

func Example() {
	dir, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, machine := context.Background(), mounttest.NewAt(dir)
	logs, target := filepath.Join(dir, "logs"), filepath.Join(dir, "target")

	plugin := hostpath.New()
	_ = plugin.Init(volume.VolumeHost{Mounter: machine}) // leave Mounter out for real mounts
	spec := hostpath.Spec(logs, hostpath.Options{Type: hostpath.DirectoryOrCreate})
	fmt.Println(plugin.SetUp(ctx, volume.SetUpRequest{Spec: spec, TargetPath: target}))
	_ = machine.WriteFile(filepath.Join(target, "app.log"), []byte("still on the host"))
	fmt.Println(plugin.TearDown(ctx, volume.TearDownRequest{Spec: spec, TargetPath: target}))

	text, _ := os.ReadFile(filepath.Join(logs, "app.log"))
	fmt.Println(string(text))
	// Output:
	// <nil>
	// <nil>
	// still on the host
}
