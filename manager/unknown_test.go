package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

var (
	errInternal = status.Error(codes.Internal, "it broke")
	errRejected = status.Error(codes.InvalidArgument, "rejected")
)

// timeOut has the driver hold a call past the manager's patience. Close stands in for
// the step timeout, as both end the call with its outcome unknown.
func (r *rig) timeOut(req manager.Request, method string) *csitest.Gate {
	gate := r.abandon(req, method)
	r.reopen()
	return gate
}

func TestATimedOutStepIsUndoneOnceTheDriverLetsGo(t *testing.T) {
	for _, method := range []string{attach, stage, publish} {
		for _, block := range []bool{false, true} {
			t.Run(fmt.Sprint(method, " block=", block), func(t *testing.T) {
				each(t, full, func(t *testing.T, r *rig) {
					spec := r.volume("v")
					if spec.Block = block; block {
						_, err := r.machine.NewDevice(1<<20, false)
						needs(t, err)
					}
					gate := r.timeOut(request("a", spec), method)
					assert.ErrorIs(t, r.Release(t.Context(), "a", "data"), volume.ErrPending)
					if method != attach {
						assert.DirExists(t, stagingOf(r.only().Holders[0].Path))
					}
					gate.Release()
					<-gate.Done()
					assert.Equal(t, []manager.Holder{{Workload: "a", Name: "data"}}, r.reconcile().Released)
					assert.Regexp(t, "detach$", r.calls())
					r.clean()
				})
			})
		}
	}
}

func TestAFailedAcquireIsUndoneAfterItsGracePeriod(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		r.driver.FailAfter(publish, errInternal)
		_, err := r.Acquire(t.Context(), request("a", r.volume("v")))
		require.Error(t, err)
		r.calls()
		report, err := r.Reconcile(t.Context())
		require.NoError(t, err)
		assert.Len(t, report.Remaining, 1)
		assert.Empty(t, r.calls(), "a repeat may still come")
		r.advance(5 * time.Minute)
		r.reconcile()
		assert.Equal(t, "unpublish unstage detach", r.calls())
		r.clean()
	})
}

func TestAFailedRollbackIsRetriedAndKeepsTheFirstError(t *testing.T) {
	for failing, rollback := range map[string]string{stage: detach, publish: unstage} {
		each(t, full, func(t *testing.T, r *rig) {
			r.acquire("a", r.volume("v"))
			r.driver.FailBefore(failing, errRejected)
			r.driver.FailBefore(rollback, errInternal)
			_, err := r.Acquire(t.Context(), manager.Request{Workload: "a", Name: "second", Spec: r.volume("w")})
			assert.ErrorContains(t, err, "rejected")
			assert.True(t, volume.MayHaveHappened(err))
			r.reopen()
			assert.Regexp(t, "it broke.*rejected", r.Status().Volumes[1].Error)
			r.release("a")
			r.reconcile()
			r.clean()
		})
	}
}

func TestAFailedRepeatUndoesNothing(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		before := r.inspect(path)
		r.unmount(stagingOf(path))
		r.driver.FailBefore(stage, errRejected)
		_, err := r.Acquire(t.Context(), request("a", spec))
		assert.ErrorIs(t, err, volume.ErrInvalid)
		assert.Equal(t, before, r.inspect(path))

		r.driver.FailAfter(publish, status.Error(codes.DeadlineExceeded, "slow"))
		r.driver.FailBefore(publish, errRejected)
		for range 2 {
			_, err = r.Acquire(t.Context(), request("b", spec))
			require.Error(t, err)
		}
		assert.NotContains(t, r.calls(), "un")
		r.release("a")
		r.release("b")
		assert.Equal(t, "unpublish unpublish unstage detach", r.calls())
		r.clean()
	})
}

func TestAfterAnyAttemptToUnstageTheVolumeIsStagedAgain(t *testing.T) {
	for _, restart := range []bool{false, true} {
		each(t, full, func(t *testing.T, r *rig) {
			spec := r.volume("v")
			r.acquire("a", spec)
			r.driver.FailBefore(unstage, errInternal)
			require.Error(t, r.Release(t.Context(), "a", "data"))
			if r.calls(); restart {
				r.reopen()
			}
			r.acquire("b", spec)
			assert.Regexp(t, "stage publish$", r.calls())
			r.reconcile()
			assert.Len(t, r.only().Holders, 1)
		})
	}
}

func TestTheLastReleaseRacesTheFirstAcquire(t *testing.T) {
	for method, want := range map[string]string{unpublish: "unpublish publish", unstage: "unpublish unstage stage publish"} {
		each(t, full, func(t *testing.T, r *rig) {
			spec := r.volume("v")
			r.acquire("a", spec)
			r.calls()
			gate, released := r.driver.Hold(method), make(chan error)
			go func() { released <- r.Release(t.Context(), "a", "data") }()
			<-gate.Arrived()
			go func() {
				r.eventually("b is admitted", func() bool { return len(r.Status().Volumes[0].Holders) == 2 })
				gate.Release()
			}()
			r.acquire("b", spec)
			assert.NoError(t, <-released)
			assert.Equal(t, want, r.calls())
		})
	}
}

func TestEachTeardownStepWaitsForTheOneBefore(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		r.acquire("a", spec)
		r.acquire("b", spec)
		r.release("a")
		r.calls()
		for _, method := range []string{unpublish, unpublish, unstage, unstage} {
			r.driver.FailBefore(method, errInternal)
		}
		require.Error(t, r.Release(t.Context(), "b", "data"))
		for range 3 {
			report, err := r.Reconcile(t.Context())
			assert.Error(t, err)
			assert.Equal(t, manager.StateReleasing, report.Remaining[0].State)
		}
		r.reconcile()
		assert.Equal(t, "unpublish unpublish unpublish unstage unstage unstage detach", r.calls())
		r.clean()
	})
}

func TestAClaimEndsWithItsHolder(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		spec.AccessMode = volume.ReadWriteOncePod
		for range 3 {
			r.acquire("a", spec)
		}
		_, err := r.Acquire(t.Context(), request("b", spec))
		assert.ErrorContains(t, err, `"a/data"`)
		r.reopen()
		r.prune()
		b := r.acquire("b", spec)
		r.release("a")
		r.release("a")
		r.shows(b, "v")

		r.driver.FailBefore(unpublish, errInternal)
		require.Error(t, r.Release(t.Context(), "b", "data"))
		spec.AccessMode = volume.ReadWriteMany
		r.acquire("c", spec) // finishes the release that is in its way
	})
}

func TestABusyMountIsReportedAndNotDetached(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		path := r.acquire("a", r.volume("v"))
		stop, err := r.machine.Hold(path)
		require.NoError(t, err)
		r.calls()
		for range 10 {
			r.reconcile()
		}
		assert.Empty(t, r.calls())
		assert.Error(t, r.Release(t.Context(), "a", "data"))
		assert.Equal(t, "unpublish", r.calls())
		require.NoError(t, r.machine.WriteFile(filepath.Join(path, "last-write"), nil))
		stop()
		r.reconcile()
		r.clean()
		assert.FileExists(t, filepath.Join(r.driver.DataDir("v"), "last-write"))
	})
}

func TestNotFoundEndsATeardownOnlyIfNothingIsMounted(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		notFound := status.Error(codes.NotFound, "no such volume")
		spec := r.volume("v")
		r.acquire("a", spec)
		r.driver.FailBefore(unpublish, notFound)
		assert.ErrorIs(t, r.Release(t.Context(), "a", "data"), manager.ErrStillMounted)
		assert.True(t, r.only().Stuck)
		r.shows(r.only().Holders[0].Path, "v")
		for _, method := range []string{unpublish, unstage, detach} {
			r.driver.FailAfter(method, notFound)
		}
		r.release("a")
		r.reconcile() // the detach is owed until the driver confirms it
		r.clean()
	})
}

func TestForceEndsAReleaseAndDeletesNoData(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(r *rig, path string)
		calls string
	}{
		"driver gone":    {func(r *rig, _ string) { r.driver.Stop() }, ""},
		"driver failing": {func(r *rig, _ string) { r.driver.FailBefore(unpublish, errInternal) }, "unpublish unstage detach"},
		"mount busy": {func(r *rig, path string) {
			stop, err := r.machine.Hold(path)
			require.NoError(r.t, err)
			r.t.Cleanup(stop)
		}, "unpublish"},
		"call hung": {func(r *rig, _ string) {
			gate := r.driver.Hold(unpublish)
			go func() { _ = r.Release(r.t.Context(), "a", "data") }()
			<-gate.Arrived()
		}, "unpublish unpublish unstage detach"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, full, func(t *testing.T, r *rig) {
				path := r.acquire("a", r.volume("v"))
				r.calls()
				c.spoil(r, path)
				require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
				assert.Equal(t, c.calls, r.calls())
				r.clean()
				r.shows(r.driver.DataDir("v"), "v")
			})
		})
	}
}

func TestForceSparesOtherHolders(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		r.acquire("a", spec)
		b := r.acquire("b", spec)
		r.driver.Stop()
		require.NoError(t, r.ReleaseWorkload(t.Context(), "a", manager.Force()))
		assert.ElementsMatch(t, []string{b, stagingOf(b)}, r.mounts())
	})
}

func TestPruneKeepsWhatItIsUnsureOf(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		before := r.inspect(path)
		r.driver.Stop()
		r.reopen()
		r.calls()

		unsure := errors.New("the runtime is down")
		_, err := r.Prune(t.Context(), func(context.Context, string) (bool, error) { return false, unsure })
		assert.ErrorIs(t, err, unsure)
		ctx, cancel := context.WithCancel(t.Context())
		_, err = r.Prune(ctx, func(ctx context.Context, _ string) (bool, error) { cancel(); return false, ctx.Err() })
		assert.ErrorIs(t, err, context.Canceled)
		_, err = r.Prune(t.Context(), nil)
		assert.ErrorIs(t, err, volume.ErrInvalid)
		r.reconcile()
		assert.Contains(t, r.only().Error, r.driver.Name())

		require.NoError(t, r.driver.Restart())
		report, err := r.Prune(t.Context(), func(context.Context, string) (bool, error) {
			r.acquire("a", spec) // it starts again just as it is found dead
			return false, nil
		})
		assert.NoError(t, err)
		assert.Empty(t, report.Released)
		r.reconcile()
		assert.Empty(t, r.only().Error)
		assert.Empty(t, r.calls())
		assert.Equal(t, before, r.inspect(path))
	})
}

func TestTeardownWaitsForItsOwnPlugin(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		path, plugins := r.acquire("a", r.volume("v")), r.cfg.Plugins
		r.cfg.Plugins = plugins[1:]
		r.reopen()
		r.reconcile()
		assert.Contains(t, r.only().Error, r.driver.Name())
		assert.Error(t, r.Release(t.Context(), "a", "data"))
		r.shows(path, "v")
		r.cfg.Plugins = plugins
		r.reopen()
		r.reconcile()
		r.clean()
	})
}

func TestUnknownContentIsKeptAndReportedOnce(t *testing.T) {
	each(t, csitest.Config{Stage: true}, func(t *testing.T, r *rig) {
		var path string
		for i := range 20 {
			path = r.acquire(fmt.Sprint("w", i), r.volume(fmt.Sprint("v", i)))
		}
		r.reboot()
		stray, orphan := filepath.Join(path, "stray"), filepath.Join(r.cfg.Root, "volumes", "orphan", "empty")
		require.NoError(t, errors.Join(os.WriteFile(stray, []byte("x"), 0o600), os.MkdirAll(orphan, 0o750)))
		report := r.prune()
		assert.Len(t, report.Released, 20)
		assert.Equal(t, []string{path}, report.Leftovers)
		assert.NoDirExists(t, filepath.Dir(orphan))

		logs := r.observe()
		for range 20 {
			assert.Empty(t, r.reconcile().Leftovers)
		}
		assert.Zero(t, logs.Len())
		assert.Equal(t, []string{path}, r.Status().Leftovers)
		require.NoError(t, os.Remove(stray))
		r.prune()
		r.clean()
	})
}

func TestCannotTellIsNeverTakenForNotMounted(t *testing.T) {
	fake := mounttest.New(t)
	r := newRig(t, fake, full)
	spec := r.volume("v")
	path := r.acquire("a", spec)
	r.calls()
	cancel := fake.Fail(mounttest.Fault{Op: mounttest.OpInspect, Path: r.cfg.Root, Err: mount.ErrBusy})
	_, err := r.Reconcile(t.Context())
	assert.Error(t, err)
	assert.Error(t, r.Release(t.Context(), "a", "data"))
	assert.Empty(t, r.calls())
	cancel()
	assert.Equal(t, path, r.acquire("a", spec))
}
