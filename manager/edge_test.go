package manager_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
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
	"github.com/volkit/volkit/volume/volumetest"
)

// loseState reopens the manager without its records.
func (r *rig) loseState() {
	require.NoError(r.t, r.Close())
	require.NoError(r.t, os.Remove(filepath.Join(r.cfg.Root, "state.db")))
	r.cfg.Rebuild = true
	r.reopen()
}

// blinking fails the next few looks at one path.
type blinking struct {
	mount.Mounter
	path  string
	times atomic.Int32
}

func (b *blinking) Inspect(ctx context.Context, path string) (mount.Info, error) {
	if path == b.path && b.times.Add(-1) >= 0 {
		return mount.Info{}, mount.ErrHung
	}
	return b.Mounter.Inspect(ctx, path)
}

func (r *rig) blink(path string, times int32) {
	b := &blinking{Mounter: r.machine, path: path}
	b.times.Store(times)
	r.cfg.Mounter = b
}

func TestAFailedLookNeverUndoesAMountToBeAdopted(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		r.blink(path, 1)
		r.loseState()
		r.calls()
		_, err := r.Acquire(t.Context(), request("a", spec))
		require.Error(t, err)
		assert.NotContains(t, r.calls(), "un")
		r.shows(path, "v")
	})
}

func TestACrashBeforeAnAdoptionIsRecordedCostsNoMount(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		var commits atomic.Int32
		sound := r.cfg
		r.cfg = manager.WithHooks(r.cfg, r.now, func(what string, do func() error) error {
			if what == "commit" && commits.Add(1) > 1 { // only the intent reaches the disk
				return syscall.EIO
			}
			return do()
		})
		r.loseState()
		_, _ = r.Acquire(t.Context(), request("a", spec))
		_ = r.Close()
		r.Manager, r.cfg = nil, sound
		r.reopen()
		r.calls()
		r.advance(5 * time.Minute)
		_, _ = r.Reconcile(t.Context())
		assert.NotContains(t, r.calls(), "un")
		r.shows(path, "v")
	})
}

func TestAnExclusiveVolumeStaysExclusiveAfterALossOfState(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		spec.AccessMode = volume.ReadWriteOncePod
		r.acquire("a", spec)
		r.loseState()
		_, err := r.Acquire(t.Context(), request("b", spec))
		assert.ErrorIs(t, err, volume.ErrConflict)
		_, err = r.Acquire(t.Context(), request("a", spec))
		assert.NoError(t, err, "the rightful holder can still adopt")
	})
}

func TestAVolumeForcedFromABusyHolderIsNotDetachedByTheNext(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		r.acquire("b", spec)
		stop, err := r.machine.Hold(path)
		require.NoError(t, err)
		defer stop()
		require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
		_ = r.Release(t.Context(), "b", "data")
		assert.NotContains(t, r.calls(), "detach", "a's process still has the filesystem open")
	})
}

func TestForceSparesAStrayThatItCannotSee(t *testing.T) {
	f := volumetest.NewFake(nil, volumetest.FakeConfig{Attach: true, Stage: true})
	r := newRig(t, mounttest.New(t), full)
	r.cfg.Plugins = []volume.VolumePlugin{f.Plugin()}
	r.reopen()
	a, err := r.Acquire(t.Context(), request("a", f.Spec("v")))
	require.NoError(t, err)
	r.blink(a.Path, 100)
	r.loseState()
	_, err = r.Acquire(t.Context(), request("b", f.Spec("v")))
	require.NoError(t, err)
	_ = r.Release(t.Context(), "b", "data", manager.Force())
	assert.Zero(t, f.Count("Detach"), "a still runs on the volume")
	assert.Contains(t, r.mounts(), stagingOf(a.Path))
}

func TestAFailedNewcomersAttachmentDoesNotCancelOurDetach(t *testing.T) {
	f := volumetest.NewFake(nil, volumetest.FakeConfig{Attach: true, Stage: true})
	r := newRig(t, mounttest.New(t), full)
	r.cfg.Plugins = []volume.VolumePlugin{f.Plugin()}
	r.reopen()
	_, err := r.Acquire(t.Context(), request("a", f.Spec("v")))
	require.NoError(t, err)
	b := request("b", f.Spec("v"))
	b.Attachment = &volume.Attachment{DevicePath: "/dev/wrong"}
	_, err = r.Acquire(t.Context(), b)
	require.ErrorIs(t, err, volume.ErrConflict)
	require.False(t, volume.MayHaveHappened(err))

	_, _ = r.Acquire(t.Context(), request("c", f.Spec("v")))
	calls := f.Calls()
	assert.NotEqual(t, "/dev/wrong", calls[len(calls)-1].Request.(volume.SetUpRequest).Attachment.DevicePath)
	r.release("c")
	r.release("a")
	assert.Equal(t, 1, f.Count("Detach"), "we attached it")
}

func TestAReleaseSucceedsOnlyOnceItIsDurable(t *testing.T) {
	each(t, csitest.Config{Stage: true}, func(t *testing.T, r *rig) {
		var diskFull atomic.Bool
		r.cfg = manager.WithHooks(r.cfg, r.now, func(what string, do func() error) error {
			if what == "commit" && diskFull.Load() {
				return syscall.ENOSPC
			}
			return do()
		})
		r.reopen()
		r.acquire("a", r.volume("v"))
		diskFull.Store(true)
		require.Error(t, r.Release(t.Context(), "a", "data"))
		require.ErrorIs(t, r.Release(t.Context(), "a", "data"), syscall.ENOSPC)
		diskFull.Store(false)
		r.release("a")
		r.reopen()
		r.reconcile()
		assert.Empty(t, r.mounts(), "a holder whose release succeeded is back")
	})
}

type secretPerName struct{}

func (secretPerName) Resolve(_ context.Context, ref volume.SecretRef) (volume.Secret, error) {
	return volume.Secret{"key": "hunter2-of-" + ref.Name}, nil
}

func TestOneHoldersSecretStaysOutOfAnothersError(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	r.cfg.Secrets = secretPerName{}
	r.reopen()
	spec := r.volume("v")
	a, b := request("a", spec), request("b", spec)
	a.PublishSecret.Name, b.PublishSecret.Name = "alice", "bob"
	_, err := r.Acquire(t.Context(), a)
	require.NoError(t, err)
	r.driver.FailBefore(publish, status.Error(codes.Internal, "already mounted with key hunter2-of-alice"))
	_, err = r.Acquire(t.Context(), b)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "hunter2")
	assert.NotContains(t, r.only().Error, "hunter2")
}

func TestARepairOfAReadOnlyViewIsAnnounced(t *testing.T) {
	each(t, csitest.Config{Stage: true, Habits: []csitest.Habit{csitest.SymlinkTarget}}, func(t *testing.T, r *rig) {
		req := request("a", r.volume("v"))
		req.ReadOnly = true
		mnt, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		r.unmount(mnt.Path)
		report := r.reconcile()
		require.True(t, r.inspect(mnt.Path).Mounted)
		assert.Len(t, report.Repaired, 1)
	})
}

func TestAForeignMountIsNotHandedOutAfterAFailedRepair(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		r.volume("other")
		path := r.acquire("a", spec)
		r.unmount(path)
		r.driver.FailBefore(publish, errInternal)
		_, err := r.Reconcile(t.Context())
		require.Error(t, err)
		r.bind(r.driver.DataDir("other"), path)
		// Like most drivers, it takes any mount at the target for its own.
		r.driver.Intercept(func(_ context.Context, c csitest.Call, act func() error) error {
			if c.Method == publish {
				return nil
			}
			return act()
		})
		if mnt, err := r.Acquire(t.Context(), request("a", spec)); err == nil {
			r.shows(mnt.Path, "v")
		}
	})
}

// mountLate leaves a mount at the target of holder a, after a's release.
func (r *rig) mountLate(spec *volume.Spec) {
	r.driver.FailBefore(publish, status.Error(codes.DeadlineExceeded, "slow"))
	_, err := r.Acquire(r.t.Context(), request("a", spec))
	require.Error(r.t, err)
	path := r.only().Holders[0].Path
	r.release("a")
	require.NoError(r.t, os.MkdirAll(path, 0o750))
	r.bind(r.driver.DataDir(spec.Handle), path)
	r.driver.Intercept(func(_ context.Context, c csitest.Call, act func() error) error {
		if c.Method == unpublish && c.Path == path {
			return nil // it has forgotten the mount
		}
		return act()
	})
}

func TestALateMountThatWillNotGoCanBeForced(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		r.mountLate(r.volume("v"))
		_, err := r.Reconcile(t.Context())
		require.ErrorContains(t, err, "force the release")
		require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
		assert.Empty(t, r.mounts())
	})
}

func TestALateMountBesideALiveHolderShowsAsWork(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		r.acquire("b", spec)
		r.mountLate(spec)
		report, err := r.Reconcile(t.Context())
		require.Error(t, err)
		assert.NotEmpty(t, report.Remaining)
		assert.NotEmpty(t, r.only().Error)
	})
}

func TestStagingThatGoesDuringAPublishIsNoticedAlsoIfItWasNeverSeenBare(t *testing.T) {
	each(t, csitest.Config{Stage: true, Habits: []csitest.Habit{csitest.BindsBareStaging}}, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		staging := stagingOf(r.acquire("a", spec))
		r.release("a")
		// As after a crash between a stage and its record.
		require.NoError(t, os.MkdirAll(staging, 0o750))
		r.bind(r.driver.DataDir("v"), staging)
		var once sync.Once
		r.driver.Intercept(func(_ context.Context, c csitest.Call, act func() error) error {
			if c.Method == publish {
				once.Do(func() { r.unmount(staging) })
			}
			return act()
		})
		_, err := r.Acquire(t.Context(), request("a", spec))
		assert.ErrorIs(t, err, manager.ErrNotMounted)
		r.acquire("a", spec)
	})
}
