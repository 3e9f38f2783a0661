package manager_test

import (
	"context"
	"encoding/json"
	"path/filepath"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

const subDirTemplate = "${pvc.metadata.namespace}/${pvc.metadata.name}"

func rigWithHabits(t *testing.T, habits ...csitest.Habit) *rig {
	return provisioningRig(t, func(c *csitest.Config) { c.Habits = habits })
}

// editAsset rewrites keys of a stored record, and opens the root again.
func (r *rig) editAsset(kind manager.AssetKind, name string, keys map[string]string) {
	r.t.Helper()
	require.NoError(r.t, manager.EditAsset(r.Manager, kind, name, func(record map[string]json.RawMessage) {
		for key, value := range keys {
			record[key] = json.RawMessage(value)
		}
	}))
	r.reopen()
}

func (r *rig) snapshot(name string, spec *volume.Spec) manager.Asset {
	r.t.Helper()
	made, err := r.CreateSnapshot(r.t.Context(), manager.SnapshotRequest{Name: name, Volume: spec})
	require.NoError(r.t, err)
	return made
}

// nextEvent returns the first event of a kind among those that are waiting.
func nextEvent(t *testing.T, events <-chan manager.Event, kind manager.EventKind) manager.Event {
	t.Helper()
	for len(events) > 0 {
		if e := <-events; e.Kind == kind {
			return e
		}
	}
	require.Fail(t, "no such event", kind)
	return manager.Event{}
}

func TestAClassWithATemplateGetsTheCreateMetadata(t *testing.T) {
	r := rigWithHabits(t, csitest.FillsTemplates)
	r.changeClasses(func(c *capability.Classes) {
		c.Storage[0].Parameters = map[string]string{"subDir": subDirTemplate}
		c.Snapshots[0].Parameters = map[string]string{"tag": "${volumesnapshot.name}"}
	})
	kept := r.mountAs("a", r.create("kept"))
	require.NoError(t, r.machine.WriteFile(filepath.Join(kept, "canary"), []byte("kept")))
	other := r.create("other")
	require.NoError(t, r.Delete(t.Context(), "other"))
	r.shows(kept, "kept")
	assert.NotEmpty(t, other.Handle)

	for _, name := range []string{"kept/inner", "..", "a#b", "${pv.metadata.name}"} {
		_, err := r.Create(t.Context(), manager.CreateRequest{Name: name, Size: mib})
		assert.ErrorIs(t, err, volume.ErrInvalid, "the driver would make a path of %q", name)
	}

	spec, err := r.Volume("kept")
	require.NoError(t, err)
	r.snapshot("monday", spec)
	assert.Equal(t, "monday", lastRequest[*pb.CreateSnapshotRequest](r).GetParameters()["csi.storage.k8s.io/volumesnapshot/name"])
}

func TestOtherClassesGetTheCreateMetadataOnlyByTheDriversSetting(t *testing.T) {
	for _, wanted := range []bool{false, true} {
		r := newRig(t, mounttest.New(t), csitest.Full(), csi.WithSettings(volume.DriverSettings{CreateMetadata: wanted}))
		r.cfg.Secrets = volume.StaticSecrets{{Namespace: "default", Name: "data"}: {"key": "value"}}
		r.cfg.Classes.Storage[0].Parameters = map[string]string{ // these templates do not reach the driver
			"csi.storage.k8s.io/provisioner-secret-name": "${pvc.name}", "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
		}
		r.reopen()
		r.snapshot("s", r.create("data"))
		assert.Equal(t, wanted, len(lastRequest[*pb.CreateVolumeRequest](r).GetParameters()) > 0)
		assert.Equal(t, wanted, len(lastRequest[*pb.CreateSnapshotRequest](r).GetParameters()) > 0)
	}
}

func TestAVolumeMadeFromAnUnfilledTemplateIsDeletedOnlyByForce(t *testing.T) {
	for _, phase := range []string{`"ready"`, `"deleting"`} {
		r := provisioningRig(t, nil)
		r.create("data")
		r.editAsset(manager.KindVolume, "data", map[string]string{"parameters": `{"subDir":"` + subDirTemplate + `"}`, "phase": phase})
		_, _ = r.Reconcile(t.Context())
		err := r.Delete(t.Context(), "data")
		assert.ErrorIs(t, err, volume.ErrConflict)
		assert.ErrorContains(t, err, `"subDir"`)
		assert.Zero(t, r.driver.Count("DeleteVolume"))
		require.NoError(t, r.Delete(t.Context(), "data", manager.Force()))
		assert.Empty(t, r.driver.Volumes())
		r.clean()
	}
}

func TestADetachThatGetsNotFoundStaysOwed(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	r.acquire("a", r.volume("v"))
	r.driver.FailBefore(detach, status.Error(codes.NotFound, "no such node"))
	r.release("a")
	r.reopen()
	assert.Empty(t, r.only().Holders)
	assert.True(t, r.driver.Volumes()[0].Attached)
	r.reconcile()
	assert.False(t, r.driver.Volumes()[0].Attached)
	r.clean()
}

func TestADetachIsGivenUpAloudAfterSpacedTries(t *testing.T) {
	r := rigWithHabits(t, csitest.DetachNotFound)
	r.acquire("a", r.volume("v"))
	r.release("a")
	for range 5 {
		report, err := r.Reconcile(t.Context())
		require.NoError(t, err)
		require.Len(t, report.Remaining, 1, "tries in quick succession count as one")
	}
	r.advance(time.Minute)
	_, _ = r.Reconcile(t.Context())
	r.reopen()
	r.advance(time.Minute)
	events := r.Events(t.Context())
	_, err := r.Reconcile(t.Context())
	assert.ErrorContains(t, err, "may still be attached")
	assert.Equal(t, "v", nextEvent(t, events, manager.EventStuck).Handle)
	r.clean()
}

func TestASnapshotIsKeptHoweverItsSourceIsSpelt(t *testing.T) {
	r := rigWithHabits(t, csitest.RespellsSource)
	a, b := r.create("a"), r.create("b")
	assert.Equal(t, a.Handle, r.snapshot("s", a).Source)
	group, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "g", Group: []*volume.Spec{b, a}})
	require.NoError(t, err)
	for i, source := range []*volume.Spec{b, a} {
		assert.Equal(t, source.Handle, group.Members[i].Source)
		for _, s := range r.driver.Snapshots() {
			assert.Equal(t, s.ID == group.Members[i].Handle, s.Source == source.Handle && s.Group != "")
		}
	}
	r.deleteAll()
}

func TestAGroupWithTheWrongMembersIsNotStored(t *testing.T) {
	for _, habit := range []csitest.Habit{csitest.OmitsMember, csitest.RepeatsMember} {
		r := rigWithHabits(t, habit)
		restore := r.driver.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
			if call.Method == "DeleteVolumeGroupSnapshot" {
				return status.Error(codes.Internal, "not now")
			}
			return act()
		})
		_, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "g", Group: []*volume.Spec{r.create("a"), r.create("b")}})
		assert.ErrorContains(t, err, "one snapshot for each volume")
		r.reopen()
		group, err := r.Asset(manager.KindGroupSnapshot, "g")
		require.NoError(t, err)
		assert.Equal(t, manager.StateDeleting, group.State)
		assert.Empty(t, group.Members)
		restore()
		r.deleteAll()
	}
}

func TestABadGroupOnRecordIsSurvived(t *testing.T) {
	for _, members := range []string{`[]`, `[{"id":"1"}]`, `[{"id":"1"},{"id":"2"},{"id":"3"}]`} {
		r := provisioningRig(t, nil)
		_, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "g", Group: []*volume.Spec{r.create("a"), r.create("b")}})
		require.NoError(t, err)
		r.editAsset(manager.KindGroupSnapshot, "g", map[string]string{"snapshots": members})
		assert.NotEqual(t, manager.StateReady, r.Status().Assets[2].State)
		group, err := r.WaitSnapshot(t.Context(), "g")
		require.NoError(t, err)
		assert.Len(t, group.Members, 2)
		assert.Equal(t, group, r.Status().Assets[2])
		r.editAsset(manager.KindGroupSnapshot, "g", map[string]string{"sources": `[null]`})
		assert.Equal(t, manager.StateDamaged, r.Status().Assets[2].State)
	}
}

func TestACopyTakesItsSourcesClassAndSize(t *testing.T) {
	r := rigWithHabits(t, csitest.SmallSnapshots)
	r.changeClasses(func(c *capability.Classes) {
		c.Storage = append(c.Storage, capability.StorageClass{Name: "keep", Provisioner: r.driver.Name(), ReclaimPolicy: capability.Retain})
	})
	source, err := r.Create(t.Context(), manager.CreateRequest{Name: "data", Class: "keep", Size: 16 * mib})
	require.NoError(t, err)
	r.snapshot("s", source)
	copies := func(reqs ...manager.CreateRequest) {
		for _, req := range reqs {
			spec, err := r.Create(t.Context(), req)
			require.NoError(t, err, req.Name)
			assert.Equal(t, "keep", spec.Class, req.Name)
			assert.EqualValues(t, 16*mib, spec.Capacity, req.Name)
		}
	}
	copies(manager.CreateRequest{Name: "clone", FromVolume: source}, manager.CreateRequest{Name: "restore", FromSnapshot: "s"},
		manager.CreateRequest{Name: "small", FromSnapshot: "s", Size: mib})

	r.changeClasses(func(c *capability.Classes) { c.Storage = c.Storage[:1] })
	copies(manager.CreateRequest{Name: "clone without the class", FromVolume: source})
	require.NoError(t, r.Delete(t.Context(), "data"))
	copies(manager.CreateRequest{Name: "restore without class or source", FromSnapshot: "s"})
}

func TestARefusedExpansionIsNeverAppliedLater(t *testing.T) {
	for name, answers := range map[string][]codes.Code{
		"at once":                {codes.OutOfRange},
		"for want of room":       {codes.ResourceExhausted},
		"after an unknown try":   {codes.Unavailable, codes.OutOfRange},
		"as in use, after doubt": {codes.DeadlineExceeded, codes.FailedPrecondition},
	} {
		r := provisioningRig(t, nil)
		spec := r.create("data")
		for _, code := range answers {
			r.driver.FailBefore("ControllerExpandVolume", status.Error(code, "no"))
			_, err := r.Expand(t.Context(), spec, 8*mib)
			require.Error(t, err)
		}
		r.reopen()
		r.reconcile()
		assert.EqualValues(t, mib, r.driver.Volumes()[0].Size, name)
	}

	r := provisioningRig(t, nil)
	r.driver.FailBefore("ControllerExpandVolume", status.Error(codes.Unavailable, "lost"))
	r.driver.FailBefore("ControllerExpandVolume", status.Error(codes.OutOfRange, "no"))
	_, err := r.Expand(t.Context(), r.create("data"), 8*mib)
	require.Error(t, err)
	_, err = r.Reconcile(t.Context())
	require.ErrorIs(t, err, volume.ErrInvalid)
	r.reconcile()
	assert.EqualValues(t, mib, r.driver.Volumes()[0].Size, "Reconcile was refused")
}

func TestAReadOnlyAttachmentAdmitsNoWriter(t *testing.T) {
	for _, able := range []bool{true, false} {
		r := newRig(t, mounttest.New(t), csitest.Config{Attach: true, Stage: true, PublishReadOnly: able})
		writable := r.volume("v")
		readOnly := writable.Clone()
		readOnly.AttachReadOnly = true
		r.acquire("reader", readOnly)
		r.reboot()
		r.reconcile()
		assert.Equal(t, able, lastRequest[*pb.ControllerPublishVolumeRequest](r).GetReadonly())

		_, err := r.Acquire(t.Context(), request("writer", writable))
		if able {
			assert.ErrorIs(t, err, volume.ErrConflict)
			assert.ErrorContains(t, err, "reader/data")
		} else {
			assert.NoError(t, err)
		}
		r.prune()
		r.acquire("writer", writable)
		assert.False(t, lastRequest[*pb.ControllerPublishVolumeRequest](r).GetReadonly())
	}
}

func TestModifyFallsBackOnTheExpansionSecret(t *testing.T) {
	r := provisioningRig(t, nil)
	r.cfg.Secrets = volume.StaticSecrets{{Name: "expand"}: {"key": "for expanding"}, {Name: "modify"}: {"key": "for modifying"}}
	r.reopen()
	spec := r.volume("v")
	spec.Secrets.Expand.Name = "expand"
	require.NoError(t, r.Modify(t.Context(), spec, "fast"))
	assert.Equal(t, "for expanding", lastRequest[*pb.ControllerModifyVolumeRequest](r).GetSecrets()["key"])
	spec.Secrets.Modify.Name = "modify"
	require.NoError(t, r.Modify(t.Context(), spec, "fast"))
	assert.Equal(t, "for modifying", lastRequest[*pb.ControllerModifyVolumeRequest](r).GetSecrets()["key"])
}

func TestRequisiteTopologyIsWhatTheClassAllows(t *testing.T) {
	const key = "csitest.volkit.dev/zone"
	r := provisioningRig(t, nil)
	r.changeClasses(func(c *capability.Classes) {
		c.Storage[0].AllowedTopologies = []map[string][]string{{key: {"b", "a"}, "unknown/rack": {"1", "2"}}, {key: {"c"}}}
	})
	r.create("data")
	zones := func(places []*pb.Topology) (names []string) {
		for _, place := range places {
			names = append(names, place.GetSegments()[key])
		}
		return names
	}
	sent := lastRequest[*pb.CreateVolumeRequest](r).GetAccessibilityRequirements()
	assert.ElementsMatch(t, []string{"a", "b", "c"}, zones(sent.GetRequisite()))
	assert.Equal(t, []string{"a"}, zones(sent.GetPreferred()))
}

// elsewhere makes volumes that this node cannot reach.
type elsewhere struct{ *csi.Plugin }

func (p elsewhere) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	made, err := p.Plugin.CreateVolume(ctx, req)
	made.Topology = []map[string]string{{"csitest.volkit.dev/zone": "b"}}
	return made, err
}

func TestAVolumeMadeOutOfReachIsAnError(t *testing.T) {
	r := provisioningRig(t, nil)
	r.cfg.Plugins[0] = elsewhere{r.cfg.Plugins[0].(*csi.Plugin)}
	r.reopen()
	_, err := r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: mib})
	assert.ErrorContains(t, err, "not reachable from this node")
	assert.Empty(t, r.driver.Volumes())
	r.clean()
}

func TestADroppedGroupIsReportedUnlessTheDriverHasADefaultFilesystem(t *testing.T) {
	cfg := csitest.Full()
	cfg.MountGroup = false
	for _, fsType := range []string{"", "xfs"} {
		r := newRig(t, mounttest.New(t), cfg, csi.WithSettings(volume.DriverSettings{DefaultFSType: fsType}))
		created := r.create("data")
		assert.Equal(t, fsType, created.FSType)
		for name, spec := range map[string]*volume.Spec{"created": created, "static": r.volume("static")} {
			req := request(name, spec)
			req.FSGroup = new(int64(2000))
			mnt, err := r.Acquire(t.Context(), req)
			require.NoError(t, err)
			assert.Equal(t, fsType == "", mnt.GroupIgnored != "", mnt.GroupIgnored)
			assert.Equal(t, fsType, lastRequest[*pb.NodeStageVolumeRequest](r).GetVolumeCapability().GetMount().GetFsType())
		}
	}
}

func TestUnderTheGroupPolicyNoneOnlyTheDriverAppliesAGroup(t *testing.T) {
	for _, offered := range []bool{false, true} {
		cfg := csitest.Full()
		cfg.MountGroup = offered
		r := newRig(t, mounttest.New(t), cfg, csi.WithSettings(volume.DriverSettings{FSGroupPolicy: volume.FSGroupNone}))
		req := request("web", r.volume("v"))
		req.FSGroup = new(int64(2000))
		mnt, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, offered, mnt.GroupIgnored == "", mnt.GroupIgnored)
	}
}
