package manager_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// keepInventory prints each step that has been acknowledged.
func keepInventory(ctx context.Context, m *manager.Manager, v victim) error {
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"rotated", func() error { return errOf(m.RotateSnapshots(ctx, manager.SnapshotRequest{Volume: v.Spec}, 1)) }},
		{"rolled back", func() error { return errOf(m.Rollback(ctx, "data", "old")) }},
		{"labelled", func() error { return errOf(m.Label(ctx, manager.LabelRequest{Name: "data", Set: kv{"k": "v"}})) }},
		{"renamed", func() error { return errOf(m.Rename(ctx, manager.KindVolume, "data", "renamed")) }},
		{"ended", func() error { return m.ReleaseWorkload(ctx, "job") }},
	} {
		if err := step.do(); err != nil {
			return err
		}
		fmt.Println(step.name)
	}
	return nil
}

func TestAKillAtAnyMomentLeavesTheInventoryWhole(t *testing.T) {
	mounttest.KernelWithDisks(t)
	for plugin, open := range map[string]func(*testing.T) (*rig, func() int){
		"image": func(t *testing.T) (*rig, func() int) {
			r, _ := imageRig(t)
			return r, func() int { return len(r.images()) }
		},
		"csi": func(t *testing.T) (*rig, func() int) {
			r := newRig(t, mounttest.Kernel(t), csitest.Full())
			r.create("data")
			return r, func() int { return len(r.driver.Volumes()) + len(r.driver.Snapshots()) }
		},
	} {
		t.Run(plugin, func(t *testing.T) {
			t.Parallel()
			kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
				r, stored := open(t)
				spec := r.spec("data")
				r.fill("old")
				r.snapshot("old", spec)
				r.fill("new")
				require.NoError(t, errOf(r.Create(t.Context(), manager.CreateRequest{Name: "scratch", Size: 8 * mib, Workload: "job"})))

				output, killed := r.kill(victim{Scenario: "inventory", Spec: spec, KillAt: moment})
				assert.Empty(t, r.reconcile().Unfinished)
				assert.Equal(t, len(r.Status().Assets), stored(), "nothing is stored without a name")
				r.checkInventoryAfter(output, spec)
				return killed
			})
			assert.GreaterOrEqual(t, kills, 2*(4+8), "four calls, and at least eight commits")
		})
	}
}

func (r *rig) checkInventoryAfter(output string, before *volume.Spec) {
	t := r.t
	told := func(step string) bool { return strings.Contains(output, step+"\n") }
	entries, err := r.List(manager.ListRequest{})
	require.NoError(t, err)
	data := entries[0]
	require.Contains(t, []string{"data", "renamed"}, data.Name)
	assert.True(t, !told("renamed") || data.Name == "renamed")
	assert.True(t, !told("labelled") || data.Labels["k"] == "v")
	assert.True(t, !told("ended") || len(entries) == 1)
	assert.True(t, !told("rotated") || len(r.names(manager.ListRequest{Volume: data.Name})) == 2)
	if data.Handle == before.Handle {
		assert.False(t, told("rolled back"))
		r.holds(data.Name, "new")
	} else {
		r.holds(data.Name, "old")
	}
	r.prune()
	assert.Equal(t, []string{data.Name}, r.names(manager.ListRequest{}))
}

func TestAdoptAsksThePluginWhetherTheVolumeExists(t *testing.T) {
	adopt := func(r *rig, handle string) (manager.Asset, error) {
		return r.Adopt(r.t.Context(), manager.AdoptRequest{Name: "found", Handle: handle})
	}
	for asked, change := range map[string]func(*csitest.Config){
		"ControllerGetVolume": func(c *csitest.Config) { c.GetVolume = true },
		"ListVolumes":         func(*csitest.Config) {},
		"ValidateVolumeCapabilities": func(c *csitest.Config) {
			c.List, c.Attributes, c.Habits = false, kv{}, []csitest.Habit{csitest.ConfirmsNothing}
		},
	} {
		r := provisioningRig(t, change)
		r.volume("elsewhere")
		_, err := adopt(r, "missing")
		assert.ErrorIs(t, err, volume.ErrNotFound, asked)
		found, err := adopt(r, "elsewhere")
		require.NoError(t, err, asked)
		assert.NotZero(t, r.driver.Count(asked))
		assert.Equal(t, asked != "ValidateVolumeCapabilities", found.Size == 16*mib, asked)
		r.holds("found", "elsewhere")
	}

	r, spec := imageRig(t)
	r.changeClasses(func(c *capability.Classes) { c.Storage[0].ReclaimPolicy = capability.Retain })
	disk, err := r.Create(t.Context(), manager.CreateRequest{Name: "disk", Size: 4 * mib, Block: true})
	require.NoError(t, err)
	require.NoError(t, errors.Join(r.Delete(t.Context(), "disk"), errOf(r.Dismiss(t.Context(), "", disk.Handle))))
	_, err = adopt(r, strings.Repeat("0", len(spec.Handle)))
	assert.ErrorIs(t, err, volume.ErrNotFound)
	require.NoError(t, errOf(adopt(r, disk.Handle)))
	assert.True(t, r.spec("found").Block)
	assert.EqualValues(t, 4*mib, r.spec("found").Capacity)

	entries, err := r.List(manager.ListRequest{})
	require.NoError(t, err)
	r.Measure(t.Context(), entries)
	assert.Positive(t, *entries[0].Used, "a filesystem takes room, held or not")
	assert.Zero(t, *entries[1].Used, "a blank disk takes none")
}
