package manager_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// resources counts what a leak would use up. Threads and descriptors are zero without /proc.
func resources() [3]int {
	threads, _ := os.ReadDir("/proc/self/task")
	descriptors, _ := os.ReadDir("/proc/self/fd")
	return [3]int{runtime.NumGoroutine(), len(threads), len(descriptors)}
}

func levelsOff(t *testing.T, timeOut func(context.Context)) {
	var before [3]int
	for round := range 55 {
		if round == 5 {
			before = resources()
		}
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
				defer cancel()
				timeOut(ctx)
			})
		}
		wg.Wait()
	}
	for i, now := range resources() {
		assert.Less(t, now, before[i]+30, "goroutines, threads, descriptors: %v, then %v", before, resources())
	}
}

func TestAHungCallCostsOnlyItsVolume(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		r.cfg.ProbeTimeout = 500 * time.Millisecond
		r.reopen()
		r.abandon(request("a", spec), stage)
		var n atomic.Int64
		levelsOff(t, func(ctx context.Context) {
			_, err := r.Acquire(ctx, request(fmt.Sprint("w", n.Add(1)), spec))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		assert.Len(t, r.only().Holders, 1, "those who never had a turn leave no trace")
		r.acquire("b", r.volume("w"))
		r.release("b")
		report, err := r.Reconcile(t.Context())
		assert.NoError(t, err)
		assert.Len(t, report.Remaining, 1)
		r.reopen()
		assert.Equal(t, manager.StateAcquiring, r.only().State)
	})
}

// sleeper is a plugin that ignores its context.
type sleeper struct {
	volume.VolumePlugin
	wake chan struct{}
}

func (sleeper) Init(volume.VolumeHost) error                           { return nil }
func (sleeper) GetPluginName() string                                  { return "sleeper" }
func (sleeper) CanSupport(*volume.Spec) bool                           { return true }
func (sleeper) TearDown(context.Context, volume.TearDownRequest) error { panic("ouch") }
func (s sleeper) SetUp(context.Context, volume.SetUpRequest) error     { <-s.wake; return os.ErrClosed }

func TestAPluginThatIgnoresItsContextOrPanicsHoldsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, machine := sleeper{wake: make(chan struct{})}, mounttest.New(t)
		defer close(p.wake)
		m, err := manager.Open(manager.Config{Root: machine.Dir(), Mounter: machine, Plugins: []volume.VolumePlugin{p}})
		require.NoError(t, err)
		req := request("a", &volume.Spec{Driver: "sleeper", Handle: "v"})
		_, err = m.Acquire(t.Context(), req)
		assert.ErrorContains(t, err, "step timeout")
		assert.ErrorIs(t, m.Release(t.Context(), "a", "data"), volume.ErrPending)

		p.wake <- struct{}{}
		synctest.Wait()
		req.Workload, req.Spec.Handle = "b", "w"
		_, err = m.Acquire(t.Context(), req)
		assert.ErrorIs(t, err, volume.ErrPending)
		assert.NoError(t, m.Release(t.Context(), "a", "data", manager.Force()))
		assert.NoError(t, m.Close())
	})
}

type listCounter struct {
	mount.Mounter
	lists atomic.Int64
}

func (c *listCounter) List(ctx context.Context, dir string) ([]mount.Entry, error) {
	c.lists.Add(1)
	return c.Mounter.List(ctx, dir)
}

// binder is a plugin that binds one directory, and counts its calls.
type binder struct {
	sleeper
	machine mounttest.Machine
	calls   atomic.Int64
}

func (b *binder) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	b.calls.Add(1)
	return mount.EnsureBind(ctx, b.machine, mount.BindRequest{Source: filepath.Join(b.machine.Dir(), "data"), Target: req.TargetPath})
}

func TestReconcilingIntactVolumesCallsNobodyAndReadsNoTable(t *testing.T) {
	const volumes = 10_000
	machine := mounttest.Kernel(t)
	// In memory, as deleting the directories from a disk would take most of the test's time.
	root := filepath.Join(machine.Dir(), "root")
	require.NoError(t, mount.EnsureMount(t.Context(), machine, mount.MountRequest{Target: root, FSType: "tmpfs"}))
	require.NoError(t, os.Mkdir(filepath.Join(machine.Dir(), "data"), 0o750))
	plugin, mounter := &binder{machine: machine}, &listCounter{Mounter: machine}
	cfg := manager.Config{Root: root, Mounter: mounter, Plugins: []volume.VolumePlugin{plugin}, ProbeTimeout: time.Minute}
	m, err := manager.Open(cfg)
	require.NoError(t, err)
	inParallel(volumes, func(i int) {
		_, err := m.Acquire(t.Context(), request(fmt.Sprint(i), &volume.Spec{Driver: "sleeper", Handle: fmt.Sprint(i)}))
		assert.NoError(t, err)
	})
	require.NoError(t, m.Close())

	m, err = manager.Open(cfg)
	require.NoError(t, err)
	report, err := m.Reconcile(t.Context())
	assert.NoError(t, err)
	assert.Zero(t, report)
	assert.Len(t, m.Status().Volumes, volumes)
	assert.EqualValues(t, volumes, plugin.calls.Load())
	assert.Zero(t, mounter.lists.Load())
	require.NoError(t, m.Close())
	require.NoError(t, machine.Unmount(t.Context(), mount.UnmountRequest{Target: root, Lazy: true}))
}

// inParallel calls f for 0 to n-1, 64 at a time.
func inParallel(n int, f func(int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	wg.Wait()
}

func TestLifecyclesBesideManyChurningMounts(t *testing.T) {
	r := newRig(t, mounttest.Kernel(t), csitest.Config{Stage: true})
	crowd := filepath.Join(r.machine.Dir(), "crowd")
	require.NoError(t, mount.EnsureMount(t.Context(), r.machine, mount.MountRequest{Target: crowd, FSType: "tmpfs"}))
	other := func(name any) mount.BindRequest {
		return mount.BindRequest{Source: r.driver.DataDir("other"), Target: filepath.Join(crowd, fmt.Sprint(name))}
	}
	r.volume("other")
	inParallel(5000, func(i int) { assert.NoError(t, mount.EnsureBind(t.Context(), r.machine, other(i))) })
	var done atomic.Bool
	var churn sync.WaitGroup
	churn.Go(func() {
		for !done.Load() {
			assert.NoError(t, mount.EnsureBind(t.Context(), r.machine, other("churn")))
			assert.NoError(t, mount.Clear(t.Context(), r.machine, other("churn").Target))
		}
	})
	spec := r.volume("v")
	for i := range 40 {
		if r.acquire("a", spec); i == 20 {
			r.reopen()
		}
		assert.Zero(t, r.reconcile())
		r.release("a")
	}
	done.Store(true)
	churn.Wait()
	require.NoError(t, r.machine.Unmount(t.Context(), mount.UnmountRequest{Target: crowd, Lazy: true}))
	r.clean()
}
