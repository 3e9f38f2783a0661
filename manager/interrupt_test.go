package manager_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// hooked runs a function, if one is set, before each of some calls that the scripted driver cannot spoil.
type hooked struct {
	*csi.Plugin
	hooks *sync.Map
}

func (r *rig) hook() *sync.Map {
	hooks := &sync.Map{}
	r.cfg.Plugins[0] = hooked{r.cfg.Plugins[0].(*csi.Plugin), hooks}
	r.cfg.ProbeTimeout = 200 * time.Millisecond
	r.reopen()
	return hooks
}

func (p hooked) before(method string) {
	if f, ok := p.hooks.Load(method); ok {
		f.(func())()
	}
}

func (p hooked) Ping(ctx context.Context) error {
	p.before("Ping")
	return p.Plugin.Ping(ctx)
}

func (p hooked) NodeInfo(ctx context.Context) (volume.NodeInfo, error) {
	p.before("NodeInfo")
	return p.Plugin.NodeInfo(ctx)
}

func (p hooked) Describe(spec *volume.Spec) (volume.Traits, error) {
	p.before("Describe")
	return p.Plugin.Describe(spec)
}

func (p hooked) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	p.before("Stats")
	return p.Plugin.Stats(ctx, req)
}

func (p hooked) ExpandVolume(ctx context.Context, req volume.ExpandVolumeRequest) (volume.ExpandVolumeResult, error) {
	p.before("ExpandVolume")
	return p.Plugin.ExpandVolume(context.WithoutCancel(ctx), req)
}

// soon is a context that only a call which waits for ever outlasts.
func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestAPanicInAnyCallIsAnError(t *testing.T) {
	r := provisioningRig(t, nil)
	hooks := r.hook()
	r.acquire("a", r.volume("v"))
	hooks.Store("Ping", func() { panic("in Ping") })
	r.reconcile()
	assert.Contains(t, r.only().Error, "in Ping")
	for _, method := range []string{"NodeInfo", "Describe"} {
		hooks.Store(method, func() { panic("in " + method) })
		_, err := r.Acquire(t.Context(), request("b", r.volume("w")))
		assert.ErrorContains(t, err, "in "+method)
	}
}

func TestAQuestionThatIgnoresItsContextHoldsNothingUp(t *testing.T) {
	r := provisioningRig(t, nil)
	hooks := r.hook()
	r.acquire("a", r.volume("v"))
	asked := make(chan struct{}, 8)
	hang := func() {
		asked <- struct{}{}
		<-t.Context().Done()
	}
	hooks.Store("Ping", hang)
	_, err := r.Reconcile(soon(t))
	require.NoError(t, err)
	<-asked

	hooks.Store("Stats", hang)
	failed := make(chan error)
	go func() {
		_, err := r.Stats(t.Context(), "a", "data")
		failed <- err
	}()
	<-asked
	require.NoError(t, r.Release(soon(t), "a", "data"))
	assert.Error(t, <-failed)

	hooks.Store("NodeInfo", hang)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-asked
		cancel()
	}()
	_, err = r.Acquire(ctx, request("b", r.volume("w")))
	assert.ErrorIs(t, err, context.Canceled)
}

// hangOn makes a method wait for its caller to give up, and returns a channel that says when it does wait.
func (r *rig) hangOn(method string) <-chan struct{} {
	arrived := make(chan struct{}, 8)
	r.driver.Intercept(func(ctx context.Context, call csitest.Call, act func() error) error {
		if call.Method != method {
			return act()
		}
		arrived <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	})
	return arrived
}

func TestForceInterruptsASnapshotOrAClone(t *testing.T) {
	for method, start := range map[string]func(*rig, *volume.Spec) error{
		"CreateSnapshot": func(r *rig, spec *volume.Spec) error {
			_, err := r.CreateSnapshot(r.t.Context(), manager.SnapshotRequest{Name: "copy", Volume: spec})
			return err
		},
		"CreateVolume": func(r *rig, spec *volume.Spec) error {
			_, err := r.Create(r.t.Context(), manager.CreateRequest{Name: "copy", FromVolume: spec})
			return err
		},
	} {
		r := provisioningRig(t, nil)
		spec := r.create("data")
		r.mountAs("a", spec)
		r.mountAs("b", spec)
		arrived := r.hangOn(method)
		failed := make(chan error)
		go func() { failed <- start(r, spec) }()
		<-arrived
		require.NoError(t, r.Release(soon(t), "a", "data", manager.Force()), method)
		assert.True(t, volume.MayHaveHappened(<-failed))
	}
}

func TestAForcedDeleteEndsWhateverHangs(t *testing.T) {
	r := provisioningRig(t, nil)
	arrived := r.hangOn("CreateVolume")
	go func() { _, _ = r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: mib}) }()
	<-arrived
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	var kept manager.Kept
	require.NoError(t, r.Delete(ctx, "data", manager.Force(), manager.OnKept(func(k manager.Kept) { kept = k })))
	assert.Contains(t, kept.Key, "pvc-")
	r.clean()
}

func TestAStuckCreateOrDeleteIsAnnounced(t *testing.T) {
	r := provisioningRig(t, nil)
	events := r.Events(t.Context())
	for method, try := range []func() error{
		func() error {
			r.driver.FailBefore("CreateVolume", status.Error(codes.Internal, "broken"))
			_, err := r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: mib})
			return err
		},
		func() error {
			r.driver.FailBefore("DeleteVolume", status.Error(codes.Internal, "broken"))
			return r.Delete(t.Context(), "data")
		},
	} {
		for range 4 {
			require.Error(t, try())
		}
		e := nextEvent(t, events, manager.EventStuck)
		assert.Equal(t, "data", e.Asset, method)
		assert.Contains(t, e.Error, "broken")
		assert.Empty(t, events, "it is announced once")
		r.reconcile()
	}
}

// copier takes snapshots that end only when finish is closed, and that advance all the while.
type copier struct {
	*csi.Plugin
	finish chan struct{}

	mu                     sync.Mutex
	running                bool
	starts, joins, cancels int
}

func (p *copier) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	p.mu.Lock()
	if p.running {
		p.joins++
	} else {
		p.starts++
	}
	p.running = true
	p.mu.Unlock()
	select {
	case <-p.finish:
		return p.Plugin.CreateSnapshot(context.WithoutCancel(ctx), req)
	case <-ctx.Done():
		return volume.Snapshot{}, fmt.Errorf("%w: %w", volume.ErrPending, ctx.Err())
	}
}

func (p *copier) CopyProgress(string) (volume.Progress, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return volume.Progress{Done: int64(p.joins), Total: mib}, p.running
}

func (p *copier) CancelCopy(context.Context, string) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was := p.running
	if was {
		p.cancels++
	}
	p.running = false
	return was, nil
}

func TestACopyOutlastsTheStepTimeoutUntilItEndsOrIsCancelled(t *testing.T) {
	for name, end := range map[string]func(*rig, *copier) error{
		"finished": func(r *rig, p *copier) error {
			close(p.finish)
			_, err := r.WaitSnapshot(soon(t), "s")
			return err
		},
		"deleted": func(r *rig, _ *copier) error { return r.DeleteSnapshot(soon(t), "s") },
		"forced":  func(r *rig, _ *copier) error { return r.Release(soon(t), "a", "data", manager.Force()) },
	} {
		r := provisioningRig(t, nil)
		spec := r.create("data")
		r.mountAs("a", spec)
		p := &copier{Plugin: r.cfg.Plugins[0].(*csi.Plugin), finish: make(chan struct{})}
		r.cfg.Plugins[0], r.cfg.StepTimeout = p, 100*time.Millisecond
		r.reopen()
		done := make(chan error)
		go func() {
			_, err := r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "s", Volume: spec})
			done <- err
		}()
		r.eventually("the call is repeated", func() bool {
			s, _ := r.Asset(manager.KindSnapshot, "s")
			return s.Progress.Done >= 2
		})
		require.NoError(t, end(r, p), name)
		assert.Equal(t, name == "finished", <-done == nil, name)
		_, err := r.Asset(manager.KindSnapshot, "s")
		assert.Equal(t, name != "finished", errors.Is(err, volume.ErrNotFound), name)
		assert.Equal(t, name != "finished", p.cancels == 1, name)
		assert.Equal(t, 1, p.starts, name)
	}
}

func TestAForcedDeleteLeavesAStalledExpansionItsRecord(t *testing.T) {
	r := provisioningRig(t, nil)
	spec := r.create("data")
	r.cfg.StepTimeout = 100 * time.Millisecond
	hooks := r.hook()
	resume := make(chan struct{})
	hooks.Store("ExpandVolume", func() { <-resume })
	_, err := r.Expand(t.Context(), spec, 2*mib)
	require.ErrorIs(t, err, volume.ErrPending)
	require.NoError(t, r.Delete(soon(t), "data", manager.Force()))
	close(resume)
	r.eventually("the expansion ends", func() bool { return len(r.Status().Volumes) == 0 })
	require.NoError(t, r.Close())
}

type interruptible struct{ *csi.Plugin }

func (interruptible) CanInterrupt(*volume.Spec) bool { return true }

func (p interruptible) MountDevice(ctx context.Context, _ volume.MountDeviceRequest) error {
	ctx.Value(tenantKey{}).(context.CancelFunc)() // the caller gives up
	<-ctx.Done()
	return ctx.Err()
}

func TestAReleaseCancelsAMountThatCanBeInterrupted(t *testing.T) {
	r := provisioningRig(t, nil)
	r.cfg.Plugins[0] = interruptible{r.cfg.Plugins[0].(*csi.Plugin)}
	r.reopen()
	ctx, giveUp := context.WithCancel(t.Context())
	_, err := r.Acquire(context.WithValue(ctx, tenantKey{}, giveUp), request("a", r.volume("v")))
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, r.Release(soon(t), "a", "data"))
	r.clean()
}
