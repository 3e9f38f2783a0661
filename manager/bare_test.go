package manager_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

func TestWritesToABarePathAreKeptAndReported(t *testing.T) {
	for _, subPath := range []string{"", "logs"} {
		each(t, full, func(t *testing.T, r *rig) {
			req := request("a", r.volume("v"))
			req.SubPath = subPath
			mnt, err := r.Acquire(t.Context(), req)
			require.NoError(t, err)
			r.reboot()
			require.NoError(t, os.WriteFile(filepath.Join(mnt.Path, "early"), []byte("precious"), 0o600))

			events := r.Events(t.Context())
			report := r.reconcile()
			require.Len(t, report.Leftovers, 1)
			kept := report.Leftovers[0]
			data, err := os.ReadFile(filepath.Join(kept, "early"))
			require.NoError(t, err)
			assert.Equal(t, "precious", string(data))
			assert.Contains(t, nextEvent(t, events, manager.EventSetAside).Error, kept)
			assert.True(t, r.inspect(mnt.Path).Mounted)

			r.prune()
			r.reopen()
			assert.Equal(t, []string{kept}, r.Status().Leftovers)
		})
	}
}

func TestWritesDuringTheRepairItselfAreKeptToo(t *testing.T) {
	r := newRig(t, mounttest.Kernel(t), full)
	path := r.acquire("a", r.volume("v"))
	r.reboot()
	r.driver.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if call.Method == publish {
			assert.NoError(t, os.WriteFile(filepath.Join(path, "raced"), nil, 0o600))
		}
		return act()
	})
	report := r.reconcile()
	require.Len(t, report.Leftovers, 1)
	assert.FileExists(t, filepath.Join(report.Leftovers[0], "raced"))
	r.shows(path, "v")
}

func TestAProcessInABarePathCannotWriteBeneathTheRepair(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		path := r.acquire("a", r.volume("v"))
		r.reboot()
		bare, err := os.OpenRoot(path)
		require.NoError(t, err)
		defer func() { _ = bare.Close() }()
		assert.Empty(t, r.reconcile().Leftovers)
		assert.Error(t, bare.WriteFile("late", nil, 0o600))
	})
}

func TestAHolderIsNotReadyUntilItIsMountedAgain(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		path := r.acquire("a", r.volume("v"))
		r.reboot()
		gate := r.driver.Hold(stage)
		repaired := make(chan error)
		go func() {
			_, err := r.Reconcile(t.Context())
			repaired <- err
		}()
		<-gate.Arrived()
		status, err := r.Audit(t.Context())
		require.NoError(t, err)
		assert.Equal(t, manager.StateBroken, status.Volumes[0].State, "while the repair has the lock")
		assert.Equal(t, manager.StateBroken, r.only().State, "also from memory")
		gate.Release()
		require.NoError(t, <-repaired)
		assert.Equal(t, manager.StateReady, r.only().State)

		other := r.driver.Hold(publish)
		go func() {
			_, err := r.Acquire(t.Context(), request("b", r.driver.AddVolume("v")))
			repaired <- err
		}()
		<-other.Arrived()
		r.unmount(path)
		status, err = r.Audit(t.Context())
		require.NoError(t, err)
		assert.Equal(t, manager.StateBroken, status.Volumes[0].State, "while another holder has the lock")
		other.Release()
		require.NoError(t, <-repaired)
	})
}

func TestAReplacedSubPathIsBoundAnew(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		req := request("a", r.volume("v"))
		req.SubPath = "current/site"
		data := r.driver.DataDir("v")
		site := filepath.Join(data, "current", "site")
		deploy := func(dir, content string) {
			require.NoError(t, os.MkdirAll(dir, 0o750))
			require.NoError(t, os.WriteFile(filepath.Join(dir, "canary"), []byte(content), 0o600))
		}
		deploy(site, "first")
		mnt, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)

		require.NoError(t, os.RemoveAll(site))
		_, err = r.Reconcile(t.Context())
		assert.ErrorIs(t, err, manager.ErrNotMounted)
		assert.NoDirExists(t, site, "a deploy may be about to move the new one there")
		deploy(site, "second")
		_, err = r.Acquire(t.Context(), req)
		require.NoError(t, err)
		r.shows(mnt.Path, "second")

		deploy(filepath.Join(data, "v3", "site"), "third")
		require.NoError(t, os.Rename(filepath.Join(data, "current"), filepath.Join(data, "v2")))
		require.NoError(t, os.Symlink("v3", filepath.Join(data, "current")))
		status, err := r.Audit(t.Context())
		require.NoError(t, err)
		assert.Equal(t, manager.StateBroken, status.Volumes[0].State)
		assert.Len(t, r.reconcile().Repaired, 1)
		r.shows(mnt.Path, "third")
		assert.Zero(t, r.reconcile())

		require.NoError(t, os.Remove(filepath.Join(data, "current")))
		require.NoError(t, os.Symlink("../..", filepath.Join(data, "current")))
		_, err = r.Acquire(t.Context(), req)
		assert.ErrorIs(t, err, volume.ErrInvalid)
		r.shows(mnt.Path, "third")
	})
}

func TestMountPointsAreGoneBeforeTheDetach(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	path := r.acquire("a", r.volume("v"))
	gate := r.driver.Hold(detach)
	released := make(chan error)
	go func() { released <- r.Release(t.Context(), "a", "data") }()
	<-gate.Arrived()
	assert.Equal(t, mount.Missing, r.inspect(path).Kind)
	assert.Equal(t, mount.Missing, r.inspect(stagingOf(path)).Kind)
	gate.Release()
	require.NoError(t, <-released)
}

func TestANodeNameMatchesInAnyCase(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	r.cfg.NodeName = "Edge-7"
	r.reopen()
	spec := r.volume("v")
	spec.Topology = []map[string]string{{"kubernetes.io/hostname": "edge-7"}}
	r.acquire("a", spec)
}
