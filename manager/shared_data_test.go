package manager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// shareRig has the classes "keep" and "del", which make one path from a name, and "far", which makes it on another server.
func shareRig(t *testing.T) *rig {
	r := rigWithHabits(t, csitest.FillsTemplates)
	driver := r.driver.Name()
	r.changeClasses(func(c *capability.Classes) {
		c.Storage = []capability.StorageClass{
			{Name: "keep", Provisioner: driver, ReclaimPolicy: capability.Retain, Parameters: kv{"server": "a", "subDir": subDirTemplate, "onDelete": "retain"}},
			{Name: "del", Provisioner: driver, Parameters: kv{"server": "a", "subDir": subDirTemplate}},
			{Name: "far", Provisioner: driver, Parameters: kv{"server": "b", "subDir": subDirTemplate}},
		}
	})
	return r
}

func (r *rig) createIn(class string) (*volume.Spec, error) {
	return r.Create(r.t.Context(), manager.CreateRequest{Name: "data", Class: class, Size: mib})
}

func TestARenamedVolumeKeepsItsDirectoryFromEveryClass(t *testing.T) {
	r := shareRig(t)
	_, err := r.createIn("keep")
	require.NoError(t, err)
	_, err = r.Rename(t.Context(), manager.KindVolume, "data", "old")
	require.NoError(t, err)

	_, err = r.createIn("del")
	assert.ErrorIs(t, err, volume.ErrConflict)
	assert.ErrorContains(t, err, `"old"`)
	_, err = r.createIn("far")
	assert.NoError(t, err)
}

func TestARetainedVolumeKeepsItsDirectoryUntilItIsDismissed(t *testing.T) {
	r := shareRig(t)
	ctx := t.Context()
	kept, err := r.createIn("keep")
	require.NoError(t, err)
	require.NoError(t, r.Delete(ctx, "data"))
	r.reopen()
	for _, class := range []string{"keep", "del"} {
		_, err = r.createIn(class)
		require.ErrorIs(t, err, volume.ErrConflict, class)
		assert.ErrorContains(t, err, "adopt")
		assert.ErrorContains(t, err, kept.Handle)
	}

	_, err = r.Adopt(ctx, manager.AdoptRequest{Name: "data", Class: "keep", Handle: kept.Handle})
	require.NoError(t, err, "its own record is not in its way")
	require.NoError(t, r.Delete(ctx, "data"))
	_, err = r.Dismiss(ctx, "", kept.Handle)
	require.NoError(t, err)
	_, err = r.createIn("keep")
	assert.NoError(t, err)
}

func TestAVolumeWithATemplateInItsHandleIsDeletedOnlyByForce(t *testing.T) {
	r := shareRig(t)
	ctx := t.Context()
	spec := r.driver.AddVolume("a#share#" + subDirTemplate + "#pvc-1#")
	_, err := r.Adopt(ctx, manager.AdoptRequest{Name: "data", Class: "del", Handle: spec.Handle, Size: mib})
	require.NoError(t, err)
	r.snapshot("s", r.spec("data"))
	r.reopen()

	err = r.Delete(ctx, "data")
	require.ErrorIs(t, err, volume.ErrConflict)
	assert.ErrorContains(t, err, "its handle")
	_, err = r.Rollback(ctx, "data", "s")
	assert.ErrorContains(t, err, "its handle")
	assert.Zero(t, r.driver.Count("DeleteVolume"))
	require.NoError(t, r.Delete(ctx, "data", manager.Force()))
	assert.Empty(t, r.driver.Volumes())
}
