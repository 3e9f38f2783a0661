package manager_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

const mib = 1 << 20

// classesFor allows everything on a driver.
func classesFor(driver string) capability.Classes {
	return capability.Classes{
		Storage: []capability.StorageClass{{
			Name: "std", Provisioner: driver, AllowVolumeExpansion: true,
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		}},
		Snapshots:      []capability.SnapshotClass{{Name: "snap", Driver: driver}},
		GroupSnapshots: []capability.SnapshotClass{{Name: "group", Driver: driver}},
		Attributes:     []capability.AttributesClass{{Name: "fast", Driver: driver, Parameters: map[string]string{"iops": "9000"}}},
	}
}

func provisioningRig(t *testing.T, change func(*csitest.Config)) *rig {
	cfg := csitest.Full()
	if change != nil {
		change(&cfg)
	}
	return newRig(t, mounttest.New(t), cfg)
}

func (r *rig) changeClasses(change func(*capability.Classes)) {
	change(&r.cfg.Classes)
	require.NoError(r.t, r.Catalog().Replace(r.cfg.Classes))
}

func (r *rig) create(name string) *volume.Spec {
	r.t.Helper()
	spec, err := r.Create(r.t.Context(), manager.CreateRequest{Name: name, Size: mib})
	require.NoError(r.t, err)
	return spec
}

// mountAs is acquire for a volume that has no canary.
func (r *rig) mountAs(workload string, spec *volume.Spec) string {
	r.t.Helper()
	mnt, err := r.Acquire(r.t.Context(), request(workload, spec))
	require.NoError(r.t, err)
	return mnt.Path
}

// deleteAll deletes every asset that the manager knows of, and checks that the driver is left with nothing.
func (r *rig) deleteAll() {
	r.t.Helper()
	for range 2 { // an unfinished asset holds on to its source
		for _, a := range r.Status().Assets {
			if a.Kind == manager.KindVolume {
				_ = r.Delete(r.t.Context(), a.Name)
			} else {
				_ = r.DeleteSnapshot(r.t.Context(), a.Name)
			}
		}
	}
	assert.Empty(r.t, r.driver.Volumes())
	assert.Empty(r.t, r.driver.Snapshots())
	r.clean()
}

func lastRequest[R any](r *rig) (found R) {
	for _, c := range r.driver.Calls() {
		if req, ok := c.Request.(R); ok {
			found = req
		}
	}
	return found
}

func TestCreateSnapshotRestoreCloneAndDelete(t *testing.T) {
	for _, habits := range [][]csitest.Habit{nil, {csitest.ZeroCapacity, csitest.LongHandles, csitest.OddCapabilities, csitest.RecreateKeepsSize, csitest.ConfirmsNothing}} {
		cfg := csitest.Full()
		cfg.ReadyAfter, cfg.Habits, cfg.PageSize = 3, habits, 2
		each(t, cfg, func(t *testing.T, r *rig) {
			ctx, spec := t.Context(), r.create("data")
			require.NoError(t, r.machine.WriteFile(filepath.Join(r.mountAs("a", spec), "canary"), []byte("original")))
			snapshot, err := r.CreateSnapshot(ctx, manager.SnapshotRequest{Name: "s", Volume: spec})
			require.NoError(t, err)
			assert.Equal(t, manager.StateCreating, snapshot.State)
			_, err = r.Create(ctx, manager.CreateRequest{Name: "early", FromSnapshot: "s"})
			assert.ErrorIs(t, err, volume.ErrPending)
			r.reopen()
			_, err = r.WaitSnapshot(ctx, "s")
			require.NoError(t, err)
			_, err = r.CreateSnapshot(ctx, manager.SnapshotRequest{Name: "g", Group: []*volume.Spec{r.create("other"), spec}})
			require.NoError(t, err)
			group, err := r.WaitSnapshot(ctx, "g")
			require.NoError(t, err)
			assert.Equal(t, spec.Handle, group.Members[1].Source)

			for _, req := range []manager.CreateRequest{
				{Name: "restored", FromSnapshot: "s"}, {Name: "member", FromSnapshot: group.Members[1].Name},
				{Name: "clone", FromVolume: spec, Size: 2 * mib},
			} {
				r.calls()
				copied, err := r.Create(ctx, req)
				require.NoError(t, err)
				r.shows(r.mountAs(req.Name, copied), "original")
				assert.Equal(t, req.Size > mib, strings.Contains(r.calls(), "NodeExpandVolume"), "only a larger copy owes an expansion")
			}
			volumes, err := r.ListVolumes(ctx, "")
			assert.NoError(t, err)
			assert.Len(t, volumes, 5)
			snapshots, err := r.ListSnapshots(ctx, "std")
			assert.NoError(t, err)
			assert.Len(t, snapshots, 3)

			assert.ErrorIs(t, r.DeleteSnapshot(ctx, "g/0"), volume.ErrInvalid)
			r.calls()
			err = r.Delete(ctx, "data")
			assert.ErrorIs(t, err, volume.ErrConflict)
			assert.ErrorContains(t, err, `"a/data"`)
			assert.Empty(t, r.calls())
			r.prune()
			r.deleteAll()
			assert.NoError(t, r.Delete(ctx, "data"))
		})
	}
}

func TestCreateFollowsTheClassAndOutlivesIt(t *testing.T) {
	r := provisioningRig(t, nil)
	r.cfg.Secrets = volume.StaticSecrets{{Namespace: "team", Name: "for-data"}: {"key": "value"}}
	r.cfg.Classes.Storage[0].MountOptions = []string{"noatime"}
	r.cfg.Classes.Storage[0].Parameters = map[string]string{
		"tier": "gold", "csi.storage.k8s.io/fstype": "xfs",
		"csi.storage.k8s.io/provisioner-secret-name": "for-${pvc.name}", "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
	}
	r.reopen()
	req := manager.CreateRequest{Name: "data", Size: mib, Namespace: "team", AttributesClass: "fast"}
	spec, err := r.Create(t.Context(), req)
	require.NoError(t, err)
	sent := lastRequest[*pb.CreateVolumeRequest](r)
	assert.Equal(t, map[string]string{"tier": "gold"}, sent.GetParameters())
	assert.Equal(t, "9000", sent.GetMutableParameters()["iops"])
	assert.Equal(t, "xfs", sent.GetVolumeCapabilities()[0].GetMount().GetFsType())
	assert.Equal(t, spec.Topology[0], sent.GetAccessibilityRequirements().GetRequisite()[0].GetSegments())
	assert.Equal(t, []string{"noatime"}, spec.MountOptions)

	elsewhere := r.cfg
	elsewhere.Root += "2"
	m, err := manager.Open(elsewhere)
	require.NoError(t, err)
	twin, err := m.Create(t.Context(), req)
	require.NoError(t, errors.Join(err, m.Delete(t.Context(), "data"), m.Close()))
	assert.NotEqual(t, spec.Handle, twin.Handle, "two nodes that each create a name get two volumes")

	r.cfg.Classes = capability.Classes{}
	r.reopen()
	r.calls()
	again, err := r.Create(t.Context(), req)
	assert.NoError(t, err)
	assert.Equal(t, spec, again)
	req.Size++
	_, err = r.Create(t.Context(), req)
	assert.ErrorIs(t, err, volume.ErrConflict)
	assert.Empty(t, r.calls())
	_, err = r.Expand(t.Context(), spec, 2*mib)
	assert.NoError(t, err)
	r.deleteAll()
	assert.Equal(t, "value", lastRequest[*pb.DeleteVolumeRequest](r).GetSecrets()["key"])
}

func TestRetainForgetsWithoutACall(t *testing.T) {
	r := provisioningRig(t, nil)
	r.changeClasses(func(c *capability.Classes) {
		c.Storage[0].ReclaimPolicy, c.Snapshots[0].DeletionPolicy = capability.Retain, capability.Retain
	})
	_, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "s", Volume: r.create("data")})
	require.NoError(t, err)
	r.calls()
	require.NoError(t, errors.Join(r.Delete(t.Context(), "data"), r.DeleteSnapshot(t.Context(), "s")))
	assert.Empty(t, r.calls())
	r.clean()
}

func TestABadCreateIsRefusedBeforeAnyCall(t *testing.T) {
	r := provisioningRig(t, nil)
	r.changeClasses(func(c *capability.Classes) {
		for _, fs := range []string{"xfs", "ext4"} {
			c.Storage = append(c.Storage, capability.StorageClass{Name: fs, Provisioner: r.driver.Name(), Parameters: map[string]string{"fsType": fs}})
		}
		far := map[string][]string{}
		for key := range csitest.Full().Topology {
			far[key] = []string{"far-away"}
		}
		c.Storage = append(c.Storage, capability.StorageClass{Name: "far", Provisioner: r.driver.Name(), AllowedTopologies: []map[string][]string{far}})
	})
	source, err := r.Create(t.Context(), manager.CreateRequest{Name: "source", Class: "xfs", Size: 2 * mib})
	require.NoError(t, err)
	r.calls()
	for want, req := range map[string]manager.CreateRequest{
		"more than zero":    {},
		`"nope"`:            {Class: "nope", Size: mib},
		"allowedTopologies": {Class: "far", Size: mib},
		"not both":          {FromVolume: source, FromSnapshot: "s"},
		"not found":         {FromSnapshot: "s"},
		"at least":          {FromVolume: source, Size: mib},
		"block":             {FromVolume: source, Block: true},
		"filesystem type":   {FromVolume: source, Class: "ext4"},
		"source's driver":   {FromVolume: &volume.Spec{Driver: "volkit/hostpath", Handle: r.cfg.Root}, Size: mib},
	} {
		req.Name = "new"
		_, err := r.Create(t.Context(), req)
		assert.ErrorContains(t, err, want)
		assert.False(t, volume.MayHaveHappened(err), want)
	}
	assert.Empty(t, r.calls())
	assert.Len(t, r.Status().Assets, 1)
}

func TestACreateWithUnknownOutcomeIsResumedOrUndone(t *testing.T) {
	for _, next := range []string{"repeat", "reconcile", "delete", "force"} {
		t.Run(next, func(t *testing.T) {
			r := provisioningRig(t, nil)
			req := manager.CreateRequest{Name: "data", Size: mib}
			r.driver.FailBefore("CreateVolume", errRejected)
			_, err := r.Create(t.Context(), req)
			require.False(t, volume.MayHaveHappened(err))
			assert.Empty(t, r.Status().Assets)

			r.driver.FailAfter("CreateVolume", status.Error(codes.DeadlineExceeded, "slow"))
			r.driver.FailBefore("CreateVolume", errRejected)
			for range 2 { // the later refusal does not erase the doubt
				_, err = r.Create(t.Context(), req)
				require.True(t, volume.MayHaveHappened(err))
			}
			r.reopen()
			switch next {
			case "repeat":
				r.create("data")
			case "reconcile":
				assert.Empty(t, r.reconcile().Unfinished)
				assert.Equal(t, manager.StateReady, r.Status().Assets[0].State)
			case "delete":
				require.NoError(t, r.Delete(t.Context(), "data"))
				assert.Empty(t, r.driver.Volumes())
			case "force":
				r.driver.Stop()
				require.Error(t, r.Delete(t.Context(), "data"))
				require.NoError(t, r.Delete(t.Context(), "data", manager.Force()))
				r.clean()
				return
			}
			r.deleteAll()
		})
	}
}

func TestAReplyOfNoUseIsAnErrorAndIsDeleted(t *testing.T) {
	r := provisioningRig(t, func(c *csitest.Config) { c.Habits = []csitest.Habit{csitest.OmitsContentSource} })
	source := r.create("source")
	_, err := r.Create(t.Context(), manager.CreateRequest{Name: "clone", FromVolume: source})
	assert.ErrorContains(t, err, "content")

	plugin := &shrinker{r.cfg.Plugins[0].(provisioner)}
	r.cfg.Plugins = []volume.VolumePlugin{plugin}
	r.reopen()
	_, err = r.Create(t.Context(), manager.CreateRequest{Name: "small", Size: 2 * mib})
	assert.ErrorContains(t, err, "were asked for")
	assert.Len(t, r.driver.Volumes(), 1)
	assert.Len(t, r.Status().Assets, 1)
	_, err = r.Expand(t.Context(), source, 4*mib)
	assert.ErrorContains(t, err, "were asked for")
	assert.EqualValues(t, mib, r.Status().Assets[0].Size)
}

type provisioner interface {
	volume.Provisioner
	volume.Expandable
}

// shrinker answers with half of each size.
type shrinker struct{ provisioner }

func (s *shrinker) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	v, err := s.provisioner.CreateVolume(ctx, req)
	v.Size /= 2
	return v, err
}

func (s *shrinker) ExpandVolume(_ context.Context, req volume.ExpandVolumeRequest) (volume.ExpandVolumeResult, error) {
	return volume.ExpandVolumeResult{Size: req.Size / 2}, nil
}

func TestADeleteInDoubtKeepsHoldersOut(t *testing.T) {
	r := provisioningRig(t, nil)
	spec := r.create("data")
	r.driver.FailBefore("DeleteVolume", status.Error(codes.FailedPrecondition, "it has snapshots"))
	require.Error(t, r.Delete(t.Context(), "data"))
	r.driver.FailAfter(stage, errInternal)
	_, err := r.Acquire(t.Context(), request("a", spec))
	require.True(t, volume.MayHaveHappened(err), "a refused delete leaves the volume usable")
	assert.ErrorIs(t, r.Delete(t.Context(), "data"), volume.ErrConflict)
	r.release("a")

	r.driver.FailBefore("DeleteVolume", errInternal)
	require.Error(t, r.Delete(t.Context(), "data"))
	r.reopen()
	_, err = r.Acquire(t.Context(), request("a", spec))
	assert.ErrorContains(t, err, "being deleted")
	r.reconcile()
	assert.Empty(t, r.driver.Volumes())
}

func TestExpansion(t *testing.T) {
	const grow, follow = "ControllerExpandVolume", "NodeExpandVolume"
	expand := func(r *rig, spec *volume.Spec, size int64) manager.Expansion {
		e, err := r.Expand(r.t.Context(), spec, size)
		require.NoError(r.t, err)
		return e
	}
	for _, staging := range []bool{true, false} {
		t.Run(fmt.Sprint("online, staging=", staging), func(t *testing.T) {
			r := provisioningRig(t, func(c *csitest.Config) { c.Stage = staging })
			spec := r.create("data")
			assert.Equal(t, manager.Expansion{Size: 2 * mib, Pending: true}, expand(r, spec, 2*mib))
			r.reopen()
			assert.Zero(t, r.reconcile())
			r.mountAs("a", spec)
			assert.EqualValues(t, 2*mib, r.driver.Volumes()[0].NodeSize)
			r.calls()
			for range 2 {
				assert.Equal(t, manager.Expansion{Size: 3 * mib}, expand(r, spec, 3*mib))
			}
			_, err := r.Expand(t.Context(), spec, 2*mib)
			assert.ErrorContains(t, err, "never shrinks")
			assert.Equal(t, grow+" "+follow, r.calls())

			for i, method := range []string{grow, follow} {
				r.driver.FailAfter(method, errInternal)
				_, err = r.Expand(t.Context(), spec, int64(4+i)*mib)
				assert.True(t, volume.MayHaveHappened(err))
				r.reopen()
				r.reconcile()
				assert.EqualValues(t, (4+i)*mib, r.driver.Volumes()[0].NodeSize)
			}
			r.driver.FailBefore(grow, status.Error(codes.OutOfRange, "too large"))
			_, err = r.Expand(t.Context(), spec, 1<<60)
			assert.ErrorIs(t, err, volume.ErrInvalid)
			assert.Zero(t, r.reconcile(), "a refused size is not owed")

			r.driver.FailBefore(follow, status.Error(codes.FailedPrecondition, "not while mounted"))
			assert.True(t, expand(r, spec, 6*mib).Pending)
			r.calls()
			r.reconcile()
			assert.Empty(t, r.calls(), "that refusal is never retried")
			r.release("a")
			r.mountAs("a", spec)
			assert.EqualValues(t, 6*mib, r.driver.Volumes()[0].NodeSize)
			r.release("a")
			r.deleteAll()
		})
	}
	t.Run("offline, of a static volume", func(t *testing.T) {
		r := provisioningRig(t, func(c *csitest.Config) { c.Expansion = csitest.ExpandOffline })
		spec := r.volume("static")
		r.acquire("a", spec)
		r.calls()
		_, err := r.Expand(t.Context(), spec, 1<<40)
		assert.ErrorIs(t, err, volume.ErrConflict)
		assert.Empty(t, r.calls())
		r.release("a")
		require.NoError(t, r.driver.RestartWith(func(c *csitest.Config) { c.Capacity = 0 }))
		assert.True(t, expand(r, spec, 1<<40).Pending)
		r.acquire("a", spec)
		assert.EqualValues(t, 1<<40, r.driver.Volumes()[0].NodeSize)
	})
}

func TestTheQueryAndTheOperationNeverDisagree(t *testing.T) {
	create := func(req manager.CreateRequest) func(*rig, *volume.Spec) error {
		return func(r *rig, _ *volume.Spec) error {
			req := req
			req.Name, req.Size = "new", mib
			_, err := r.Create(r.t.Context(), req)
			return err
		}
	}
	second := func(_ any, err error) error { return err }
	grow := func(r *rig, v *volume.Spec) error { return second(r.Expand(r.t.Context(), v, 2*mib)) }
	operations := map[capability.Feature]func(*rig, *volume.Spec) error{
		capability.Create: create(manager.CreateRequest{}), capability.Block: create(manager.CreateRequest{Block: true}),
		capability.Restore: create(manager.CreateRequest{FromSnapshot: "old"}), capability.Expand: grow, capability.ExpandOnline: grow,
		capability.Clone:        func(r *rig, v *volume.Spec) error { return create(manager.CreateRequest{FromVolume: v})(r, v) },
		capability.Modify:       func(r *rig, v *volume.Spec) error { return r.Modify(r.t.Context(), v, "fast") },
		capability.List:         func(r *rig, _ *volume.Spec) error { return second(r.ListVolumes(r.t.Context(), "std")) },
		capability.SnapshotList: func(r *rig, _ *volume.Spec) error { return second(r.ListSnapshots(r.t.Context(), "std")) },
		capability.Capacity:     func(r *rig, _ *volume.Spec) error { return second(r.Capacity(r.t.Context(), "std")) },
		capability.Snapshot: func(r *rig, v *volume.Spec) error {
			return second(r.CreateSnapshot(r.t.Context(), manager.SnapshotRequest{Name: "s", Volume: v}))
		},
		capability.GroupSnapshot: func(r *rig, v *volume.Spec) error {
			return second(r.CreateSnapshot(r.t.Context(), manager.SnapshotRequest{Name: "s", Group: []*volume.Spec{v}}))
		},
	}
	for mode := volume.ReadWriteOnce; mode <= volume.ReadWriteMany; mode++ {
		operations[mode.Feature()] = create(manager.CreateRequest{AccessMode: mode})
	}
	restart := func(change func(*csitest.Config)) func(*rig) {
		return func(r *rig) { require.NoError(r.t, r.driver.RestartWith(change)) }
	}
	forbid := func(r *rig) {
		r.changeClasses(func(c *capability.Classes) {
			c.Storage[0].AllowVolumeExpansion, c.Snapshots, c.GroupSnapshots = false, nil, nil
			c.Storage[0].Annotations["storageclass.kubesphere.io/allow-clone"] = "false"
			c.Storage[0].Annotations["storageclass.kubesphere.io/supported-access-modes"] = `["ReadWriteOnce"]`
			c.Provisioners = []capability.Provisioner{{Name: r.driver.Name(), Features: map[capability.Feature]capability.Answer{capability.Block: {Verdict: capability.No}}}}
		})
	}
	refused := map[capability.Feature]bool{}
	for name, limit := range map[string]func(*rig){
		"all allowed": func(*rig) {},
		"plain driver": restart(func(c *csitest.Config) {
			*c = csitest.Config{Name: c.Name, NodeID: c.NodeID, Attach: true, Stage: true}
		}),
		"create only": restart(func(c *csitest.Config) {
			*c = csitest.Config{Name: c.Name, NodeID: c.NodeID, Attach: true, Stage: true, Create: true}
		}),
		"offline":         restart(func(c *csitest.Config) { c.Expansion = csitest.ExpandOffline }),
		"neither":         restart(func(c *csitest.Config) { c.Expansion = 0 }),
		"strict class":    forbid,
		"driver down":     func(r *rig) { r.driver.Stop() },
		"strict and down": func(r *rig) { forbid(r); r.driver.Stop() },
		"no modes": func(r *rig) {
			r.changeClasses(func(c *capability.Classes) {
				c.Storage[0].Annotations["storageclass.kubesphere.io/supported-access-modes"] = `["ReadWriteMany"]`
			})
		},
	} {
		for feature, operate := range operations {
			creates := !slices.Contains(strings.Fields("expand expand-online modify list snapshot-list capacity snapshot group-snapshot"), string(feature))
			t.Run(name+"/"+string(feature), func(t *testing.T) {
				r := provisioningRig(t, nil)
				spec := r.create("data")
				_, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "old", Volume: spec})
				require.NoError(t, err)
				if feature == capability.ExpandOnline {
					r.mountAs("a", spec)
				}
				limit(r)
				r.calls()

				// An operation that creates needs that feature too, and the default access mode.
				needed := []capability.Feature{feature}
				if creates {
					needed = append(needed, capability.Create)
					if !strings.HasPrefix(string(feature), "Read") {
						needed = append(needed, volume.ReadWriteOnce.Feature())
					}
				}
				var no, unreachable bool
				for _, f := range needed {
					answer, err := r.Catalog().Can(t.Context(), "std", f)
					require.NoError(t, err)
					no, unreachable = no || answer.Verdict == capability.No, unreachable || answer.Unreachable
					refused[f] = refused[f] || answer.Verdict == capability.No
				}
				switch err := operate(r, spec); {
				case no:
					assert.ErrorIs(t, err, errors.ErrUnsupported)
					assert.Empty(t, r.calls())
				case unreachable:
					assert.ErrorIs(t, err, volume.ErrUnavailable)
					assert.True(t, volume.Retryable(err))
				default:
					assert.NoError(t, err)
					assert.NotEmpty(t, r.calls())
				}
			})
		}
	}
	for feature := range operations {
		assert.True(t, refused[feature], "no case refuses %s", feature)
	}
}

func TestAClassRefusesNewHoldersAndSparesOldOnes(t *testing.T) {
	r := provisioningRig(t, nil)
	spec := r.create("data")
	r.mountAs("a", spec)
	r.calls()
	strict := classesFor(r.driver.Name())
	strict.Storage[0].Annotations["storageclass.kubesphere.io/supported-access-modes"] = `["ReadOnlyMany"]`
	catalog, err := capability.NewCatalog(r.cfg.Plugins[0].(capability.Source), strict)
	require.NoError(t, err)
	scoped := manager.WithScope(t.Context(), manager.Scope{Catalog: catalog})
	_, err = r.Acquire(scoped, request("b", spec))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = r.Acquire(scoped, request("a", spec))
	assert.NoError(t, err)
	assert.Empty(t, r.calls())
	r.mountAs("b", spec)
}

func TestADamagedAssetIsKeptUntilForced(t *testing.T) {
	r := provisioningRig(t, nil)
	r.create("victim")
	r.create("other")
	r.garble("assets", "victim")
	_, err := r.Create(t.Context(), manager.CreateRequest{Name: "victim", Size: mib})
	assert.ErrorIs(t, err, manager.ErrDamaged)
	assert.ErrorIs(t, r.Delete(t.Context(), "victim"), manager.ErrDamaged)
	assert.Len(t, r.reconcile().Unfinished, 1)
	require.NoError(t, errors.Join(r.Delete(t.Context(), "other"), r.Delete(t.Context(), "victim", manager.Force())))
	r.clean()
}

// provisionEverything makes each provisioning call once.
func provisionEverything(ctx context.Context, m *manager.Manager, _ victim) error {
	spec, err := m.Create(ctx, manager.CreateRequest{Name: "data", Size: mib})
	if err != nil {
		return err
	}
	fmt.Println("created", spec.Handle)
	second := func(_ any, err error) error { return err }
	return errors.Join(
		second(m.Expand(ctx, spec, 2*mib)),
		second(m.CreateSnapshot(ctx, manager.SnapshotRequest{Name: "s", Volume: spec})),
		second(m.CreateSnapshot(ctx, manager.SnapshotRequest{Name: "g", Group: []*volume.Spec{spec}})),
		second(m.Create(ctx, manager.CreateRequest{Name: "restored", FromSnapshot: "s"})),
		second(m.Create(ctx, manager.CreateRequest{Name: "clone", FromVolume: spec})),
		m.DeleteSnapshot(ctx, "s"), m.DeleteSnapshot(ctx, "g"), m.Delete(ctx, "clone"),
	)
}

func TestAKillAroundAnyProvisioningCallLeavesNothingUnknown(t *testing.T) {
	mounttest.Kernel(t)
	for _, reconcile := range []bool{true, false} {
		t.Run(fmt.Sprint("reconcile=", reconcile), func(t *testing.T) {
			t.Parallel()
			kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
				r := newRig(t, mounttest.Kernel(t), csitest.Full())
				output, killed := r.kill(victim{Scenario: "provisioning", KillAt: moment})
				if strings.Contains(output, "created") {
					_, err := r.Volume("data")
					assert.NoError(t, err)
				}
				if reconcile {
					assert.Empty(t, r.reconcile().Unfinished)
					assert.Len(t, r.Status().Assets, len(r.driver.Volumes())+len(r.driver.Snapshots()))
				}
				r.deleteAll()
				return killed
			})
			assert.GreaterOrEqual(t, kills, 2*9*3, "nine calls, each between two commits")
		})
	}
}
