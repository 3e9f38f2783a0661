package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

// flaky is a binder whose teardown of "stubborn" fails until it is told otherwise, and of "slow" times out.
type flaky struct {
	binder
	mu       sync.Mutex
	attempts []time.Time
	mended   bool
}

func (f *flaky) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	if req.Spec.Handle == "slow" {
		<-ctx.Done()
		return ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.attempts = append(f.attempts, time.Now()); !f.mended {
		return errors.New("not now")
	}
	return mount.Clear(ctx, f.machine, req.TargetPath)
}

func kinds(events <-chan manager.Event) (list []string) {
	for len(events) > 0 {
		if e := <-events; e.Handle != "slow" {
			list = append(list, fmt.Sprint(e.Kind, " ", e.Workload))
		}
	}
	return list
}

func TestTheLoopRetriesWithBackoffAndIsOtherwiseQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		machine := mounttest.New(t)
		require.NoError(t, os.Mkdir(filepath.Join(machine.Dir(), "data"), 0o750))
		p := &flaky{binder: binder{machine: machine}}
		core, logs := observer.New(zap.InfoLevel)
		var commits atomic.Int64
		m, err := manager.Open(manager.WithHooks(manager.Config{
			Root: filepath.Join(machine.Dir(), "root"), Mounter: machine, Plugins: []volume.VolumePlugin{p}, Logger: zap.New(core),
		}, nil, func(what string, do func() error) error {
			if what == "commit" {
				commits.Add(1)
			}
			return do()
		}))
		require.NoError(t, err)
		events := m.Events(t.Context())
		var loop sync.WaitGroup
		loop.Go(func() { m.Run(t.Context(), time.Hour) })
		paths := map[string]string{}
		for _, name := range []string{"stubborn", "slow", "drifter"} {
			mnt, err := m.Acquire(t.Context(), request(name, &volume.Spec{Driver: "sleeper", Handle: name}))
			require.NoError(t, err)
			paths[name] = mnt.Path
		}

		quiet := [3]int64{commits.Load(), p.calls.Load(), int64(logs.Len())}
		time.Sleep(10 * time.Hour)
		assert.Equal(t, quiet, [3]int64{commits.Load(), p.calls.Load(), int64(logs.Len())})

		require.NoError(t, mount.UnmountAll(t.Context(), machine, paths["drifter"]))
		time.Sleep(time.Hour + time.Minute)
		require.Error(t, m.Release(t.Context(), "slow", "data"))
		require.Error(t, m.Release(t.Context(), "stubborn", "data"))
		time.Sleep(30 * time.Minute)
		p.mu.Lock()
		gaps := map[time.Duration]bool{}
		for i := 1; i < len(p.attempts); i++ {
			gap := p.attempts[i].Sub(p.attempts[i-1])
			assert.Less(t, gap, min(time.Second<<i, 121*time.Second))
			assert.True(t, i < 10 || gap >= time.Minute, "attempt %d came after %v", i, gap)
			gaps[gap] = true
		}
		assert.Greater(t, len(gaps), 15, "the gaps are jittered")
		p.mended = true
		p.mu.Unlock()
		assert.Less(t, logs.Len(), 12, "a lasting fault is logged once")

		time.Sleep(3 * time.Minute)
		assert.Equal(t, []string{"acquired stubborn", "acquired drifter", "repaired drifter", "stuck stubborn", "released stubborn"}, kinds(events))
		require.NoError(t, m.Close())
		loop.Wait()
	})
}

func TestASlowListenerLearnsWhatItMissed(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	events := r.Events(t.Context())
	inParallel(300, func(i int) {
		_, err := r.Acquire(t.Context(), request(fmt.Sprint(i), emptydir.Spec(emptydir.Options{})))
		assert.NoError(t, err)
	})
	require.NoError(t, r.Close())
	got, missed := 0, 0
	for e := range events {
		got, missed = got+1, missed+e.Missed
	}
	assert.Positive(t, missed)
	assert.Equal(t, 300, got+missed)
}
