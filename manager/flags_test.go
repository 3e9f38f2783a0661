package manager_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

func TestFlagsAreOneHoldersAndLast(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		other := r.acquire("other", spec)
		inherited := r.inspect(other).Flags
		req := request("sandbox", spec)
		req.NoSuid = true
		req.NoDev = true
		req.NoExec = true
		mnt, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		restricted := func() {
			t.Helper()
			r.shows(mnt.Path, "v")
			assert.Equal(t, mount.NoSuid|mount.NoDev|mount.NoExec, r.inspect(mnt.Path).Flags)
			assert.Equal(t, inherited, r.inspect(other).Flags)
		}
		restricted()
		_, err = r.Acquire(t.Context(), request("sandbox", spec))
		require.ErrorIs(t, err, volume.ErrConflict)

		r.unmount(mnt.Path)
		r.bind(other, mnt.Path) // the same files, without the flags
		status, err := r.Audit(t.Context())
		require.NoError(t, err)
		assert.Equal(t, manager.StateBroken, status.Volumes[0].State)
		assert.Len(t, r.reconcile().Repaired, 1)
		restricted()

		r.reboot()
		r.reconcile()
		restricted()
		r.prune()
		r.clean()
	})
}

// olderMounter knows only a bind's source, target and sub-path.
type olderMounter struct{ mount.Mounter }

func (m olderMounter) Bind(ctx context.Context, req mount.BindRequest) error {
	return m.Mounter.Bind(ctx, mount.BindRequest{Source: req.Source, Target: req.Target, SubPath: req.SubPath})
}

func TestAMounterThatIgnoresARestrictionGivesNoPath(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		r.cfg.Mounter = olderMounter{r.machine}
		r.reopen()
		spec := r.volume("v")
		for _, req := range []manager.Request{{NoExec: true}, {NoExec: true, SubPath: "a"}} {
			req.Workload = "sandbox"
			req.Name = "data"
			req.Spec = spec
			_, err := r.Acquire(t.Context(), req)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, "Mounter")
			assert.False(t, volume.Retryable(err))
			r.clean()
		}
	})
}
