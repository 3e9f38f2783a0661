package node_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

var small = node.VerifyRequest{Size: 16 * mib}

// kernel is a rig with real mounts, which Verify needs as it reads and writes. Its root is in memory, for speed.
func kernel(t *testing.T, habits ...csitest.Habit) *rig {
	cfg := csitest.Full()
	cfg.Habits = habits
	r := newRig(t, mounttest.KernelWithDisks(t), cfg)
	dir := filepath.Join(r.machine.Dir(), "m")
	require.NoError(t, os.Mkdir(dir, 0o750))
	require.NoError(t, r.machine.Mount(t.Context(), mount.MountRequest{Source: "tmpfs", Target: dir, FSType: "tmpfs"}))
	r.cfg.Root = filepath.Join(dir, "root")
	return r
}

// verify returns the names of the trials that failed, and of those that were not seen to work.
func (r *rig) verify(c *node.Client, req node.VerifyRequest) (failed, unproven []string) {
	r.t.Helper()
	trials, err := c.Verify(r.t.Context(), req)
	require.NoError(r.t, err)
	require.Len(r.t, trials, 17)
	for _, trial := range trials[:16] { // the last, durability, is never proven
		if trial.Failed {
			failed = append(failed, trial.Name)
		}
		if trial.Observed != capability.Yes {
			unproven = append(unproven, trial.Name)
			assert.NotEmpty(r.t, trial.Detail)
			r.t.Logf("%+v", trial)
		}
	}
	return failed, unproven
}

func (r *rig) clean() {
	r.t.Helper()
	assert.Equal(r.t, node.Status{Volumes: []node.VolumeStatus{}}, r.status())
	assert.Empty(r.t, r.mounts())
	assert.Empty(r.t, r.driver.Volumes())
	assert.Empty(r.t, r.driver.Snapshots())
	assert.Empty(r.t, mounttest.Loops(r.cfg.Root))
}

func TestVerifyPassesOnImage(t *testing.T) {
	for fsType, size := range map[string]int64{"ext4": 16 * mib, "xfs": 320 * mib} {
		t.Run(fsType, func(t *testing.T) {
			t.Parallel()
			r := kernel(t)
			var files []string
			if fsType == "xfs" {
				files = []string{class("xfs", image.Name, "parameters: {csi.storage.k8s.io/fstype: xfs}"), snapshotClass(image.Name, "Delete")}
			}
			failed, unproven := r.verify(node.NewClient(r.config(nil, files...)), node.VerifyRequest{Size: size})
			assert.Empty(t, failed)
			mayLack := []string{"health", "ReadWriteMany"}
			if fsType == "ext4" {
				mayLack = append(mayLack, "expand-online") // it needs CAP_SYS_RESOURCE
			}
			assert.Subset(t, mayLack, unproven)
			r.clean()
		})
	}
}

func TestVerifyCatchesEachLie(t *testing.T) {
	for habit, row := range map[csitest.Habit]string{
		csitest.RestoresEmpty: "restore", csitest.ClonesEmpty: "clone", csitest.OmitsContentSource: "restore",
		csitest.FakeExpansion: "expand", csitest.LosesWrites: "write", csitest.UnsharedTargets: "write",
		csitest.IgnoresReadOnly: "read-only", csitest.AlwaysAbnormal: "health",
	} {
		t.Run(string(habit), func(t *testing.T) {
			t.Parallel()
			r := kernel(t, habit)
			want := []string{row}
			if habit == csitest.OmitsContentSource {
				want = append(want, "clone")
			}
			failed, _ := r.verify(r.with(), small)
			assert.Equal(t, want, slices.DeleteFunc(failed, func(name string) bool { return name == "block" && row == "write" }))
			r.clean()
		})
	}
}

// UnsharedTargets fails as early as the write, so this driver misleads only a second holder.
func TestVerifyCatchesHoldersThatShareNothing(t *testing.T) {
	r := kernel(t)
	var publishes atomic.Int32
	r.driver.Intercept(func(ctx context.Context, call csitest.Call, act func() error) error {
		if err := act(); err != nil || call.Method != "NodePublishVolume" || publishes.Add(1) != 4 {
			return err
		}
		assert.NoError(t, mount.UnmountAll(ctx, r.machine, call.Path))
		return r.machine.Mount(ctx, mount.MountRequest{Source: "tmpfs", Target: call.Path, FSType: "tmpfs"})
	})
	failed, _ := r.verify(r.with(), small)
	assert.Equal(t, []string{"share"}, failed)
}

func TestVerifyShowsAHiddenSizeWithoutFailing(t *testing.T) {
	r := kernel(t, csitest.ZeroCapacity)
	trials, err := r.with().Verify(t.Context(), small)
	require.NoError(t, err)
	require.NotEmpty(t, trials)
	for _, trial := range trials {
		assert.False(t, trial.Failed, trial)
		assert.Equal(t, trial.Name == "size", trial.Observed == capability.No, trial)
	}
}

func TestVerifyDoesNotBlameADriverThatRoundsUp(t *testing.T) {
	r := kernel(t)
	r.driver.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if req, ok := call.Request.(*pb.CreateVolumeRequest); ok {
			req.CapacityRange.RequiredBytes = max(req.CapacityRange.RequiredBytes, 48*mib)
		}
		return act()
	})
	_, unproven := r.verify(r.with(), small)
	assert.Empty(t, unproven)
}

func snapshotClass(driver, policy string) string {
	return fmt.Sprintf("{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: snaps}, driver: %s, deletionPolicy: %s}", driver, policy)
}

func TestVerifyPassesOnAnHonestDriverAndLeavesOnlyWhatWasThere(t *testing.T) {
	bothWays(t, func(t *testing.T) *rig { return kernel(t) }, func(t *testing.T, r *rig) {
		c := r.with(class("keep", r.driver.Name(), "reclaimPolicy: Retain"), snapshotClass(r.driver.Name(), "Retain"))
		r.hold(c, "source")
		_, err := c.CreateSnapshot(t.Context(), node.SnapshotRequest{Volume: "source", Snapshot: "snapshot"})
		require.NoError(t, err)
		status, mounts, volumes, snapshots, seen := r.status(), r.mounts(), r.driver.Volumes(), r.driver.Snapshots(), len(r.driver.Calls())

		_, unproven := r.verify(c, small)
		assert.Empty(t, unproven)
		for _, call := range r.driver.Calls()[seen:] {
			assert.NotEqual(t, volumes[0].Handle, call.Handle, call.Method)
			assert.NotEqual(t, snapshots[0].ID, call.Snapshot, call.Method)
		}
		assert.Equal(t, status, r.status())
		assert.Equal(t, mounts, r.mounts())
		assert.Equal(t, volumes, r.driver.Volumes())
		assert.Equal(t, snapshots, r.driver.Snapshots())
	})
}

func TestVerifyTriesNothingThatIsRuledOut(t *testing.T) {
	r := newRig(t, mounttest.KernelWithDisks(t), csitest.Config{Create: true})
	failed, unproven := r.verify(r.with(), small)
	assert.Empty(t, failed)
	assert.ElementsMatch(t, []string{"stats", "health", "list", "size", "snapshot", "restore", "clone", "expand", "expand-online"}, unproven)
}

func TestVerifyRefuses(t *testing.T) {
	r := fake(t)
	for _, size := range []int64{-1, math.MaxInt64 / 2} {
		_, err := r.with().Verify(t.Context(), node.VerifyRequest{Size: size})
		assert.ErrorIs(t, err, volume.ErrInvalid, size)
	}
	_, err := r.with().Verify(t.Context(), node.VerifyRequest{Class: "imag"})
	assert.ErrorIs(t, err, capability.ErrUnknownClass)
	_, err = r.with().Create(t.Context(), node.CreateRequest{Volume: "volkit-verify-source", Size: mib})
	assert.ErrorIs(t, err, volume.ErrInvalid)
	_, err = r.with().Acquire(t.Context(), node.AcquireRequest{Workload: "volkit-verify-x", Name: "data", Spec: r.driver.AddVolume("v")})
	assert.ErrorIs(t, err, volume.ErrInvalid)
	assert.Empty(t, r.driver.Calls())
}

// step is the nth call of a method.
type step struct {
	method string
	n      int32
}

// during runs f just before the driver takes a step.
func (r *rig) during(s step, f func()) {
	var count atomic.Int32
	r.driver.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if call.Method == s.method && count.Add(1) == s.n {
			f()
		}
		return act()
	})
}

func TestVerifyCleansUpWhenCancelled(t *testing.T) {
	for _, s := range []step{
		{"CreateVolume", 1}, {"CreateVolume", 2}, {"CreateVolume", 3}, {"CreateVolume", 4},
		{"ControllerPublishVolume", 1}, {"NodeStageVolume", 1}, {"NodePublishVolume", 1}, {"NodePublishVolume", 4}, {"NodePublishVolume", 5},
		{"NodeUnpublishVolume", 1}, {"NodeUnstageVolume", 1}, {"ControllerUnpublishVolume", 1},
		{"NodeGetVolumeStats", 1}, {"NodeGetVolumeHealth", 1}, {"ListVolumes", 1}, {"CreateSnapshot", 1},
		{"ControllerExpandVolume", 1}, {"ControllerExpandVolume", 2}, {"NodeExpandVolume", 1}, {"NodeExpandVolume", 2},
	} {
		t.Run(fmt.Sprint(s.method, s.n), func(t *testing.T) {
			t.Parallel()
			r := kernel(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r.during(s, cancel)
			_, err := r.with().Verify(ctx, small)
			assert.ErrorIs(t, err, context.Canceled)
			assert.NotContains(t, fmt.Sprint(err), "are left")
			r.clean()
		})
	}
}

func TestTheAgentCleansUpAfterAVerifyWhoseClientLeft(t *testing.T) {
	r := kernel(t)
	r.serve(r.cfg, node.AgentConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.during(step{"CreateVolume", 2}, cancel)
	_, err := r.with().Verify(ctx, small)
	require.ErrorIs(t, err, context.Canceled)
	require.Eventually(t, func() bool { return len(r.status().Assets) == 0 }, 30*time.Second, 5*time.Millisecond)
	r.clean()
}

func TestReconcileCleansUpAfterAKilledVerify(t *testing.T) {
	for _, s := range []step{{"CreateVolume", 1}, {"NodePublishVolume", 4}, {"CreateSnapshot", 1}, {"CreateVolume", 3}, {"NodeExpandVolume", 2}, {"DeleteVolume", 2}} {
		t.Run(fmt.Sprint(s.method, s.n), func(t *testing.T) {
			t.Parallel()
			r := kernel(t)
			arrived, killed := make(chan struct{}), make(chan struct{})
			r.during(s, func() { close(arrived); <-killed })
			_, kill := spawn(t, nil, "verify", r.machine.Dir(), r.cfg.Root, r.driver.Endpoint())
			receive(t, arrived)
			kill()
			close(killed)
			require.NotEmpty(t, r.status().Assets)
			// Until the orphaned call ends, the driver answers ABORTED.
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				report, err := r.bare().Reconcile(t.Context())
				assert.NoError(c, err)
				assert.Empty(c, report.Unfinished)
			}, 10*time.Second, time.Millisecond)
			r.clean()
		})
	}
}

func (r *rig) trial(c *node.Client, req node.VerifyRequest, name string) node.Trial {
	r.t.Helper()
	trials, err := c.Verify(r.t.Context(), req)
	require.NoError(r.t, err)
	i := slices.IndexFunc(trials, func(trial node.Trial) bool { return trial.Name == name })
	require.GreaterOrEqual(r.t, i, 0, name)
	return trials[i]
}

func TestVerifyTriesTheModesForManyNodes(t *testing.T) {
	for name, mode := range map[string]pb.VolumeCapability_AccessMode_Mode{
		"ReadOnlyMany": pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY, "ReadWriteMany": pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := kernel(t)
			trial := r.trial(r.with(), small, name)
			assert.Equal(t, capability.Yes, trial.Observed, trial)
			assert.Contains(t, trial.Detail, "one node")

			// Each publish in that mode gets a filesystem of its own.
			r.driver.Intercept(func(ctx context.Context, call csitest.Call, act func() error) error {
				req, _ := call.Request.(*pb.NodePublishVolumeRequest)
				if err := act(); err != nil || req.GetVolumeCapability().GetAccessMode().GetMode() != mode {
					return err
				}
				assert.NoError(t, mount.UnmountAll(ctx, r.machine, call.Path))
				return r.machine.Mount(ctx, mount.MountRequest{Source: "tmpfs", Target: call.Path, FSType: "tmpfs"})
			})
			failed, _ := r.verify(r.with(), small)
			assert.Equal(t, []string{name}, failed)
			r.clean()
		})
	}
}

func TestVerifySaysThatItCannotProveDurability(t *testing.T) {
	r := kernel(t)
	trial := r.trial(r.with(), small, "durability")
	assert.Equal(t, capability.Unknown, trial.Observed)
	assert.False(t, trial.Failed)
	assert.Contains(t, trial.Detail, "cannot prove")
}

func TestVerifyFitsTheRoomOfItsClass(t *testing.T) {
	r := kernel(t)
	require.NoError(t, r.driver.RestartWith(func(cfg *csitest.Config) { cfg.Capacity = 200 * mib }))
	failed, unproven := r.verify(r.with(), node.VerifyRequest{})
	assert.Empty(t, failed)
	assert.Empty(t, unproven)

	// Want of room is no false claim.
	trial := r.trial(r.with(), node.VerifyRequest{Size: 150 * mib}, "clone")
	assert.False(t, trial.Failed)
	assert.Contains(t, trial.Detail, "smaller size")
	_, err := r.with().Verify(t.Context(), node.VerifyRequest{Size: 300 * mib})
	assert.ErrorIs(t, err, volume.ErrExhausted)
	assert.ErrorContains(t, err, "smaller size")
	r.clean()
}

func TestVerifyFitsAPool(t *testing.T) {
	r := kernel(t)
	failed, unproven := r.verify(node.NewClient(r.config(nil, class("small", image.Name, "parameters: {poolSize: 512Mi}"))), node.VerifyRequest{})
	assert.Empty(t, failed)
	assert.Subset(t, []string{"health", "expand-online", "snapshot", "restore", "ReadWriteMany"}, unproven)
}
