package prober_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/csi/prober"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// rig is a folder that does not exist yet, and a registry to fill from it.
type rig struct {
	*testing.T
	machine mounttest.Machine
	dir     string
	plugins *registry.VolumePluginMgr
	logs    *observer.ObservedLogs
}

func newRig(t *testing.T, machine mounttest.Machine) *rig {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	return &rig{T: t, machine: machine, dir: filepath.Join(machine.Dir(), "lib", "plugins"), plugins: registry.New()}
}

func (r *rig) watch(cfg prober.Config) (stop func()) {
	core, logs := observer.New(zap.DebugLevel)
	cfg.Dir, cfg.Logger, r.logs = r.dir, zap.New(core), logs
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan error)
	go func() { done <- r.plugins.Watch(ctx, prober.New(cfg)) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(r, <-done) })
	r.Cleanup(stop)
	return stop
}

// driver serves at csi.sock in a folder relative to the watched one.
func (r *rig) driver(folder string, cfg csitest.Config) *csitest.Driver {
	cfg.Dir, cfg.Mounter = filepath.Join(r.dir, folder), r.machine
	return csitest.New(r.T, cfg)
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	require.Eventually(r, done, 20*time.Second, 2*time.Millisecond, what)
}

func (r *rig) expect(want ...string) {
	r.Helper()
	r.until("registered: "+strings.Join(want, ", "), func() bool {
		return slices.EqualFunc(r.plugins.Plugins(), want, func(p volume.VolumePlugin, name string) bool { return p.GetPluginName() == name })
	})
}

// expectNode waits until the only plugin leads to the driver with that node id.
func (r *rig) expectNode(id string) {
	r.Helper()
	r.until("in use: "+id, func() bool {
		all := r.plugins.Plugins()
		if len(all) != 1 {
			return false
		}
		node, err := all[0].(volume.NodeReporter).NodeInfo(r.Context())
		return err == nil && node.ID == id
	})
}

func (r *rig) logged(message string, n int) {
	r.Helper()
	r.until(message, func() bool { return r.logs.FilterMessageSnippet(message).Len() == n })
}

// listen makes a socket that never answers, and that stays when it is closed.
func (r *rig) listen(name string) *net.UnixListener {
	require.NoError(r, os.MkdirAll(r.dir, 0o750))
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(r.dir, name)})
	require.NoError(r, err)
	l.SetUnlinkOnClose(false)
	r.Cleanup(func() { _ = l.Close() })
	return l
}

func socketOf(d *csitest.Driver) string {
	return filepath.FromSlash(strings.TrimPrefix(strings.TrimPrefix(d.Endpoint(), "unix:"), "//"))
}

func TestHoldersOutliveTheirDriver(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		r, ctx := newRig(t, machine), t.Context()
		m, err := manager.Open(manager.Config{Root: filepath.Join(machine.Dir(), "root"), Registry: r.plugins, Mounter: machine})
		require.NoError(t, err)
		defer func() { require.NoError(t, m.Close()) }()
		r.watch(prober.Config{})
		d := r.driver("a", csitest.Config{Attach: true, Stage: true})
		spec := d.AddVolume("data")
		r.expect(d.Name())
		mnt, err := m.Acquire(ctx, manager.Request{Workload: "one", Name: "data", Spec: spec})
		require.NoError(t, err)
		require.NoError(t, machine.WriteFile(filepath.Join(mnt.Path, "f"), []byte("kept")))

		d.Stop()
		r.expect()
		second := manager.Request{Workload: "two", Name: "data", Spec: spec}
		_, err = m.Acquire(ctx, second)
		require.ErrorIs(t, err, registry.ErrNoPluginMatched)
		assert.True(t, volume.Retryable(err))
		_, _ = m.Reconcile(ctx) // whatever it says of the driver, it must undo nothing
		assert.FileExists(t, machine.Resolve(filepath.Join(mnt.Path, "f")))

		for _, method := range []string{"GetPluginInfo", "NodeGetInfo"} {
			d.FailBefore(method, status.Error(codes.Internal, "starting"))
			d.FailBefore(method, status.Error(codes.Internal, "starting"))
		}
		require.NoError(t, d.Restart())
		r.expect(d.Name())
		r.until("acquired", func() bool { mnt, err = m.Acquire(ctx, second); return err == nil })
		assert.FileExists(t, machine.Resolve(filepath.Join(mnt.Path, "f")))
		require.NoError(t, m.ReleaseWorkload(ctx, "one"))
		require.NoError(t, m.ReleaseWorkload(ctx, "two"))
		assert.Equal(t, 1, d.Count("NodeStageVolume"))
		assert.False(t, d.Volumes()[0].Attached)
	})
}

func TestOnlyNodePluginsAreRegistered(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	require.NoError(t, r.listen("stale.sock").Close())
	r.listen("silent.sock")
	require.NoError(t, os.WriteFile(filepath.Join(r.dir, "file.sock"), nil, 0o600))
	ignored := []*csitest.Driver{r.driver(".hidden", csitest.Config{}), r.driver("too/deep", csitest.Config{}), r.driver("..", csitest.Config{})}
	r.driver("", csitest.Config{Name: "top"})
	r.driver("a %#?", csitest.Config{Name: "odd-path"})
	r.driver("split", csitest.Config{Name: "split", Split: true, Attach: true})
	r.driver("bad", csitest.Config{Name: "fixed"})
	require.NoError(t, r.plugins.InitPlugins([]volume.VolumePlugin{csi.New("fixed", "/unused.sock")}, volume.VolumeHost{}))
	stop := r.watch(prober.Config{Options: []csi.Option{csi.WithHandshakeTimeout(time.Hour)}})

	r.expect("fixed", "odd-path", "split", "top")
	r.logged("cannot register", 3) // stale, the controller, and the name that is taken
	stop()
	r.expect("fixed")
	assert.Equal(t, 3, r.logs.FilterMessage("driver registered").Len())
	for _, d := range ignored {
		assert.Zero(t, d.Count("GetPluginInfo"))
	}
	assert.FileExists(t, filepath.Join(r.dir, "stale.sock"))
}

func TestSocketReplacedAtTheSamePath(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	require.NoError(t, r.listen("csi.sock").Close())
	r.watch(prober.Config{})
	r.logged("cannot register", 1)
	d := r.driver("", csitest.Config{Name: "first"})
	r.expect("first")
	for _, name := range []string{"second", "third", "fourth"} {
		require.NoError(t, d.RestartWith(func(c *csitest.Config) { c.Name = name }))
		r.expect(name)
	}
	// The old driver lingers, and the path is never empty.
	require.NoError(t, os.Rename(socketOf(r.driver(".new", csitest.Config{Name: "fifth"})), socketOf(d)))
	r.expect("fifth")
}

func TestNewestSocketOfANameIsUsed(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	older, newer := r.driver("old", csitest.Config{NodeID: "old"}), r.driver("new", csitest.Config{NodeID: "new"})
	require.NoError(t, os.Chtimes(socketOf(older), time.Time{}, time.Now().Add(-time.Hour)))
	late := older.Hold("GetPluginInfo")
	r.watch(prober.Config{})
	r.expectNode("new")
	late.Release()
	r.logged("driver registered", 2)
	older.Stop()
	r.logged("driver removed", 1)
	r.expectNode("new")

	require.NoError(t, older.RestartWith(func(c *csitest.Config) { c.NodeID = "upgraded" }))
	r.expectNode("upgraded")
	older.Stop()
	r.expectNode("new")
	newer.Stop()
	r.expect()
}

func TestNewestWinsWhicheverAnswersLast(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	older := r.driver("old", csitest.Config{NodeID: "old"})
	require.NoError(t, os.Chtimes(socketOf(older), time.Time{}, time.Now().Add(-time.Hour)))
	late := older.Hold("GetPluginInfo")
	killed := r.driver(".new", csitest.Config{NodeID: "new"})
	require.NoError(t, os.Rename(socketOf(killed), filepath.Join(r.dir, "new.sock"))) // so that Stop leaves it
	r.watch(prober.Config{})
	r.expectNode("new")
	late.Release()
	r.logged("driver registered", 2)
	r.expectNode("new")

	killed.Stop()
	r.expectNode("old")
}

func TestFolderComesAndGoes(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	r.watch(prober.Config{})
	r.driver("a", csitest.Config{Name: "a"})
	r.expect("a")
	require.NoError(t, os.Remove(filepath.Join(r.dir, "a", "csi.sock")))
	r.expect()
	require.NoError(t, os.RemoveAll(r.dir)) // under a driver that still runs
	r.driver("a", csitest.Config{Name: "b"})
	r.expect("b")

	lib := filepath.Dir(r.dir)
	require.NoError(t, os.Rename(lib, lib+"2"))
	r.expect()
	require.NoError(t, os.Rename(lib+"2", lib))
	r.expect("b")
	r.driver("", csitest.Config{Name: "c"})
	r.expect("b", "c")
}

func TestSymlinkToASocketThatComesLater(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	d := r.driver("../../elsewhere", csitest.Config{})
	d.Stop()
	require.NoError(t, os.MkdirAll(r.dir, 0o750))
	require.NoError(t, os.Symlink(socketOf(d), filepath.Join(r.dir, "link.sock")))
	r.watch(prober.Config{})
	r.logged("cannot register", 1)
	require.NoError(t, d.Restart())
	r.expect(d.Name())
}

func TestCallOutlivesItsSocket(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	d := r.driver("", csitest.Config{})
	r.watch(prober.Config{})
	r.expect(d.Name())
	gate, done, p := d.Hold("NodePublishVolume"), make(chan error), r.plugins.Plugins()[0]
	req := volume.SetUpRequest{Spec: d.AddVolume("data"), TargetPath: filepath.Join(r.machine.Dir(), "target")}
	go func() { done <- p.SetUp(t.Context(), req) }()
	<-gate.Arrived()
	require.NoError(t, os.Remove(socketOf(d)))
	r.logged("driver removed", 1)
	gate.Release()
	require.NoError(t, <-done)
}

func TestOptionsApplyAndOtherChangesCostADriverNothing(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	d := r.driver("a", csitest.Config{Name: "a"})
	r.watch(prober.Config{Options: []csi.Option{csi.WithSettingsFrom(func(driver string) volume.DriverSettings {
		return volume.DriverSettings{Republish: driver == "a"}
	})}})
	r.expect("a")
	require.NoError(t, os.Chmod(socketOf(d), 0o700))
	r.driver("b", csitest.Config{Name: "b"})
	r.expect("a", "b")
	for _, p := range r.plugins.Plugins() {
		traits, err := p.(volume.Describer).Describe(&volume.Spec{Driver: p.GetPluginName(), Handle: "data"})
		require.NoError(t, err)
		assert.Equal(t, p.GetPluginName() == "a", traits.Republish)
	}
	assert.Equal(t, 1, d.Count("GetPluginInfo"))
	assert.Zero(t, d.Count("Probe"))
}

type counted struct {
	volume.VolumePlugin
	closed *atomic.Int32
}

func (c counted) Close() error { c.closed.Add(1); return nil }

func TestOwnHandshakeIsUndoneAndRepeatedUntilItWorks(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	r.listen("reg.sock")
	var tries, closed atomic.Int32
	stop := r.watch(prober.Config{Handshake: func(_ context.Context, socket string, register func(volume.VolumePlugin) error) error {
		assert.Empty(t, r.plugins.Plugins())
		assert.NoError(t, register(counted{csi.New(filepath.Base(socket), socket), &closed}))
		if tries.Add(1) < 5 {
			return errors.New("the registrar did not take the news")
		}
		return nil
	}})
	r.until("five tries", func() bool { return tries.Load() == 5 })
	r.expect("reg.sock")
	assert.EqualValues(t, 4, closed.Load())
	stop()
	assert.Empty(t, r.plugins.Plugins())
	assert.EqualValues(t, 5, closed.Load())
	assert.Equal(t, 1, r.logs.FilterLevelExact(zap.WarnLevel).Len())
}

func TestDirThatCannotBeAFolder(t *testing.T) {
	file := filepath.Join(t.TempDir(), "csi.sock")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, dir := range []string{"", file} {
		assert.ErrorIs(t, registry.New().Watch(t.Context(), prober.New(prober.Config{Dir: dir})), volume.ErrInvalid)
	}
}
