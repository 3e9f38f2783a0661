package manager_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/image"
)

func TestMain(m *testing.M) {
	if orders := os.Getenv(victimEnv); orders != "" {
		runVictim(orders)
		return
	}
	mounttest.Main(m)
}

// The CSI methods, and the short names under which rig.calls reports them.
const (
	attach    = "ControllerPublishVolume"
	stage     = "NodeStageVolume"
	publish   = "NodePublishVolume"
	unpublish = "NodeUnpublishVolume"
	unstage   = "NodeUnstageVolume"
	detach    = "ControllerUnpublishVolume"
)

var shortNames = map[string]string{attach: "attach", stage: "stage", publish: "publish", unpublish: "unpublish", unstage: "unstage", detach: "detach"}

// full is a driver with every step.
var full = csitest.Config{Attach: true, Stage: true}

// rig is a manager with a strict driver, emptydir and hostpath, on one machine.
type rig struct {
	*manager.Manager
	t       *testing.T
	machine mounttest.Machine
	driver  *csitest.Driver
	cfg     manager.Config // for the next open
	skew    atomic.Int64   // added to the manager's clock
	seen    int            // calls already reported
}

// each runs f on the fake and on the kernel.
func each(t *testing.T, driver csitest.Config, f func(*testing.T, *rig)) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) { f(t, newRig(t, machine, driver)) })
}

func newRig(t *testing.T, machine mounttest.Machine, driver csitest.Config, opts ...csi.Option) *rig {
	driver.Mounter, driver.Dir = machine, filepath.Join(machine.Dir(), "d")
	require.NoError(t, os.MkdirAll(driver.Dir, 0o750))
	r := &rig{t: t, machine: machine, driver: csitest.New(t, driver)}
	if driver.Split {
		opts = append(opts, csi.WithController(r.driver.ControllerEndpoint()))
	}
	r.cfg = manager.WithHooks(manager.Config{
		Root: filepath.Join(machine.Dir(), "root"), Mounter: machine, Classes: classesFor(r.driver.Name()),
		Plugins: []volume.VolumePlugin{csi.New(r.driver.Name(), r.driver.Endpoint(), opts...), emptydir.New(), hostpath.New()},
	}, r.now, nil)
	r.reopen()
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *rig) now() time.Time          { return time.Now().Add(time.Duration(r.skew.Load())) }
func (r *rig) advance(d time.Duration) { r.skew.Add(int64(d)) }

func (r *rig) reopen() {
	r.t.Helper()
	if r.Manager != nil {
		require.NoError(r.t, r.Close())
	}
	m, err := manager.Open(r.cfg)
	require.NoError(r.t, err)
	r.Manager = m
}

// volume adds a volume that holds a canary: a file with its handle in it.
func (r *rig) volume(handle string) *volume.Spec {
	spec := r.driver.AddVolume(handle)
	require.NoError(r.t, os.WriteFile(filepath.Join(r.driver.DataDir(handle), "canary"), []byte(handle), 0o600))
	return spec
}

func request(workload string, spec *volume.Spec) manager.Request {
	return manager.Request{Workload: workload, Name: "data", Spec: spec}
}

// acquire must succeed and show the volume's canary.
func (r *rig) acquire(workload string, spec *volume.Spec) string {
	r.t.Helper()
	mnt, err := r.Acquire(r.t.Context(), request(workload, spec))
	require.NoError(r.t, err)
	r.shows(mnt.Path, spec.Handle)
	return mnt.Path
}

func (r *rig) shows(path, handle string) {
	r.t.Helper()
	data, err := r.machine.ReadFile(filepath.Join(path, "canary"))
	assert.NoError(r.t, err)
	assert.Equal(r.t, handle, string(data))
}

func (r *rig) release(workload string) {
	r.t.Helper()
	require.NoError(r.t, r.Release(r.t.Context(), workload, "data"))
}

// reconcile must leave no work.
func (r *rig) reconcile() manager.Report {
	r.t.Helper()
	report, err := r.Reconcile(r.t.Context())
	require.NoError(r.t, err)
	require.Empty(r.t, report.Remaining)
	return report
}

// prune declares which workloads are alive, and must succeed.
func (r *rig) prune(alive ...string) manager.Report {
	r.t.Helper()
	report, err := r.Prune(r.t.Context(), func(_ context.Context, w string) (bool, error) { return slices.Contains(alive, w), nil })
	require.NoError(r.t, err)
	return report
}

// only returns the status of the one volume that there must be.
func (r *rig) only() manager.VolumeStatus {
	r.t.Helper()
	volumes := r.Status().Volumes
	require.Len(r.t, volumes, 1)
	return volumes[0]
}

func (r *rig) inspect(path string) mount.Info {
	info, err := r.machine.Inspect(r.t.Context(), path)
	require.NoError(r.t, err)
	return info
}

// unmount acts from outside, as an operator might.
func (r *rig) unmount(path string) {
	require.NoError(r.t, mount.UnmountAll(r.t.Context(), r.machine, path))
}

func (r *rig) bind(source, target string) {
	require.NoError(r.t, r.machine.Bind(r.t.Context(), mount.BindRequest{Source: source, Target: target}))
}

func (r *rig) reboot() {
	require.NoError(r.t, r.Close())
	require.NoError(r.t, r.machine.Reboot())
	r.reopen()
}

// stagingOf returns the staging path of the volume that has the given target.
func stagingOf(target string) string { return filepath.Join(filepath.Dir(target), "staging") }

// needs skips a test whose set-up this machine does not support.
func needs(t *testing.T, err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		mounttest.Skip(t, err.Error())
	}
	require.NoError(t, err)
}

// abandon starts an Acquire, holds its call of method in the driver, and cancels it there.
func (r *rig) abandon(req manager.Request, method string) *csitest.Gate {
	r.t.Helper()
	gate := r.driver.Hold(method)
	ctx, cancel := context.WithCancel(r.t.Context())
	go func() { <-gate.Arrived(); cancel() }()
	_, err := r.Acquire(ctx, req)
	require.ErrorIs(r.t, err, context.Canceled)
	require.True(r.t, volume.MayHaveHappened(err))
	return gate
}

// calls returns the driver's calls since it was last asked, such as "stage publish".
func (r *rig) calls() string {
	all := r.driver.Calls()
	var names []string
	for _, c := range all[r.seen:] {
		name, ok := shortNames[c.Method]
		if !ok {
			name = c.Method
		}
		names = append(names, name)
	}
	r.seen = len(all)
	return strings.Join(names, " ")
}

func (r *rig) mounts() (paths []string) {
	entries, err := r.machine.List(r.t.Context(), r.cfg.Root)
	require.NoError(r.t, err)
	for _, e := range entries {
		paths = append(paths, e.Path)
	}
	return paths
}

// clean checks that no mount, holder or directory is left, also after a restart.
func (r *rig) clean() {
	r.t.Helper()
	assert.Empty(r.t, r.mounts())
	for range 2 {
		status := r.Status()
		status.Assets = slices.DeleteFunc(status.Assets, func(a manager.Asset) bool { return a.Driver == image.Name })
		assert.Empty(r.t, status.Assets)
		assert.Empty(r.t, status.Volumes)
		assert.Empty(r.t, status.Leftovers)
		r.reopen()
	}
	dirs, err := os.ReadDir(filepath.Join(r.cfg.Root, "volumes"))
	assert.NoError(r.t, err)
	assert.Empty(r.t, dirs)
}

func (r *rig) eventually(what string, cond func() bool) {
	r.t.Helper()
	require.Eventually(r.t, cond, 20*time.Second, time.Millisecond, what)
}
