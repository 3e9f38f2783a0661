package manager_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

func (r *rig) rotate(name string, keep int) manager.Rotation {
	r.t.Helper()
	rotation, err := r.RotateSnapshots(r.t.Context(), manager.SnapshotRequest{Volume: r.spec(name)}, keep)
	require.NoError(r.t, err)
	return rotation
}

func TestASnapshotBelongsToOneVolumeAfterARollbackAndAnAdoption(t *testing.T) {
	r := provisioningRig(t, nil)
	r.retainAll()
	before := r.create("data")
	r.snapshot("monday", before)
	_, err := r.Rollback(t.Context(), "data", "monday")
	require.NoError(t, err)
	_, err = r.Adopt(t.Context(), manager.AdoptRequest{Name: "old", Handle: before.Handle})
	require.NoError(t, err)

	for range 2 {
		ofOld := r.rotate("old", 1)
		ofData := r.rotate("data", 1)
		assert.Equal(t, []string{"monday", ofOld.Name}, r.names(manager.ListRequest{Volume: "old"}))
		assert.Equal(t, []string{ofData.Name}, r.names(manager.ListRequest{Volume: "data"}))
		r.rebuild()
	}
}

func TestOverlappingRotationsLeaveTheNewestAndSpareOneRenamedMeanwhile(t *testing.T) {
	r := provisioningRig(t, nil)
	r.create("data")
	first := r.rotate("data", 9)
	second := r.rotate("data", 9)
	third := r.rotate("data", 9)
	newest := r.rotate("data", 9)
	// The rotation that took the third is the slower one to choose.
	chosen := r.RotatedOut(third.Name, 1)
	require.Len(t, chosen, 2)
	_, err := r.Rename(t.Context(), manager.KindSnapshot, second.Name, "precious")
	require.NoError(t, err)
	for _, remove := range chosen {
		require.NoError(t, remove(t.Context()))
	}
	assert.Equal(t, []string{"precious", third.Name, newest.Name}, r.names(manager.ListRequest{Volume: "data"}), "%s is gone", first.Name)
}

func TestAVolumeThatEndsWithAWorkloadIsNobodyElses(t *testing.T) {
	r := provisioningRig(t, nil)
	ctx := t.Context()
	spec, err := r.Create(ctx, manager.CreateRequest{Name: "data", Size: mib, Workload: "job"})
	require.NoError(t, err)
	_, err = r.Create(ctx, manager.CreateRequest{Name: "data", Size: mib})
	assert.ErrorContains(t, err, `ends with workload "job"`)

	require.NoError(t, r.ReleaseWorkload(ctx, "job", manager.Force()))
	require.Equal(t, []string{"data"}, r.names(manager.ListRequest{}), "force deletes no data")

	r.mountAs("other", spec)
	require.NoError(t, r.ReleaseWorkload(ctx, "job"))
	_, err = r.Acquire(ctx, manager.Request{Workload: "job", Name: "data", Spec: spec})
	assert.ErrorIs(t, err, volume.ErrConflict)
}

func TestTwoNamesNeverShareADirectory(t *testing.T) {
	cfg := csitest.Full()
	cfg.Habits = []csitest.Habit{csitest.FillsTemplates}
	each(t, cfg, func(t *testing.T, r *rig) {
		r.retainAll()
		r.changeClasses(func(c *capability.Classes) { c.Storage[0].Parameters = kv{"subDir": subDirTemplate} })
		retained := r.create("data")
		require.NoError(t, r.Delete(t.Context(), "data"))
		_, err := r.Adopt(t.Context(), manager.AdoptRequest{Name: "old", Handle: retained.Handle})
		require.NoError(t, err)
		_, err = r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: mib})
		assert.ErrorIs(t, err, volume.ErrConflict)
	})
}

func TestAStateFileFromBeforeARenameOrARollbackGivesTheLatestNames(t *testing.T) {
	r := provisioningRig(t, nil)
	ctx := t.Context()
	r.create("draft")
	r.snapshot("monday", r.create("data"))
	require.NoError(t, r.Close())
	file := filepath.Join(r.cfg.Root, "state.db")
	backup, err := os.ReadFile(file)
	require.NoError(t, err)
	r.reopen()

	_, err = r.Rename(ctx, manager.KindVolume, "draft", "final")
	require.NoError(t, err)
	rolledBack, err := r.Rollback(ctx, "data", "monday")
	require.NoError(t, err)
	require.NoError(t, r.Close())
	require.NoError(t, os.WriteFile(file, backup, 0o600))
	for range 2 {
		r.reopen()
		assert.Equal(t, []string{"data", "final"}, r.names(manager.ListRequest{}))
		assert.Equal(t, rolledBack.Handle, r.spec("data").Handle)
		require.NoError(t, r.Close())
	}
	r.reopen()
}
