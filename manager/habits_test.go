package manager_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

func having(habits ...csitest.Habit) csitest.Config {
	cfg := full
	cfg.Habits = habits
	return cfg
}

func TestHarmlessHabitsRaiseNoAlarm(t *testing.T) {
	for _, habit := range []csitest.Habit{
		csitest.BindsBareStaging, csitest.StacksMounts, csitest.IgnoresReadOnly, csitest.UnguardedTeardown, csitest.CountsPublishes,
		csitest.StagesNothing, csitest.SymlinkTarget, csitest.RemovesStaging, csitest.LeavesTarget, csitest.UnknownTargetFails,
		csitest.NotFoundWhenGone, csitest.BusyAsInternal, csitest.OddCapabilities, csitest.ConfirmsNothing, csitest.AlwaysAbnormal,
		csitest.ShortStrings, csitest.LongHandles,
	} {
		t.Run(string(habit), func(t *testing.T) {
			t.Parallel()
			each(t, having(habit), func(t *testing.T, r *rig) {
				spec := r.volume("v")
				readOnly := spec.Clone()
				readOnly.ReadOnly = true
				for range 2 {
					writer, reader := r.acquire("writer", spec), r.acquire("reader", readOnly)
					assert.ErrorIs(t, r.machine.WriteFile(filepath.Join(reader, "f"), nil), syscall.EROFS)
					assert.NoError(t, r.machine.WriteFile(filepath.Join(writer, "f"), nil))
					r.calls()
					assert.Zero(t, r.reconcile())
					assert.Empty(t, r.calls())
					r.reboot()
				}
				r.reconcile()

				// The outcome of a publish that never reached the driver is unknown to us.
				r.driver.FailBefore(publish, errInternal)
				_, err := r.Acquire(t.Context(), request("unlucky", spec))
				require.Error(t, err)
				for _, workload := range []string{"unlucky", "reader", "writer"} {
					r.release(workload)
				}
				assert.Regexp(t, "unstage detach$", r.calls())
				r.clean()
				r.shows(r.driver.DataDir("v"), "v")
			})
		})
	}
}

func TestADriverThatMountsNothingMustBeDeclared(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		r := newRig(t, machine, having(csitest.MountsNothing))
		req := request("a", r.volume("v"))
		_, err := r.Acquire(t.Context(), req)
		assert.ErrorIs(t, err, manager.ErrNotMounted)
		r.clean()

		r.cfg.Plugins[0] = csi.New(r.driver.Name(), r.driver.Endpoint(), csi.WithUnmountedTargets())
		r.reopen()
		_, err = r.Acquire(t.Context(), req)
		require.NoError(t, err)
		assert.Zero(t, r.reconcile())
		r.release("a")
		r.clean()
	})
}

func TestAMountThatArrivesAfterItsTeardownIsFound(t *testing.T) {
	for _, method := range []string{stage, publish} {
		t.Run(method, func(t *testing.T) {
			each(t, having(csitest.LateStage, csitest.BindsBareStaging), func(t *testing.T, r *rig) {
				gate := r.timeOut(request("a", r.volume("v")), method)
				r.release("a")
				assert.Zero(t, r.reconcile(), "the note is not remaining work")
				r.clean()
				gate.Release()
				<-gate.Done()
				require.NotEmpty(t, r.mounts())
				r.reconcile()
				r.clean()

				// Once the note has expired, a mount there is no longer taken for ours.
				r.advance(manager.NoteLife + time.Minute)
				r.reconcile()
				calls := r.driver.Calls()
				path := calls[len(calls)-1].Path
				require.NoError(t, os.MkdirAll(path, 0o750))
				r.bind(r.driver.DataDir("v"), path)
				assert.Equal(t, []string{path}, r.reconcile().Leftovers)
			})
		})
	}
}

func TestStackedPublishesAreAllUndone(t *testing.T) {
	each(t, having(csitest.StacksMounts), func(t *testing.T, r *rig) {
		spec := r.volume("v")
		for range 7 {
			r.driver.FailAfter(publish, errInternal)
			_, err := r.Acquire(t.Context(), request("a", spec))
			require.Error(t, err)
		}
		r.acquire("a", spec)
		require.Len(t, r.mounts(), 9)
		r.release("a")
		r.clean()
	})
}

func TestAMountLeftBehindFailsTheReleaseUntilItIsForced(t *testing.T) {
	for habit, calls := range map[csitest.Habit]string{csitest.LeavesMount: "unpublish", csitest.LeavesStaging: "unpublish unstage"} {
		t.Run(string(habit), func(t *testing.T) {
			each(t, having(habit), func(t *testing.T, r *rig) {
				path := r.acquire("a", r.volume("v"))
				r.calls()
				err := r.Release(t.Context(), "a", "data")
				assert.ErrorIs(t, err, manager.ErrStillMounted)
				assert.Equal(t, calls, r.calls())
				assert.True(t, r.only().Stuck)
				r.shows(stagingOf(path), "v")
				require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
				r.clean()
				r.shows(r.driver.DataDir("v"), "v")
			})
		})
	}
}

func TestABlockTargetMustBeADeviceWithTheRightsAskedFor(t *testing.T) {
	for _, habits := range [][]csitest.Habit{nil, {csitest.IgnoresReadOnly}, {csitest.BlockAsDirectory}} {
		each(t, having(habits...), func(t *testing.T, r *rig) {
			_, err := r.machine.NewDevice(1<<20, false)
			needs(t, err)
			spec := r.volume("v")
			spec.Block, spec.ReadOnly = true, true
			mnt, err := r.Acquire(t.Context(), request("a", spec))
			if habits == nil {
				require.NoError(t, err)
				assert.True(t, mnt.Block)
				assert.Error(t, r.machine.WriteFile(mnt.Path, []byte("x")))
				_, err = r.Acquire(t.Context(), request("b", spec))
				assert.ErrorIs(t, err, volume.ErrConflict, "a ReadWriteOnce device admits one workload")
				r.release("a")
			} else {
				assert.ErrorIs(t, err, errors.ErrUnsupported)
			}
			r.clean()
		})
	}
}

// served acquires a volume whose data is behind a FUSE-like server.
func (r *rig) served(workloads ...string) (spec *volume.Spec, paths []string) {
	probe := filepath.Join(r.machine.Dir(), "probe")
	require.NoError(r.t, os.Mkdir(probe, 0o750))
	_, err := r.machine.MountServer(probe)
	needs(r.t, err)
	spec = r.volume("v")
	for _, workload := range workloads {
		mnt, err := r.Acquire(r.t.Context(), request(workload, spec))
		require.NoError(r.t, err)
		paths = append(paths, mnt.Path)
	}
	r.calls()
	return spec, paths
}

func TestADeadMountIsHealedByStagingAfresh(t *testing.T) {
	each(t, having(csitest.DeadServer), func(t *testing.T, r *rig) {
		spec, paths := r.served("a", "b")
		r.driver.Server("v").Kill()
		r.driver.Stop()
		_, err := r.Reconcile(t.Context())
		assert.Error(t, err)
		assert.Equal(t, manager.StateBroken, r.only().State)

		require.NoError(t, r.driver.Restart())
		assert.Len(t, r.reconcile().Repaired, 2)
		assert.Equal(t, "unpublish unpublish unstage stage publish publish", r.calls())
		r.driver.Server("v").Kill()
		_, err = r.Acquire(t.Context(), request("newcomer", spec))
		require.NoError(t, err)
		for _, path := range paths {
			assert.NoError(t, r.machine.Probe(t.Context(), path))
		}

		r.driver.Server("v").Kill()
		r.prune()
		r.clean()
	})
}

func TestAHungMountCostsOnlyItsVolume(t *testing.T) {
	each(t, having(csitest.DeadServer), func(t *testing.T, r *rig) {
		spec, _ := r.served("a")
		server := r.driver.Server("v")
		server.Hang()
		r.cfg.ProbeTimeout = 500 * time.Millisecond
		r.reopen()
		_, err := r.Reconcile(t.Context())
		assert.ErrorIs(t, err, mount.ErrHung)
		assert.Equal(t, manager.StateHung, r.only().State)
		assert.Empty(t, r.calls(), "a hung mount may come back, so it is not touched")
		levelsOff(t, func(ctx context.Context) {
			_, err := r.Acquire(ctx, request("a", spec))
			assert.Error(t, err)
		})
		_, err = r.Acquire(t.Context(), request("b", r.volume("w")))
		require.NoError(t, err)
		r.release("b")
		r.reopen()

		server.Resume()
		r.reconcile()
		assert.Equal(t, manager.StateReady, r.only().State)
	})
}
