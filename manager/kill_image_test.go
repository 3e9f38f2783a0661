package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// imageRig has a volume on a loop device, with a canary in it.
func imageRig(t *testing.T) (*rig, *volume.Spec) {
	r := newRig(t, mounttest.KernelWithDisks(t), full)
	r.cfg.Plugins, r.cfg.Classes = []volume.VolumePlugin{image.New()}, classesFor(image.Name)
	r.reopen()
	spec, err := r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: 8 << 20})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(r.mountAs("first", spec), "canary"), []byte(spec.Handle), 0o600))
	r.release("first")
	return r, spec
}

func (r *rig) images() []string {
	files, err := filepath.Glob(filepath.Join(r.cfg.Root, "plugins", "*", "*", "*", "image"))
	require.NoError(r.t, err)
	return files
}

func (r *rig) fsck() {
	assert.Empty(r.t, mounttest.Loops(r.cfg.Root))
	require.NotEmpty(r.t, r.images())
	for _, file := range r.images() {
		out, err := exec.Command("e2fsck", "-fn", file).CombinedOutput()
		assert.NoError(r.t, err, "%s", out)
	}
}

func TestAKillAtAnyMomentLeavesAnImageSound(t *testing.T) {
	mounttest.KernelWithDisks(t)
	for _, future := range []string{"live on", "gone"} {
		t.Run(future, func(t *testing.T) {
			t.Parallel()
			kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
				r, spec := imageRig(t)
				output, killed := r.kill(victim{Scenario: "two holders", Spec: spec, KillAt: moment})
				if future == "live on" {
					r.acquire("a", spec)
					assert.Len(t, mounttest.Loops(r.cfg.Root), 1)
				}
				r.survive(output, spec, future == "live on")
				r.fsck()
				return killed
			})
			assert.Equal(t, 2*(8+8), kills, "eight calls and eight commits")
		})
	}
}

// copyImage snapshots a volume that is in use, and restores that to a larger one.
func copyImage(ctx context.Context, m *manager.Manager, v victim) error {
	if _, err := m.CreateSnapshot(ctx, manager.SnapshotRequest{Name: "snap", Volume: v.Spec}); err != nil {
		return err
	}
	_, err := m.Create(ctx, manager.CreateRequest{Name: "copy", FromSnapshot: "snap", Size: 12 << 20})
	return err
}

func TestAKillWhileCopyingAnImageLeavesNothingUnknown(t *testing.T) {
	mounttest.KernelWithDisks(t)
	kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
		r, spec := imageRig(t)
		path := r.acquire("a", spec)
		_, killed := r.kill(victim{Scenario: "copy image", Spec: spec, KillAt: moment})
		require.NoError(t, os.WriteFile(filepath.Join(path, "later"), nil, 0o600), "it is not left frozen")
		r.reconcile()
		assert.Len(t, r.images(), len(r.Status().Assets))
		if restored, err := r.Volume("copy"); err == nil {
			r.shows(r.mountAs("b", restored), spec.Handle)
			require.NoError(t, errors.Join(r.Release(t.Context(), "b", "data"), r.Delete(t.Context(), "copy")))
		}
		require.NoError(t, r.DeleteSnapshot(t.Context(), "snap"))
		r.release("a")
		r.fsck()
		assert.Len(t, r.images(), 1)
		return killed
	})
	assert.GreaterOrEqual(t, kills, 2*(2+4), "two calls, each between two commits")
}

// dyingWalk is a context that ends the process partway through a walk, which asks it before each file.
type dyingWalk struct {
	context.Context
	left int
}

func (d *dyingWalk) Err() error {
	if d.left--; d.left == 0 {
		die("walking")
	}
	return d.Context.Err()
}

type walkKiller struct{ mounttest.Machine }

func (w walkKiller) Unwrap() mount.Mounter { return w.Machine }

func (w walkKiller) SetGroup(ctx context.Context, req mount.GroupRequest) error {
	return w.Machine.SetGroup(&dyingWalk{ctx, 200}, req)
}

func groupRequest(spec *volume.Spec) manager.Request {
	return manager.Request{Workload: "a", Name: "data", Spec: spec, FSGroup: new(int64(4242))}
}

func TestAKillDuringTheOwnershipWalkIsFinishedByARepeat(t *testing.T) {
	r, spec := imageRig(t)
	path := r.acquire("first", spec)
	for i := range 500 {
		require.NoError(t, os.WriteFile(filepath.Join(path, fmt.Sprint(i)), nil, 0o600))
	}
	regrouped := func() (n int) {
		for i := range 500 {
			if group, err := r.machine.Group(filepath.Join(path, fmt.Sprint(i))); assert.NoError(t, err) && group == 4242 {
				n++
			}
		}
		return n
	}
	output, _ := r.kill(victim{Scenario: "group", Spec: spec})
	require.Contains(t, output, "killed walking")
	assert.InDelta(t, 250, regrouped(), 249)
	_, err := r.Acquire(t.Context(), groupRequest(spec))
	require.NoError(t, err)
	assert.Equal(t, 500, regrouped())
}
