package emptydir_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// holder is one volume on a machine. Each step gets a new plugin, as after a restart.
type holder struct {
	*require.Assertions
	ctx    context.Context
	m      mounttest.Machine
	spec   *volume.Spec
	target string
}

func newHolder(t *testing.T, m mounttest.Machine, opts emptydir.Options) holder {
	return holder{require.New(t), t.Context(), m, emptydir.Spec(opts), filepath.Join(m.Dir(), "target")}
}

func eachMedium(t *testing.T, f func(h holder, memory bool)) {
	for name, memory := range map[string]bool{"disk": false, "memory": true} {
		t.Run(name, func(t *testing.T) {
			mounttest.Each(t, func(t *testing.T, m mounttest.Machine) { f(newHolder(t, m, emptydir.Options{Memory: memory}), memory) })
		})
	}
}

func (h holder) plugin() *emptydir.Plugin {
	p := emptydir.New()
	h.NoError(p.Init(volume.VolumeHost{Mounter: h.m}))
	return p
}

func (h holder) setUp(readOnly bool) error {
	return h.plugin().SetUp(h.ctx, volume.SetUpRequest{Spec: h.spec, TargetPath: h.target, ReadOnly: readOnly})
}

func (h holder) tearDown() error {
	return h.plugin().TearDown(h.ctx, volume.TearDownRequest{Spec: h.spec, TargetPath: h.target})
}

func (h holder) mounts() []mount.Entry {
	entries, err := h.m.List(h.ctx, h.target)
	h.NoError(err)
	return entries
}

func (h holder) plant(dir string) {
	h.NoError(h.m.WriteFile(filepath.Join(dir, "canary"), []byte("alive")))
}

func (h holder) alive(dir string) {
	data, err := h.m.ReadFile(filepath.Join(dir, "canary"))
	h.NoError(err)
	h.Equal("alive", string(data))
}

func TestContentsLastUntilTearDown(t *testing.T) {
	eachMedium(t, func(h holder, memory bool) {
		traits, err := h.plugin().Describe(h.spec)
		h.NoError(err)
		h.Equal(volume.Traits{Ephemeral: true, Unmounted: !memory}, traits)
		h.NoError(h.tearDown())
		h.NoError(h.setUp(false))
		h.plant(h.target)
		h.NoError(h.setUp(false))
		h.Equal(memory, len(h.mounts()) > 0)
		if info, err := os.Stat(h.target); !memory && runtime.GOOS != "windows" {
			h.NoError(err)
			h.Equal(fs.FileMode(0o777), info.Mode().Perm())
		}
		for range 2 {
			h.NoError(h.setUp(true))
			h.Len(h.mounts(), 1)
			h.alive(h.target)
			h.ErrorIs(h.m.WriteFile(filepath.Join(h.target, "f"), nil), syscall.EROFS)
		}
		for range 2 {
			h.NoError(h.tearDown())
			h.NoDirExists(h.target)
		}
	})
}

func TestReadOnlyFromTheStartUnderASymlinkedRoot(t *testing.T) {
	eachMedium(t, func(h holder, _ bool) {
		h.NoError(os.Symlink(".", filepath.Join(h.m.Dir(), "a link")))
		h.target = filepath.Join(h.m.Dir(), "a link", "target")
		h.NoError(h.setUp(true))
		h.NoError(h.setUp(true))
		h.ErrorIs(h.m.WriteFile(filepath.Join(h.target, "f"), nil), syscall.EROFS)
		h.NoError(h.tearDown())
		h.NoDirExists(h.target)
	})
}

func TestMemoryIsLimitedAndRestricted(t *testing.T) {
	for _, size := range []string{"1048576", "1Mi"} {
		h := newHolder(t, mounttest.Kernel(t), emptydir.Options{Memory: true})
		h.spec.Attributes["sizeLimit"] = size
		h.NoError(h.setUp(false))
		h.Subset(h.mounts()[0].Options, []string{"nosuid", "nodev"})
		info, err := os.Stat(h.target)
		h.NoError(err)
		h.Equal(fs.ModeDir|0o777, info.Mode())
		h.NoError(h.m.WriteFile(filepath.Join(h.target, "f"), make([]byte, 1<<20)))
		h.ErrorIs(h.m.WriteFile(filepath.Join(h.target, "g"), []byte{1}), syscall.ENOSPC)
	}
}

func TestStatsCountOnlyTheVolume(t *testing.T) {
	eachMedium(t, func(h holder, _ bool) {
		req := volume.StatsRequest{Spec: h.spec, Path: h.target}
		_, err := h.plugin().Stats(h.ctx, req)
		h.ErrorIs(err, volume.ErrNotFound)
		h.NoError(h.setUp(false))
		h.NoError(h.m.WriteFile(h.target+"-neighbour", make([]byte, 1<<20)))
		h.NoError(h.m.WriteFile(filepath.Join(h.target, "f"), make([]byte, 1<<20)))
		stats, err := h.plugin().Stats(h.ctx, req)
		h.NoError(err)
		h.InDelta(1<<20, stats.Bytes.Used, 1<<16)
		h.Greater(stats.Bytes.Total, stats.Bytes.Used)
		h.EqualValues(2, stats.Inodes.Used)
	})
}

func TestTearDownStopsAtOtherMounts(t *testing.T) {
	eachMedium(t, func(h holder, _ bool) {
		outside, inner, file := filepath.Join(h.m.Dir(), "outside"), filepath.Join(h.target, "inner"), filepath.Join(h.target, "canary")
		h.NoError(os.Mkdir(outside, 0o750))
		h.plant(outside)
		h.NoError(h.setUp(false))
		blockedBy := func(path, canaryDir string) {
			err := h.tearDown()
			h.ErrorIs(err, mount.ErrMounted)
			h.ErrorContains(err, path)
			h.alive(canaryDir)
			h.NoError(h.m.Unmount(h.ctx, mount.UnmountRequest{Target: path}))
		}
		for _, dir := range []string{inner, h.target} {
			h.NoError(os.MkdirAll(h.m.Resolve(dir), 0o750))
			h.NoError(h.m.Mount(h.ctx, mount.MountRequest{Source: "other", Target: dir, FSType: "tmpfs"}))
			h.plant(dir)
			h.NoError(h.m.SetReadOnly(h.ctx, dir))
			blockedBy(dir, dir)
			h.NoError(h.m.Bind(h.ctx, mount.BindRequest{Source: outside, Target: dir}))
			if dir == h.target {
				h.ErrorIs(h.setUp(false), mount.ErrMounted)
			}
			blockedBy(dir, dir)
		}
		h.NoError(h.m.WriteFile(file, nil))
		h.NoError(h.m.Bind(h.ctx, mount.BindRequest{Source: filepath.Join(outside, "canary"), Target: file}))
		blockedBy(file, h.target)
		h.NoError(os.Symlink(outside, h.m.Resolve(filepath.Join(h.target, "link"))))
		h.NoError(h.tearDown())
		h.NoDirExists(h.target)

		h.NoError(os.Symlink(outside, h.target))
		h.ErrorIs(h.setUp(false), volume.ErrConflict)
		h.NoError(h.tearDown())
		h.alive(outside)
	})
}

func TestABusyVolumeKeepsItsContents(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		h := newHolder(t, m, emptydir.Options{Memory: true})
		h.NoError(h.setUp(false))
		h.plant(h.target)
		release, err := m.Hold(h.target)
		h.NoError(err)
		h.ErrorIs(h.tearDown(), mount.ErrBusy)
		h.alive(h.target)
		release()
		h.NoError(h.tearDown())
	})
}

func TestBadRequestsDoNothing(t *testing.T) {
	good := newHolder(t, mounttest.New(t), emptydir.Options{})
	attrs := func(medium, key, value string) *volume.Spec {
		return &volume.Spec{Driver: emptydir.Name, Attributes: map[string]string{"medium": medium, key: value}}
	}
	for want, specs := range map[string][]*volume.Spec{
		"nil":            {nil},
		"is for":         {{Driver: "other"}},
		"block":          {{Driver: emptydir.Name, Block: true}},
		"mount options":  {{Driver: emptydir.Name, MountOptions: []string{"hush"}}, {Driver: emptydir.Name, FSType: "xfs"}},
		"colour":         {attrs("", "colour", "hush")},
		"medium must":    {attrs("hush", "sizeLimit", "")},
		"cannot be enfo": {emptydir.Spec(emptydir.Options{Size: 1})},
		"whole number": {
			emptydir.Spec(emptydir.Options{Memory: true, Size: -1}), attrs("Memory", "sizeLimit", "1,hush"),
			attrs("Memory", "sizeLimit", "1ii"), attrs("Memory", "sizeLimit", "16777216Ti"),
		},
	} {
		for _, spec := range specs {
			h := good
			h.spec = spec
			_, described := h.plugin().Describe(spec)
			for _, err := range []error{described, h.setUp(false)} {
				h.ErrorIs(err, volume.ErrInvalid)
				h.ErrorContains(err, want)
				h.NotContains(err.Error(), "hush")
				h.False(volume.MayHaveHappened(err) || volume.Retryable(err))
			}
			h.NoDirExists(h.target)
			h.Equal(h.plugin().CanSupport(spec), h.tearDown() == nil)
		}
	}
	for _, target := range []string{"", "relative", good.target + "/../x"} {
		h := good
		h.target = target
		h.ErrorIs(h.setUp(false), volume.ErrInvalid)
		h.ErrorIs(h.tearDown(), volume.ErrInvalid)
	}
	good.ErrorContains(emptydir.New().SetUp(t.Context(), volume.SetUpRequest{Spec: good.spec, TargetPath: good.target}), "call Init")

	h := good
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	h.ctx = ctx
	err := h.setUp(false)
	h.ErrorIs(err, context.Canceled)
	h.False(volume.MayHaveHappened(err))
	h.NoDirExists(h.target)
	h.NoError(good.setUp(false))
	h.ErrorIs(h.tearDown(), context.Canceled)
	h.DirExists(h.target)
}

func Example() {
	dir, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, target := context.Background(), filepath.Join(dir, "scratch")

	plugin := emptydir.New()
	_ = plugin.Init(volume.VolumeHost{Mounter: mounttest.NewAt(dir)}) // leave Mounter out for real mounts
	spec := emptydir.Spec(emptydir.Options{Memory: true, Size: 64 << 20})
	fmt.Println(plugin.SetUp(ctx, volume.SetUpRequest{Spec: spec, TargetPath: target}))
	fmt.Println(plugin.TearDown(ctx, volume.TearDownRequest{Spec: spec, TargetPath: target}))

	_, err := plugin.Describe(emptydir.Spec(emptydir.Options{Size: 64 << 20}))
	fmt.Println(err)
	// Output:
	// <nil>
	// <nil>
	// invalid request: sizeLimit cannot be enforced on disk: remove it, or set medium to "Memory"
}
