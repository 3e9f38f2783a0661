package manager_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

type kv = map[string]string

// names lists what List selects.
func (r *rig) names(req manager.ListRequest) []string {
	r.t.Helper()
	entries, err := r.List(req)
	require.NoError(r.t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

func (r *rig) spec(name string) *volume.Spec {
	r.t.Helper()
	spec, err := r.Volume(name)
	require.NoError(r.t, err)
	return spec
}

// fill writes the canary of the volume "data", and holds checks a volume's. Both leave it unheld.
func (r *rig) fill(content string) {
	r.t.Helper()
	require.NoError(r.t, r.machine.WriteFile(filepath.Join(r.mountAs("writer", r.spec("data")), "canary"), []byte(content)))
	r.release("writer")
}

func (r *rig) holds(name, content string) {
	r.t.Helper()
	r.shows(r.mountAs("reader", r.spec(name)), content)
	r.release("reader")
}

func (r *rig) rebuild() {
	require.NoError(r.t, r.Close())
	require.NoError(r.t, os.Remove(filepath.Join(r.cfg.Root, "state.db")))
	r.cfg.Rebuild = true
	r.reopen()
}

func (r *rig) retainAll() {
	r.changeClasses(func(c *capability.Classes) { c.Storage[0].ReclaimPolicy = capability.Retain })
}

func TestLabelsAndNamesChangeUnderAHolderAndSurviveARebuild(t *testing.T) {
	r := provisioningRig(t, nil)
	ctx := t.Context()
	spec, err := r.Create(ctx, manager.CreateRequest{Name: "data", Size: mib, Labels: kv{"team": "red", "tier": "gold"}})
	require.NoError(t, err)
	r.create("other")
	r.snapshot("monday", spec)
	path := r.mountAs("web", spec)
	r.calls()

	_, err = r.Label(ctx, manager.LabelRequest{Name: "data", Set: kv{"team": "blue"}, Remove: []string{"tier"}})
	require.NoError(t, err)
	_, err = r.Rename(ctx, manager.KindVolume, "data", "other")
	assert.ErrorIs(t, err, volume.ErrConflict)
	for range 2 {
		_, err = r.Rename(ctx, manager.KindVolume, "data", "pgdata")
		require.NoError(t, err)
	}
	assert.Empty(t, r.calls())
	assert.Equal(t, "pgdata", r.only().Name)
	assert.Equal(t, path, r.mountAs("web", r.spec("pgdata")))

	details, err := r.Inspect(manager.KindVolume, "pgdata")
	require.NoError(t, err)
	assert.Equal(t, []manager.Holder{{Workload: "web", Name: "data"}}, details.Holders)
	assert.WithinDuration(t, time.Now(), details.Created, time.Hour)
	assert.Equal(t, "pgdata", details.Snapshots[0].SourceName)
	entries := []manager.Entry{details.Entry}
	r.Measure(ctx, entries)
	assert.NotNil(t, entries[0].Used)

	r.release("web")
	r.rebuild()
	assert.Equal(t, []string{"other", "pgdata"}, r.names(manager.ListRequest{}))
	assert.Equal(t, []string{"pgdata"}, r.names(manager.ListRequest{Labels: []string{"team=blue"}}))
	assert.Empty(t, r.names(manager.ListRequest{Labels: []string{"tier"}}))
	assert.Equal(t, []string{"monday"}, r.names(manager.ListRequest{Volume: "pgdata"}))
	r.deleteAll()
}

func TestAFreedNameIsRefusedWhereTheDriverMakesAPathOfIt(t *testing.T) {
	r := rigWithHabits(t, csitest.FillsTemplates)
	r.changeClasses(func(c *capability.Classes) { c.Storage[0].Parameters = kv{"subDir": subDirTemplate} })
	r.create("data")
	_, err := r.Rename(t.Context(), manager.KindVolume, "data", "old")
	require.NoError(t, err)
	_, err = r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: mib})
	assert.ErrorContains(t, err, "share their data")
}

func TestARetainedVolumeIsListedUntilItIsAdoptedOrDismissed(t *testing.T) {
	r := provisioningRig(t, nil)
	ctx := t.Context()
	r.retainAll()
	spec, err := r.Create(ctx, manager.CreateRequest{Name: "data", Size: 2 * mib, Labels: kv{"team": "red"}})
	require.NoError(t, err)
	r.fill("kept")
	unwanted := r.create("unwanted")
	require.NoError(t, r.Delete(ctx, "data"))
	require.NoError(t, r.Delete(ctx, "unwanted"))
	r.rebuild()
	require.Len(t, r.Retained(), 2)
	assert.Equal(t, spec.Handle, r.Retained()[0].Handle)

	for range 2 {
		adopted, err := r.Adopt(ctx, manager.AdoptRequest{Name: "again", Handle: spec.Handle})
		require.NoError(t, err)
		assert.EqualValues(t, 2*mib, adopted.Size)
		assert.Equal(t, kv{"team": "red"}, adopted.Labels)
	}
	_, err = r.Adopt(ctx, manager.AdoptRequest{Name: "twice", Handle: spec.Handle})
	assert.ErrorContains(t, err, `is volume "again"`)
	_, err = r.Adopt(ctx, manager.AdoptRequest{Name: "again", Handle: unwanted.Handle})
	assert.ErrorIs(t, err, volume.ErrConflict)
	for _, listed := range []bool{true, false} {
		was, err := r.Dismiss(ctx, "", unwanted.Handle)
		require.NoError(t, err)
		assert.Equal(t, listed, was)
	}
	r.reopen()
	assert.Empty(t, r.Retained())
	assert.Len(t, r.driver.Volumes(), 2)
	r.holds("again", "kept")
}

func (r *rig) createFor(workload, name string) *volume.Spec {
	r.t.Helper()
	spec, err := r.Create(r.t.Context(), manager.CreateRequest{Name: name, Size: mib, Workload: workload})
	require.NoError(r.t, err)
	return spec
}

func TestAVolumeMadeForAWorkloadEndsWithIt(t *testing.T) {
	r := provisioningRig(t, nil)
	ctx := t.Context()
	r.mountAs("job", r.createFor("job", "scratch"))
	r.mountAs("guest", r.createFor("job", "shared"))
	r.createFor("idle", "unused")
	r.createFor("alive", "stays")

	r.release("job")
	r.reconcile()
	assert.Len(t, r.names(manager.ListRequest{}), 4, "one holder is not the whole workload")
	require.NoError(t, r.ReleaseWorkload(ctx, "job"))
	assert.Equal(t, []string{"shared", "stays", "unused"}, r.names(manager.ListRequest{}))

	r.reopen()
	assert.Equal(t, []string{"unused"}, r.prune("alive", "guest").Deleted)
	r.release("guest")
	assert.Equal(t, []string{"stays"}, r.names(manager.ListRequest{}))
	assert.Len(t, r.driver.Volumes(), 1)
}

func TestAnEndedVolumeThatItsLastReleaseLeavesGoesByReconcile(t *testing.T) {
	for name, release := range map[string]func(*rig) error{
		"forced": func(r *rig) error { return r.Release(r.t.Context(), "guest", "data", manager.Force()) },
		"the delete fails": func(r *rig) error {
			r.driver.FailBefore("DeleteVolume", errRejected)
			return r.Release(r.t.Context(), "guest", "data")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := provisioningRig(t, nil)
			r.mountAs("guest", r.createFor("job", "shared"))
			require.NoError(t, r.ReleaseWorkload(t.Context(), "job"))
			require.NoError(t, release(r))
			require.Len(t, r.driver.Volumes(), 1)
			r.reopen()
			assert.Equal(t, []string{"shared"}, r.reconcile().Deleted)
			assert.Empty(t, r.driver.Volumes())
		})
	}
}

func TestPruneSparesAVolumeMadeSinceItBegan(t *testing.T) {
	r := provisioningRig(t, nil)
	r.createFor("job", "earlier")
	_, err := r.Prune(t.Context(), func(context.Context, string) (bool, error) {
		r.createFor("job", "later")
		return false, nil
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"later"}, r.names(manager.ListRequest{}))
}

func TestRotationKeepsTheNewestAndAllThatWereNamedByHand(t *testing.T) {
	r := provisioningRig(t, nil)
	spec := r.create("data")
	other := r.create("other")
	rotate := func(spec *volume.Spec) manager.Rotation {
		rotation, err := r.RotateSnapshots(t.Context(), manager.SnapshotRequest{Volume: spec}, 2)
		require.NoError(t, err)
		return rotation
	}
	r.snapshot("data-20200101-000000.000", spec)
	rotate(other)
	_, err := r.Rename(t.Context(), manager.KindSnapshot, rotate(spec).Name, "precious")
	require.NoError(t, err)
	first, second := rotate(spec), rotate(spec)
	_, err = r.Rollback(t.Context(), "data", first.Name)
	require.NoError(t, err)
	r.reopen()
	third := rotate(r.spec("data"))
	assert.Equal(t, []string{first.Name}, third.Deleted)
	assert.Equal(t, []string{"data-20200101-000000.000", "precious", second.Name, third.Name}, r.names(manager.ListRequest{Volume: "data"}))
	assert.Len(t, r.names(manager.ListRequest{Volume: "other"}), 1)
}

func TestRollbackKeepsTheNameLabelsSizeAndSnapshots(t *testing.T) {
	for _, parameters := range []kv{nil, {"subDir": subDirTemplate}} {
		cfg := csitest.Full()
		if parameters != nil {
			cfg.Habits = []csitest.Habit{csitest.FillsTemplates}
		}
		each(t, cfg, func(t *testing.T, r *rig) {
			ctx := t.Context()
			r.changeClasses(func(c *capability.Classes) { c.Storage[0].Parameters = parameters })
			req := manager.CreateRequest{Name: "data", Size: mib, Labels: kv{"team": "red"}}
			spec, err := r.Create(ctx, req)
			require.NoError(t, err)
			for _, day := range []string{"monday", "tuesday"} {
				r.fill(day)
				r.snapshot(day, spec)
			}
			_, err = r.Expand(ctx, spec, 4*mib)
			require.NoError(t, err)
			r.snapshot("foreign", r.create("other"))
			_, err = r.Rollback(ctx, "data", "foreign")
			assert.ErrorIs(t, err, volume.ErrInvalid)
			r.mountAs("web", spec)
			_, err = r.Rollback(ctx, "data", "monday")
			assert.ErrorContains(t, err, `"web/data"`)
			r.release("web")

			for _, day := range []string{"monday", "tuesday", "tuesday"} {
				back, err := r.Rollback(ctx, "data", day)
				require.NoError(t, err)
				assert.Equal(t, req.Labels, back.Labels)
				assert.EqualValues(t, 4*mib, back.Size)
				r.holds("data", day)
				r.rebuild()
			}
			assert.Equal(t, []string{"monday", "tuesday"}, r.names(manager.ListRequest{Volume: "data"}))
			assert.Len(t, r.driver.Volumes(), 2)
			_, err = r.Create(ctx, req)
			assert.NoError(t, err)
			r.snapshot("monday", r.spec("data"))
			r.deleteAll()
		})
	}
}

func TestReconcileClearsUpAfterARollbackThatFailed(t *testing.T) {
	for method, content := range map[string]string{"CreateVolume": "new", "DeleteVolume": "old"} {
		r := provisioningRig(t, nil)
		spec := r.create("data")
		r.fill("old")
		r.snapshot("s", spec)
		r.fill("new")
		r.driver.FailAfter(method, status.Error(codes.Unavailable, "lost"))
		_, err := r.Rollback(t.Context(), "data", "s")
		assert.Equal(t, method == "CreateVolume", err != nil)
		assert.Equal(t, []string{"data"}, r.names(manager.ListRequest{}))
		r.reopen()
		assert.Empty(t, r.reconcile().Unfinished)
		assert.Len(t, r.driver.Volumes(), 1)
		r.holds("data", content)
		r.deleteAll()
	}
}

func TestARollbackGivesWayToAHolderThatCameMeanwhile(t *testing.T) {
	r := provisioningRig(t, nil)
	spec := r.create("data")
	r.snapshot("s", spec)
	gate := r.driver.Hold("CreateVolume")
	failed := make(chan error)
	go func() {
		_, err := r.Rollback(t.Context(), "data", "s")
		failed <- err
	}()
	<-gate.Arrived()
	r.mountAs("web", spec)
	gate.Release()
	assert.ErrorContains(t, <-failed, `"web/data"`)
	assert.Equal(t, spec.Handle, r.spec("data").Handle)
	assert.Len(t, r.driver.Volumes(), 1)
}
