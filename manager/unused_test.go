package manager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

func TestAVolumeIsInUseAlsoOnceItsRecordsAreLost(t *testing.T) {
	operations := map[string]func(*rig, *volume.Spec) error{
		"rollback":       func(r *rig, _ *volume.Spec) error { return errOf(r.Rollback(r.t.Context(), "data", "monday")) },
		"delete":         func(r *rig, _ *volume.Spec) error { return r.Delete(r.t.Context(), "data") },
		"offline expand": func(r *rig, spec *volume.Spec) error { return errOf(r.Expand(r.t.Context(), spec, 2*mib)) },
	}
	for name, operate := range operations {
		t.Run(name, func(t *testing.T) {
			r := provisioningRig(t, func(cfg *csitest.Config) { cfg.Expansion = csitest.ExpandOffline })
			spec := r.create("data")
			r.snapshot("monday", spec)
			path := r.mountAs("web", spec)
			r.rebuild()
			r.calls()

			require.ErrorIs(t, operate(r, spec), volume.ErrConflict, "published")
			r.unmount(path)
			err := operate(r, spec)
			require.ErrorIs(t, err, volume.ErrConflict, "only staged")
			assert.ErrorContains(t, err, "staging")
			assert.Empty(t, r.calls())

			r.mountAs("web", spec)
			r.release("web")
			assert.NoError(t, operate(r, spec))
		})
	}
}

func TestAForcedDeleteSparesTheDataOfAnUnknownHolder(t *testing.T) {
	r := provisioningRig(t, nil)
	r.mountAs("web", r.create("data"))
	r.rebuild()
	r.calls()
	require.NoError(t, r.Delete(t.Context(), "data", manager.Force()))
	assert.Empty(t, r.calls())
	assert.Len(t, r.Retained(), 1)
}
