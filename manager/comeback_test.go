package manager_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

var fuseLike = csitest.Config{Stage: true, Habits: []csitest.Habit{csitest.DeadServer}}

// occupy keeps a mount busy, as a process does that has its working directory there.
func (r *rig) occupy(path string) (leave func()) {
	leave, err := r.machine.Hold(path)
	require.NoError(r.t, err)
	r.t.Cleanup(leave)
	return leave
}

func (r *rig) mustAcquire(req manager.Request) string {
	r.t.Helper()
	mnt, err := r.Acquire(r.t.Context(), req)
	require.NoError(r.t, err)
	return mnt.Path
}

func (r *rig) works(path string) bool {
	info, err := r.machine.Inspect(r.t.Context(), path)
	return err == nil && info.Mounted && r.machine.Probe(r.t.Context(), path) == nil
}

func needsServers(t *testing.T, machine mounttest.Machine) {
	dir := filepath.Join(machine.Dir(), "try")
	require.NoError(t, os.Mkdir(dir, 0o750))
	_, err := machine.MountServer(dir)
	needs(t, err)
	require.NoError(t, mount.UnmountAll(t.Context(), machine, dir))
}

func TestABusyDeadMountHoldsUpNoRepair(t *testing.T) {
	for _, busy := range []string{"target", "view", "staging"} {
		t.Run(busy, func(t *testing.T) {
			each(t, fuseLike, func(t *testing.T, r *rig) {
				needsServers(t, r.machine)
				spec := r.driver.AddVolume("v")
				viewer := request("c", spec)
				viewer.NoExec = true
				a, b, c := r.mustAcquire(request("a", spec)), r.mustAcquire(request("b", spec)), r.mustAcquire(viewer)
				r.occupy(map[string]string{"target": b, "view": c, "staging": stagingOf(a)}[busy])
				r.driver.Server("v").Kill()

				assert.Len(t, r.reconcile().Repaired, 3)
				for _, path := range []string{a, b, c} {
					assert.True(t, r.works(path), path)
				}
				r.prune()
				r.clean()
			})
		})
	}
}

func TestADeadMountStaysWhileItsDriverIsAway(t *testing.T) {
	each(t, fuseLike, func(t *testing.T, r *rig) {
		needsServers(t, r.machine)
		path := r.mustAcquire(request("a", r.driver.AddVolume("v")))
		r.occupy(path)
		r.driver.Server("v").Kill()
		r.driver.Stop()
		_, err := r.Reconcile(t.Context())
		require.ErrorIs(t, err, volume.ErrUnavailable)
		assert.ErrorIs(t, r.machine.Probe(t.Context(), path), mount.ErrDead, "a bare directory would take writes")
	})
}

// Two overlays must not share an upper directory, so a fork that is in use is the one mount that has to wait.
func TestABusyForkOfADeadMountHoldsUpOnlyItself(t *testing.T) {
	for _, forker := range []string{"a", "z"} { // before the other holder, and after it
		r := newRig(t, mounttest.Kernel(t), fuseLike)
		needsServers(t, r.machine)
		spec := r.driver.AddVolume("v")
		reader, fork := request("m", spec), request(forker, spec)
		reader.ReadOnly, fork.Overlay = true, true
		plain, forked := r.mustAcquire(reader), r.mustAcquire(fork)
		leave := r.occupy(forked)
		r.driver.Server("v").Kill()

		report, err := r.Reconcile(t.Context())
		require.ErrorIs(t, err, mount.ErrBusy)
		assert.Equal(t, []manager.Holder{{Workload: "m", Name: "data"}}, report.Repaired)
		assert.True(t, r.works(plain))
		leave()
		assert.Equal(t, []manager.Holder{{Workload: forker, Name: "data"}}, r.reconcile().Repaired)
		assert.True(t, r.works(forked))
		r.prune()
		r.clean()
	}
}

func TestRunTakesUpADriversWorkWhenItIsRegisteredAgain(t *testing.T) {
	r := newRig(t, mounttest.New(t), csitest.Full())
	plugins := registry.New()
	defer func() { _ = plugins.Close() }()
	register := func() {
		_, err := plugins.Register(csi.New(r.driver.Name(), r.driver.Endpoint()))
		require.NoError(t, err)
	}
	register()
	r.cfg.Plugins, r.cfg.Registry = nil, plugins
	r.reopen()
	path, marker := r.acquire("a", r.volume("v")), r.acquire("marker", r.volume("m"))
	_, err := r.Create(t.Context(), manager.CreateRequest{Name: "doomed", Class: r.cfg.Classes.Storage[0].Name, Size: 1 << 20})
	require.NoError(t, err)
	r.driver.FailBefore("DeleteVolume", errors.New("the reply was lost"))
	r.advance(time.Hour) // so that the backoff ends in an hour
	require.Error(t, r.Delete(t.Context(), "doomed"))
	r.advance(-time.Hour)

	r.unmount(marker)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx, time.Hour) })
	defer func() { cancel(); running.Wait() }()
	r.eventually("the first pass", func() bool { return r.works(marker) })
	_, err = r.Audit(ctx) // it waits for the other volume's visit
	require.NoError(t, err)

	require.Len(t, r.Status().Assets, 1)
	r.unmount(path)
	register()
	r.eventually("the repair", func() bool { return r.works(path) })
	r.eventually("the delete", func() bool { return len(r.Status().Assets) == 0 })
}
