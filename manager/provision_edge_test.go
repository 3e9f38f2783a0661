package manager_test

import (
	"context"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// limited is a machine that lacks CAP_SYS_RESOURCE and xfsprogs, whatever this one has.
type limited struct{ mount.Disks }

func (limited) CanGrowMounted(string) error { return os.ErrPermission }

func (w limited) CanFormat(fsType string) error {
	if fsType == "xfs" {
		return os.ErrNotExist
	}
	return w.Disks.CanFormat(fsType)
}

func limitedImageRig(t *testing.T) (*rig, *volume.Spec) {
	r, spec := imageRig(t)
	disks, err := mount.AsDisks(r.machine)
	require.NoError(t, err)
	r.cfg.Mounter = limited{disks}
	r.reopen()
	return r, spec
}

func (r *rig) total(path string) int64 {
	usage, err := r.machine.Usage(r.t.Context(), mount.UsageRequest{Path: path})
	require.NoError(r.t, err)
	return usage.Bytes.Total
}

func TestAClassesFilesystemDoesNotLimitItsBlockVolumes(t *testing.T) {
	r, _ := limitedImageRig(t)
	for _, fsType := range []string{"", "ext4", "xfs"} {
		r.changeClasses(func(c *capability.Classes) {
			c.Storage[0].Parameters = map[string]string{"csi.storage.k8s.io/fstype": fsType}
		})
		spec, err := r.Create(t.Context(), manager.CreateRequest{Name: "raw" + fsType, Size: mib, Block: true})
		require.NoError(t, err)
		path := r.mountAs("a", spec)
		grown, err := r.Expand(t.Context(), spec, 2*mib)
		require.NoError(t, err)
		assert.Equal(t, manager.Expansion{Size: 2 * mib}, grown)
		assert.EqualValues(t, 2*mib, r.total(path))
		r.release("a")
	}
}

func TestAMountedImageThatCannotGrowYetIsPending(t *testing.T) {
	r, spec := limitedImageRig(t)
	before := r.total(r.acquire("a", spec))
	for range 2 {
		grown, err := r.Expand(t.Context(), spec, 32*mib)
		require.NoError(t, err)
		assert.Equal(t, manager.Expansion{Size: 32 * mib, Pending: true}, grown)
		r.reopen()
		assert.Zero(t, r.reconcile())
		assert.Empty(t, r.only().Error)
		assert.Equal(t, before, r.total(r.acquire("a", spec)))
	}
	r.release("a")
	assert.Greater(t, r.total(r.acquire("a", spec)), int64(24*mib))
	grown, err := r.Expand(t.Context(), spec, 32*mib)
	require.NoError(t, err)
	assert.Equal(t, manager.Expansion{Size: 32 * mib}, grown)
	r.release("a")
	r.fsck()
}

func TestACopyOwesTheExpansionThatItsSourceOwed(t *testing.T) {
	r := provisioningRig(t, nil)
	spec := r.create("data")
	grown, err := r.Expand(t.Context(), spec, 2*mib)
	require.NoError(t, err)
	require.True(t, grown.Pending)
	_, err = r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "s", Volume: spec})
	require.NoError(t, err)
	r.reopen()
	for _, req := range []manager.CreateRequest{{Name: "clone", FromVolume: spec}, {Name: "restored", FromSnapshot: "s"}} {
		copied, err := r.Create(t.Context(), req)
		require.NoError(t, err)
		r.calls()
		r.mountAs(req.Name, copied)
		assert.Contains(t, r.calls(), "NodeExpandVolume", req.Name)
	}
}

// watched is a context that tells when it is first waited on.
type watched struct {
	context.Context
	waiting func()
}

func (w watched) Done() <-chan struct{} { w.waiting(); return w.Context.Done() }

func TestOfTwoDeletesNeitherClaimsWhatTheDriverRefused(t *testing.T) {
	r := provisioningRig(t, nil)
	_, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "s", Volume: r.create("data")})
	require.NoError(t, err)
	refusal := status.Error(codes.FailedPrecondition, "it is in use")
	gate := r.driver.Hold("DeleteSnapshot")
	r.driver.FailBefore("DeleteSnapshot", refusal)
	r.driver.FailBefore("DeleteSnapshot", refusal)
	var first sync.WaitGroup
	defer first.Wait()
	first.Go(func() { assert.ErrorIs(t, r.DeleteSnapshot(t.Context(), "s"), volume.ErrConflict) })
	<-gate.Arrived()
	assert.ErrorIs(t, r.DeleteSnapshot(watched{t.Context(), sync.OnceFunc(gate.Release)}, "s"), volume.ErrConflict)
	assert.Len(t, r.driver.Snapshots(), 1)
}

func TestDeletingACreateInDoubtSucceedsWhateverItMade(t *testing.T) {
	r := provisioningRig(t, func(c *csitest.Config) { c.Habits = []csitest.Habit{csitest.OmitsContentSource} })
	source := r.create("source")
	r.driver.FailAfter("CreateVolume", errInternal)
	_, err := r.Create(t.Context(), manager.CreateRequest{Name: "clone", FromVolume: source})
	require.True(t, volume.MayHaveHappened(err))
	assert.NoError(t, r.Delete(t.Context(), "clone"))
	assert.Len(t, r.driver.Volumes(), 1)
}

func TestAnExpansionThatIsOverLeavesNoRecord(t *testing.T) {
	r := provisioningRig(t, nil)
	r.driver.FailBefore("ControllerExpandVolume", status.Error(codes.NotFound, "no such volume"))
	_, err := r.Expand(t.Context(), r.volume("mistyped"), 1<<40)
	require.ErrorIs(t, err, volume.ErrNotFound)
	assert.Zero(t, manager.Records(r.Manager), "after a refusal")

	spec := r.create("data")
	r.driver.FailBefore("ControllerExpandVolume", errInternal)
	_, err = r.Expand(t.Context(), spec, 2*mib)
	require.True(t, volume.MayHaveHappened(err))
	r.driver.Stop()
	require.NoError(t, r.Delete(t.Context(), "data", manager.Force()))
	r.reopen()
	assert.Zero(t, r.reconcile())
	assert.Zero(t, manager.Records(r.Manager), "after a forced delete")
}

func TestCreateCanBeRepeatedAfterAnExpand(t *testing.T) {
	r := provisioningRig(t, nil)
	_, err := r.Expand(t.Context(), r.create("data"), 4*mib)
	require.NoError(t, err)
	r.reopen()
	for _, size := range []int64{mib, 2 * mib, 4 * mib} {
		spec, err := r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: size})
		require.NoError(t, err)
		assert.EqualValues(t, 4*mib, spec.Capacity)
	}
	for advice, req := range map[string]manager.CreateRequest{
		"expand it":           {Name: "data", Size: 8 * mib},
		"choose another name": {Name: "data", Size: mib, Block: true},
		"attributes class":    {Name: "data", Size: mib, AttributesClass: "fast"},
		"namespace":           {Name: "data", Size: mib, Namespace: "other"},
		"source":              {Name: "data", Size: mib, FromSnapshot: "s"},
	} {
		_, err := r.Create(t.Context(), req)
		assert.ErrorIs(t, err, volume.ErrConflict)
		assert.ErrorContains(t, err, advice)
		assert.NotContains(t, err.Error(), "delete")
	}
}
