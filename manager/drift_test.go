package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
)

// observe reopens the manager with a log that keeps all but debug entries.
func (r *rig) observe() *observer.ObservedLogs {
	return r.observeAt(zap.NewAtomicLevelAt(zap.InfoLevel))
}

func (r *rig) observeAt(level zap.AtomicLevel) *observer.ObservedLogs {
	core, logs := observer.New(level)
	r.cfg.Logger = zap.New(core)
	r.reopen()
	return logs
}

func TestAVanishedMountIsRepairedAndTheEmbedderTold(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		a, b := r.acquire("a", spec), r.acquire("b", spec)
		events := r.Events(t.Context())
		r.calls()

		r.unmount(a)
		r.acquire("a", spec)
		assert.Equal(t, "publish", r.calls())
		e := <-events
		assert.Equal(t, []any{manager.EventRepaired, "a", a}, []any{e.Kind, e.Workload, e.Path})

		r.unmount(stagingOf(a))
		r.unmount(b)
		assert.Equal(t, []manager.Holder{{Workload: "b", Name: "data"}}, r.reconcile().Repaired)
		assert.Equal(t, "stage publish", r.calls())
		r.shows(b, "v")
	})
}

func TestAForeignMountIsNeverHandedOut(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		r.volume("other")
		r.bind(r.driver.DataDir("other"), path)
		_, err := r.Acquire(t.Context(), request("a", spec))
		assert.ErrorIs(t, err, manager.ErrForeignMount)
		assert.Equal(t, manager.StateBroken, r.only().State)
		require.NoError(t, r.machine.Unmount(t.Context(), mount.UnmountRequest{Target: path}))
		r.reconcile()
		assert.Equal(t, manager.StateReady, r.only().State)
	})
}

func TestARebootVoidsEveryMount(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		a, b := r.acquire("a", spec), r.acquire("b", spec)
		scratch, err := r.Acquire(t.Context(), request("c", emptydir.Spec(emptydir.Options{})))
		require.NoError(t, errors.Join(err, r.machine.WriteFile(filepath.Join(scratch.Path, "canary"), []byte("kept"))))
		r.reboot()
		r.calls()
		assert.Equal(t, a, r.acquire("a", spec))
		assert.Equal(t, "attach stage publish", r.calls())
		r.reconcile()
		assert.Equal(t, "publish", r.calls())
		r.shows(b, "v")
		r.shows(scratch.Path, "kept")
		r.prune()
		r.clean()
	})
}

func TestAPublishThatTheKernelDoesNotShowFails(t *testing.T) {
	each(t, csitest.Config{}, func(t *testing.T, r *rig) {
		// All that we see of a driver that mounts in a private namespace is the mount point.
		r.driver.Intercept(func(_ context.Context, c csitest.Call, act func() error) error {
			if c.Method == publish {
				return os.Mkdir(c.Path, 0o750)
			}
			return act()
		})
		_, err := r.Acquire(t.Context(), request("a", r.volume("v")))
		assert.ErrorIs(t, err, manager.ErrNotMounted)
		assert.ErrorContains(t, err, "propagation")
		assert.Equal(t, "publish unpublish", r.calls())
		r.clean()
	})
}

func TestRepeatsAddNoMounts(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		specs := map[string]*volume.Spec{
			"csi": r.volume("v"), "host": hostpath.Spec(r.driver.DataDir("v"), hostpath.Options{Type: hostpath.Directory}),
			"disk": emptydir.Spec(emptydir.Options{}), "memory": emptydir.Spec(emptydir.Options{Memory: true}),
		}
		for i := range 40 {
			for workload, spec := range specs {
				_, err := r.Acquire(t.Context(), manager.Request{Workload: workload, Name: "data", Spec: spec, ReadOnly: true})
				require.NoError(t, err)
			}
			if r.reconcile(); i%2 == 0 {
				r.reopen()
			}
			require.Len(t, r.mounts(), 5)
		}
		path := r.Status().Volumes[0].Holders[0].Path
		r.bind(r.driver.DataDir("v"), path)
		r.bind(r.driver.DataDir("v"), path)
		r.prune()
		r.clean()
	})
}

func TestDeletionNeverCrossesAMount(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		r.volume("v")
		mnt, err := r.Acquire(t.Context(), request("a", emptydir.Spec(emptydir.Options{})))
		require.NoError(t, err)
		inner := filepath.Join(mnt.Path, "inner")
		require.NoError(t, os.Mkdir(inner, 0o750))
		r.bind(r.driver.DataDir("v"), inner)

		err = r.Release(t.Context(), "a", "data")
		assert.ErrorIs(t, err, mount.ErrMounted)
		assert.ErrorContains(t, err, inner)
		require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
		r.prune()
		assert.Equal(t, []string{mnt.Path}, r.Status().Leftovers)
		r.shows(inner, "v")
	})
}

func TestAnOddRootWorksLikeAPlainOne(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such file names")
	}
	each(t, full, func(t *testing.T, r *rig) {
		odd, link := filepath.Join(r.machine.Dir(), "a b\tc\nd\\e"), filepath.Join(r.machine.Dir(), "link")
		require.NoError(t, errors.Join(os.Mkdir(odd, 0o750), os.Symlink(odd, link)))
		r.cfg.Root = link
		r.reopen()
		v1, v10 := r.acquire("w1", r.volume("v1")), r.acquire("w10", r.volume("v10"))
		r.cfg.Root = odd
		r.reopen()
		r.unmount(v1)
		assert.Len(t, r.reconcile().Repaired, 1)
		r.release("w1")
		r.shows(v10, "v10")
		r.release("w10")
		r.clean()
	})
}

func TestOneWorkloadMayNameAVolumeTwice(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		r.acquire("a", spec)
		again, err := r.Acquire(t.Context(), manager.Request{Workload: "a", Name: "again", Spec: spec})
		require.NoError(t, err)
		r.release("a")
		r.shows(again.Path, "v")
	})
}

func TestReadOnlyIsCheckedOnRecovery(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		spec.ReadOnly = true
		path := r.acquire("a", spec)
		r.unmount(path)
		r.bind(stagingOf(path), path) // as if a crash came between bind and remount
		r.reopen()
		r.acquire("a", spec)
		assert.ErrorIs(t, r.machine.WriteFile(filepath.Join(path, "f"), nil), syscall.EROFS)
	})
}

func TestSecretsAndValuesStayOutOfEverything(t *testing.T) {
	r := newRig(t, mounttest.New(t), csitest.Config{Attach: true, Stage: true, Attributes: map[string]string{"url": "hidden-attribute"}})
	r.cfg.Secrets = volume.StaticSecrets{{Name: "s"}: {"key": "hid3"}, {Name: "p"}: {"key": "hid4"}}
	logs := r.observeAt(zap.NewAtomicLevelAt(zap.DebugLevel))
	spec, events := r.volume("v"), r.Events(t.Context())
	spec.MountOptions, spec.Secrets.Stage.Name, spec.Secrets.Publish.Name = []string{"password=hidden-option"}, "s", "p"
	echo := status.Error(codes.Internal, "got hid3 hid4 hidden-attribute hidden-option")

	var seen []any
	for _, method := range []string{attach, stage, publish} {
		r.driver.FailBefore(method, echo)
		_, err := r.Acquire(t.Context(), request("a", spec))
		assert.ErrorContains(t, err, "got [redacted]")
		seen = append(seen, err, r.Status())
	}
	r.release("a")
	r.acquire("a", spec)
	for _, method := range []string{unpublish, unstage, detach} {
		r.driver.FailBefore(method, echo)
		err := r.Release(t.Context(), "a", "data")
		assert.ErrorContains(t, err, "got [redacted]")
		seen = append(seen, err, r.Status())
	}
	require.NoError(t, r.Close())
	for e := range events {
		seen = append(seen, e)
	}
	for _, entry := range logs.All() {
		seen = append(seen, entry.Message, entry.ContextMap())
	}
	assert.NotRegexp(t, `hid\d|hidden`, fmt.Sprintf("%+v", seen))
	state, err := os.ReadFile(filepath.Join(r.cfg.Root, "state.db"))
	require.NoError(t, err)
	assert.NotRegexp(t, `hid\d`, string(state))
}

func TestHoldersOutliveTheirDriver(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		path := r.acquire("a", spec)
		r.driver.Stop()
		r.acquire("a", spec)
		_, err := r.Acquire(t.Context(), request("b", spec))
		assert.ErrorIs(t, err, volume.ErrUnavailable)
		require.NoError(t, r.driver.Restart())

		r.driver.FailBefore("ControllerGetCapabilities", errInternal)
		r.driver.FailBefore("NodeGetInfo", errInternal)
		r.driver.FailBefore("NodeGetInfo", errInternal)
		other := r.volume("w")
		r.calls()
		for range 3 {
			_, err = r.Acquire(t.Context(), request("c", other))
			assert.ErrorIs(t, err, volume.ErrUnavailable)
			assert.Empty(t, r.calls(), "whether to attach is never guessed")
		}
		r.acquire("c", other)
		r.shows(path, "v")
	})
}
