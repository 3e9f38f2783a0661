package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func TestASubPathShowsOnlyThatPart(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec, ctx := r.volume("v"), t.Context()
		r.volume("outside")
		data := r.driver.DataDir("v")
		require.NoError(t, errors.Join(os.Symlink(r.driver.DataDir("outside"), filepath.Join(data, "absolute")), os.Symlink("..", filepath.Join(data, "relative"))))
		for _, sub := range []string{"..", "a/../..", "/etc", "absolute", "absolute/new", "relative/new"} {
			_, err := r.Acquire(ctx, manager.Request{Workload: "a", Name: "data", Spec: spec, SubPath: sub})
			assert.ErrorIs(t, err, volume.ErrInvalid, sub)
		}
		assert.NoDirExists(t, filepath.Join(r.driver.DataDir("outside"), "new"))
		r.clean()

		req := manager.Request{Workload: "a", Name: "data", Spec: spec, SubPath: "logs/today/"}
		dir, err := r.Acquire(ctx, req)
		require.NoError(t, err)
		require.NoError(t, r.machine.WriteFile(filepath.Join(dir.Path, "canary"), []byte("inner")))
		r.shows(filepath.Join(data, "logs", "today"), "inner")
		file, err := r.Acquire(ctx, manager.Request{Workload: "a", Name: "file", Spec: spec, SubPath: "canary", ReadOnly: true})
		require.NoError(t, err)
		assert.ErrorIs(t, r.machine.WriteFile(file.Path, nil), syscall.EROFS)

		r.reopen()
		assert.Zero(t, r.reconcile())
		r.unmount(dir.Path)
		assert.Len(t, r.reconcile().Repaired, 1)
		r.reboot()
		again, err := r.Acquire(ctx, req)
		require.NoError(t, err)
		assert.Equal(t, dir, again)
		r.shows(dir.Path, "inner")
		r.prune()
		r.clean()
	})
}

// walkCounter counts ownership walks, and can fail them.
type walkCounter struct {
	mounttest.Machine
	walks atomic.Int64
	fail  func(context.Context) error
}

func (w *walkCounter) SetGroup(ctx context.Context, req mount.GroupRequest) error {
	if w.walks.Add(1); w.fail != nil {
		return w.fail(ctx)
	}
	return w.Machine.SetGroup(ctx, req)
}

func TestFSGroupIsAppliedByTheDriverOrByAWalk(t *testing.T) {
	for name, c := range map[string]struct {
		mountGroup, readOnly bool
		policy               volume.FSGroupPolicy
		fsType               string
		walks                int64
	}{
		"by the driver":       {mountGroup: true, fsType: "ext4"},
		"by a walk":           {fsType: "ext4", walks: 1},
		"no filesystem type":  {},
		"policy File":         {policy: volume.FSGroupFile, walks: 1},
		"policy None":         {policy: volume.FSGroupNone, fsType: "ext4"},
		"never for read-only": {policy: volume.FSGroupFile, readOnly: true},
	} {
		t.Run(name, func(t *testing.T) {
			mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
				counter := &walkCounter{Machine: machine}
				r := newRig(t, counter, csitest.Config{Stage: true, MountGroup: c.mountGroup}, csi.WithSettings(volume.DriverSettings{FSGroupPolicy: c.policy}))
				group := int64(4242)
				if err := os.Chown(r.cfg.Root, -1, int(group)); err != nil {
					group = int64(max(os.Getgid(), 0)) // a user namespace has only the one
				}
				req := manager.Request{Workload: "a", Name: "data", Spec: r.volume("v"), FSGroup: &group, ReadOnly: c.readOnly}
				req.Spec.FSType = c.fsType
				for range 2 {
					mnt, err := r.Acquire(t.Context(), req)
					require.NoError(t, err)
					if got, err := machine.Group(filepath.Join(mnt.Path, "canary")); c.walks > 0 && assert.NoError(t, err) {
						assert.Equal(t, group, got)
					}
					r.reconcile()
				}
				assert.Equal(t, c.walks, counter.walks.Load())
				sent := lastRequest[*pb.NodePublishVolumeRequest](r).GetVolumeCapability().GetMount().GetVolumeMountGroup()
				assert.Equal(t, c.mountGroup, sent == fmt.Sprint(group))
			})
		})
	}
}

func TestAWalkThatFailsOrIsCutShortIsNeverTakenForDone(t *testing.T) {
	counter := &walkCounter{Machine: mounttest.New(t), fail: func(context.Context) error { return syscall.EPERM }}
	r := newRig(t, counter, full)
	req := manager.Request{Workload: "a", Name: "data", Spec: r.volume("v"), FSGroup: new(int64(7))}
	req.Spec.FSType = "ext4"
	_, err := r.Acquire(t.Context(), req)
	assert.ErrorIs(t, err, syscall.EPERM)
	r.clean()

	ctx, cancel := context.WithCancel(t.Context())
	counter.fail = func(walk context.Context) error { cancel(); <-walk.Done(); return walk.Err() }
	_, err = r.Acquire(ctx, req)
	assert.ErrorIs(t, err, context.Canceled)
	r.reopen()
	counter.fail = nil
	_, err = r.Acquire(t.Context(), req)
	assert.NoError(t, err)
	assert.EqualValues(t, 3, counter.walks.Load())
}

func TestSELinuxLabels(t *testing.T) {
	const label = "system_u:object_r:container_file_t:s0:c1,c2"
	for _, byMount := range []bool{true, false} {
		r := newRig(t, mounttest.New(t), full, csi.WithSettings(volume.DriverSettings{SELinuxMount: byMount, FSGroupPolicy: volume.FSGroupFile}))
		req := manager.Request{Workload: "a", Name: "data", Spec: r.volume("v"), SELinuxLabel: label}
		mnt, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, !byMount, mnt.Relabel)
		flags := lastRequest[*pb.NodeStageVolumeRequest](r).GetVolumeCapability().GetMount().GetMountFlags()
		assert.Equal(t, byMount, assert.ObjectsAreEqual([]string{`context="` + label + `"`}, flags))

		req.Workload, req.SELinuxLabel = "b", label+",c3"
		_, err = r.Acquire(t.Context(), req)
		assert.Equal(t, byMount, errors.Is(err, volume.ErrConflict))
		req.Workload, req.SELinuxLabel = "c", label+`",suid,x="`
		_, err = r.Acquire(t.Context(), req)
		assert.ErrorIs(t, err, volume.ErrInvalid)
	}
}

func TestWorkloadInformationAndTokensAreRefreshedByRepublishing(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		r := newRig(t, machine, full, csi.WithSettings(volume.DriverSettings{
			WorkloadInfo: true, Republish: true, TokenRequests: []volume.TokenRequest{{Audience: "vault"}},
		}))
		req := manager.Request{Workload: "a", Name: "data", Spec: r.volume("v"), WorkloadInfo: volume.WorkloadInfo{Namespace: "team"}}
		_, err := r.Acquire(t.Context(), req)
		assert.ErrorContains(t, err, "this program issues none")
		issued := 0
		r.cfg.Tokens = func(_ context.Context, w volume.WorkloadInfo, req volume.TokenRequest) (volume.Token, error) {
			issued++
			return volume.Token{Value: fmt.Sprintf("token-%s-%s-%d", w.Name, req.Audience, issued), Expires: time.Now()}, nil
		}
		r.reopen()
		mnt, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		before := r.inspect(mnt.Path)
		assert.Zero(t, r.reconcile())
		sent := lastRequest[*pb.NodePublishVolumeRequest](r).GetVolumeContext()
		assert.Equal(t, "team", sent["csi.storage.k8s.io/pod.namespace"])
		assert.Contains(t, sent["csi.storage.k8s.io/serviceAccount.tokens"], "token-a-vault-2")

		r.calls()
		r.driver.FailBefore(publish, status.Error(codes.InvalidArgument, "token-a-vault-3 has expired"))
		_, err = r.Acquire(t.Context(), req)
		assert.ErrorContains(t, err, "[redacted] has expired")
		assert.Equal(t, manager.StateReady, r.only().State)
		assert.Equal(t, before, r.inspect(mnt.Path))
		r.release("a")
		assert.Equal(t, "publish unpublish unstage detach", r.calls())
		state, err := os.ReadFile(r.stateFile())
		require.NoError(t, err)
		assert.NotContains(t, string(state), "token-a")
	})
}

func TestAnInlineVolumeLivesAndDiesWithItsHolder(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		r := newRig(t, machine, csitest.Full(), csi.WithSettings(volume.DriverSettings{Ephemeral: true, WorkloadInfo: true}))
		spec := &volume.Spec{Driver: r.driver.Name(), Ephemeral: true}
		a := r.mountAs("a", spec)
		r.mountAs("b", spec)
		r.reopen()
		assert.Equal(t, a, r.mountAs("a", spec))
		assert.Len(t, r.driver.Volumes(), 2)
		r.prune()
		assert.Equal(t, "publish publish unpublish unpublish", r.calls())
		assert.Empty(t, r.driver.Volumes())
		r.clean()
		_, err := r.Acquire(t.Context(), request("a", &volume.Spec{Driver: "volkit/hostpath", Handle: r.cfg.Root, Ephemeral: true}))
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func TestStatsAndHealth(t *testing.T) {
	for name, cfg := range map[string]csitest.Config{
		"old form": {Stage: true, Stats: true, VolumeCondition: true},
		"new form": {Stage: true, Stats: true, VolumeHealth: true},
		"neither":  {Stage: true},
	} {
		t.Run(name, func(t *testing.T) {
			cfg.Habits = []csitest.Habit{csitest.AlwaysAbnormal}
			each(t, cfg, func(t *testing.T, r *rig) {
				path := r.acquire("a", r.volume("v"))
				r.calls()
				stats, statsErr := r.Stats(t.Context(), "a", "data")
				health, healthErr := r.Health(t.Context(), "a", "data")
				if !cfg.Stats {
					assert.ErrorIs(t, statsErr, errors.ErrUnsupported)
					assert.ErrorIs(t, healthErr, errors.ErrUnsupported)
					assert.Empty(t, r.calls())
					return
				}
				require.NoError(t, errors.Join(statsErr, healthErr))
				assert.Positive(t, stats.Bytes.Total)
				assert.True(t, health.Abnormal)
				assert.Zero(t, r.reconcile(), "health is advice")

				r.unmount(path)
				_, err := r.Stats(t.Context(), "a", "data")
				assert.ErrorIs(t, err, manager.ErrNotMounted)
				_, err = r.Stats(t.Context(), "nobody", "data")
				assert.ErrorIs(t, err, volume.ErrNotFound)
				r.mountAs("b", emptydir.Spec(emptydir.Options{}))
				_, err = r.Stats(t.Context(), "b", "data")
				assert.NoError(t, err)
			})
		})
	}
}

func TestTopologyIsCheckedBeforeAnyCall(t *testing.T) {
	r := newRig(t, mounttest.New(t), csitest.Config{Attach: true, Topology: map[string]string{"zone": "a"}})
	r.cfg.NodeName, r.cfg.NodeLabels = "here", map[string]string{"rack": "1"}
	r.reopen()
	spec := r.volume("v")
	for key, value := range map[string]string{"zone": "b", "rack": "2", "kubernetes.io/hostname": "there"} {
		spec.Topology = []map[string]string{{key: value}}
		_, err := r.Acquire(t.Context(), request("a", spec))
		assert.ErrorIs(t, err, volume.ErrConflict)
		assert.ErrorContains(t, err, key)
	}
	assert.Empty(t, r.calls())
	spec.Topology = []map[string]string{{"zone": "b"}, {"zone": "a", "rack": "1", "kubernetes.io/hostname": "here"}}
	r.acquire("a", spec)
}

func TestTheNodesLimitOfVolumes(t *testing.T) {
	r := newRig(t, mounttest.New(t), csitest.Config{Attach: true, MaxVolumes: 3})
	var refused atomic.Int64
	inParallel(10, func(i int) {
		if _, err := r.Acquire(t.Context(), request(fmt.Sprint(i), r.volume(fmt.Sprint(i)))); err != nil {
			assert.ErrorContains(t, err, "allows 3 volumes")
			refused.Add(1)
		}
	})
	assert.EqualValues(t, 7, refused.Load())
	assert.Equal(t, 3, r.driver.Count(attach))
	r.acquire("another holder", r.volume(r.Status().Volumes[0].Handle))
	r.prune()

	require.NoError(t, r.driver.RestartWith(func(c *csitest.Config) { c.AttachLimit = 1 }))
	r.acquire("a", r.volume("v"))
	_, err := r.Acquire(t.Context(), request("b", r.volume("w")))
	assert.ErrorIs(t, err, volume.ErrExhausted)
	assert.ErrorContains(t, err, "full with 1 of its volumes")
	r.release("a")
	r.acquire("b", r.volume("w"))
}

func TestADriverDeclaredNotToAttachIsNotAttached(t *testing.T) {
	r := newRig(t, mounttest.New(t), csitest.Config{Stage: true, Split: true, Create: true}, csi.WithSettings(volume.DriverSettings{SkipAttach: true}))
	r.acquire("a", r.volume("v"))
	assert.Zero(t, r.driver.Count("ControllerGetCapabilities"))
}
