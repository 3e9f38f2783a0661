package manager_test

import (
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func TestABadRequestChangesNothing(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	silent, err := net.Listen("unix", filepath.Join(r.machine.Dir(), "silent.sock"))
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	r.cfg.Plugins = append(r.cfg.Plugins,
		csi.New("missing", filepath.Join(r.machine.Dir(), "missing.sock")),
		csi.New("silent", silent.Addr().String(), csi.WithHandshakeTimeout(50*time.Millisecond)))
	r.reopen()
	spec := r.volume("v")
	for want, c := range map[string]struct {
		req   manager.Request
		cause error
	}{
		"spec is nil":       {request("a", nil), volume.ErrInvalid},
		"workload is empty": {request("", spec), volume.ErrInvalid},
		"name is empty":     {manager.Request{Workload: "a", Spec: spec}, volume.ErrInvalid},
		"limit":             {request(strings.Repeat("a", volume.MaxNameSize+1), spec), volume.ErrInvalid},
		"UTF-8":             {request("\xff", spec), volume.ErrInvalid},
		"handle":            {request("a", &volume.Spec{Driver: spec.Driver}), volume.ErrInvalid},
		`driver "nobody"`:   {request("a", &volume.Spec{Driver: "nobody", Handle: "v"}), registry.ErrNoPluginMatched},
		"missing.sock":      {request("a", &volume.Spec{Driver: "missing", Handle: "v"}), volume.ErrUnavailable},
		"silent.sock":       {request("a", &volume.Spec{Driver: "silent", Handle: "v"}), volume.ErrUnavailable},
	} {
		_, err := r.Acquire(t.Context(), c.req)
		assert.ErrorIs(t, err, c.cause)
		assert.ErrorContains(t, err, want)
		assert.False(t, volume.MayHaveHappened(err), want)
	}
	assert.ErrorIs(t, r.Release(t.Context(), "a", ""), volume.ErrInvalid)
	assert.ErrorIs(t, r.ReleaseWorkload(t.Context(), ""), volume.ErrInvalid)
	assert.Empty(t, r.calls())
	r.clean()

	require.NoError(t, r.Close())
	_, err = r.Acquire(t.Context(), request("a", spec))
	assert.ErrorIs(t, err, manager.ErrClosed)
	assert.ErrorIs(t, r.Release(t.Context(), "a", "data"), manager.ErrClosed)
}

func TestAConflictIsRefusedBeforeAnyCallAndNamesTheHolder(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	spec, solo := r.volume("v"), r.volume("solo")
	solo.AccessMode = volume.ReadWriteOncePod
	r.acquire("first", spec)
	_, err := r.Acquire(t.Context(), manager.Request{Workload: "first", Name: "solo", Spec: solo})
	require.NoError(t, err)
	r.calls()
	before := r.Status()

	changed := func(change func(*volume.Spec)) manager.Request {
		s := spec.Clone()
		change(s)
		return request("second", s)
	}
	for want, req := range map[string]manager.Request{
		"filesystem type": changed(func(s *volume.Spec) { s.FSType = "xfs" }),
		"volume mode":     changed(func(s *volume.Spec) { s.Block = true }),
		"access mode":     changed(func(s *volume.Spec) { s.AccessMode = volume.ReadWriteMany }),
		"mount options":   changed(func(s *volume.Spec) { s.MountOptions = []string{"noatime"} }),
		"attributes":      changed(func(s *volume.Spec) { s.Attributes = nil }),
		"secrets":         changed(func(s *volume.Spec) { s.Secrets.Stage.Name = "x" }),
		"one workload":    request("second", solo),
		"another volume":  request("first", r.volume("w")),
		"read-only":       {Workload: "first", Name: "data", Spec: spec, ReadOnly: true},
	} {
		_, err := r.Acquire(t.Context(), req)
		assert.ErrorIs(t, err, volume.ErrConflict)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, `"first/`)
	}
	assert.Empty(t, r.calls())
	assert.Equal(t, before, r.Status())

	_, err = r.Acquire(t.Context(), changed(func(s *volume.Spec) { s.Name, s.Class, s.Capacity, s.ReadOnly = "n", "c", 1, true }))
	assert.NoError(t, err, "these differences are no conflict")
}

func TestOpenRefusesARootThatItCannotOwn(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	_, err := manager.Open(manager.Config{Root: r.cfg.Root})
	assert.ErrorIs(t, err, manager.ErrLocked)
	r.acquire("a", r.volume("v"))
	if info, err := os.Stat(filepath.Join(r.cfg.Root, "state.db")); assert.NoError(t, err) && runtime.GOOS != "windows" {
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}

	_, err = manager.Open(manager.Config{})
	assert.ErrorIs(t, err, volume.ErrInvalid)
	root := t.TempDir()
	_, err = manager.Open(manager.Config{Root: root, Plugins: []volume.VolumePlugin{emptydir.New(), emptydir.New()}})
	assert.ErrorIs(t, err, registry.ErrDuplicatePlugin)
	m, err := manager.Open(manager.Config{Root: root})
	require.NoError(t, err, "a failed Open lets go of the root")
	require.NoError(t, m.Close())

	kernel := mounttest.Kernel(t)
	require.NoError(t, mount.EnsureBind(t.Context(), kernel, mount.BindRequest{Source: root, Target: filepath.Join(kernel.Dir(), "ro"), ReadOnly: true}))
	_, err = manager.Open(manager.Config{Root: filepath.Join(kernel.Dir(), "ro")})
	assert.ErrorIs(t, err, syscall.EROFS)
	assert.NotErrorIs(t, err, manager.ErrDamaged)
}

type countingPlugin struct {
	volume.VolumePlugin
	inits, closes int
}

func (p *countingPlugin) Init(h volume.VolumeHost) error { p.inits++; return p.VolumePlugin.Init(h) }
func (p *countingPlugin) Close() error                   { p.closes++; return nil }

func TestOnlyPluginsThatOpenInitialisedAreClosed(t *testing.T) {
	p := &countingPlugin{VolumePlugin: emptydir.New()}
	plugins := registry.New()
	require.NoError(t, plugins.InitPlugins([]volume.VolumePlugin{p}, volume.VolumeHost{}))
	for i, cfg := range []manager.Config{{Registry: plugins}, {Plugins: []volume.VolumePlugin{p}}} {
		cfg.Root = t.TempDir()
		m, err := manager.Open(cfg)
		require.NoError(t, err)
		require.NoError(t, m.Close())
		require.NoError(t, m.Close())
		assert.Equal(t, [2]int{1 + i, i}, [2]int{p.inits, p.closes})
	}
}
