package manager_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestPropagatedCopiesAreNotHolders(t *testing.T) {
	r := newRig(t, mounttest.Kernel(t), having(csitest.NeedsSharedRoot))
	// A root bound onto itself within a shared parent shows each of its mounts twice.
	dir := r.machine.Dir()
	require.NoError(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	require.NoError(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	require.NoError(t, unix.Mount(r.cfg.Root, r.cfg.Root, "", unix.MS_BIND, ""))
	r.reopen()

	spec := r.volume("v")
	for range 3 {
		r.acquire("a", spec)
		r.acquire("b", spec)
		require.Len(t, r.mounts(), 1+2*3)
		require.Zero(t, r.reconcile())
		r.prune()
		require.Len(t, r.mounts(), 1)
	}
}
