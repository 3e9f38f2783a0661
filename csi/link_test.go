package csi_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/volume"
)

func needUnix(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs the file names and socket events of UNIX")
	}
}

func TestEndpointIsTextNotAURL(t *testing.T) {
	needUnix(t)
	checkLeaks(t)
	path := socketIn(t, "a %41?b#c%.sock")
	(&oddDriver{name: "odd"}).serve(t, path)
	for _, endpoint := range []string{path, "unix:" + path, "unix://" + path} {
		p, err := csi.Dial(t.Context(), endpoint)
		require.NoError(t, err)
		assert.Equal(t, "odd", p.GetPluginName())
		require.NoError(t, p.Close())
	}
}

func TestBadEndpointFailsInitAndEveryCall(t *testing.T) {
	good, long := socketIn(t, "absent.sock"), "/"+strings.Repeat("x", 200)
	for _, endpoint := range []string{"", "csi.sock", "unix:csi.sock", "unix://run/csi.sock", "unix://", "tcp://host.invalid:1", "@abstract", "/a\x00b", long} {
		_, err := csi.Dial(t.Context(), endpoint)
		requireNoEffect(t, err, volume.ErrInvalid)
		assert.Equal(t, endpoint == long, strings.Contains(err.Error(), "too long"), "%v", err)
		for _, p := range []*csi.Plugin{csi.New("d", endpoint), csi.New("d", good, csi.WithController(endpoint))} {
			requireNoEffect(t, p.Init(volume.VolumeHost{}), volume.ErrInvalid)
			requireNoEffect(t, p.Ping(t.Context()), volume.ErrInvalid)
			_, err = p.CanAttach(t.Context(), csi.Spec("d", "vol", csi.Options{}))
			requireNoEffect(t, err, volume.ErrInvalid)
		}
	}
	requireNoEffect(t, csi.New("", good).Init(volume.VolumeHost{}), volume.ErrInvalid)
}

func TestMissingOrSilentSocketIsUnavailable(t *testing.T) {
	silent := socketIn(t, "silent.sock")
	listener, err := net.Listen("unix", silent)
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	before := goleak.IgnoreCurrent()

	for _, path := range []string{socketIn(t, "absent.sock"), silent} {
		brief := csi.WithHandshakeTimeout(20 * time.Millisecond)
		r := &rig{plugin: newPlugin(t, "d", path, brief), spec: csi.Spec("d", "vol", csi.Options{})}
		require.NoError(t, r.plugin.Init(volume.VolumeHost{}))
		_, err := csi.Dial(t.Context(), path, brief)
		errs := []error{err, r.plugin.Ping(t.Context())}
		for _, rpc := range lifecycle {
			errs = append(errs, r.step(t.Context(), rpc))
		}
		for _, err := range errs {
			requireNoEffect(t, err, volume.ErrUnavailable)
			assert.ErrorContains(t, err, path[len(path)-len("silent.sock"):])
			assert.NotErrorIs(t, err, context.DeadlineExceeded, "the caller set no deadline")
			assert.True(t, volume.Retryable(err))
			assert.Equal(t, codes.Unavailable, status.Code(err))
		}
		goleak.VerifyNone(t, before) // without Close
	}

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = csi.Dial(ctx, silent, csi.WithHandshakeTimeout(time.Hour))
	requireNoEffect(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, volume.ErrUnavailable)
	goleak.VerifyNone(t, before)
}

func TestDriverWithAnotherNameIsRefused(t *testing.T) {
	r := newRig(t, csitest.Config{Name: "first", Attach: true, Split: true})
	r.must(t, lifecycle...)
	require.NoError(t, r.RestartWith(func(c *csitest.Config) { c.Name = "second" }))
	for _, rpc := range lifecycle {
		err := r.step(t.Context(), rpc)
		requireNoEffect(t, err, volume.ErrInvalid)
		assert.ErrorContains(t, err, `is "second", not "first"`)
	}
	assert.Len(t, r.Calls(), 4)

	nameless := socketIn(t, "nameless.sock")
	(&oddDriver{}).serve(t, nameless)
	_, err := csi.Dial(t.Context(), nameless)
	requireNoEffect(t, err, volume.ErrInvalid)
}

func TestFirstCallersShareOneHandshakeUnderTheirOwnContexts(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true}, csi.WithHandshakeTimeout(time.Minute))
	gate := r.Hold("GetPluginInfo")
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			attaches, err := r.plugin.CanAttach(t.Context(), r.spec)
			assert.True(t, attaches, "%v", err)
			stages, err := r.plugin.CanDeviceMount(t.Context(), r.spec)
			assert.True(t, stages, "%v", err)
		})
	}
	<-gate.Arrived()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	requireNoEffect(t, r.step(ctx, attach), context.DeadlineExceeded)
	gate.Release()
	callers.Wait()
	for _, question := range []string{"GetPluginInfo", "GetPluginCapabilities", "NodeGetCapabilities", "ControllerGetCapabilities"} {
		assert.Equal(t, 1, r.Count(question), question)
	}
}

func TestAbandonedQuestionDoesNotHoldUpTheNext(t *testing.T) {
	for _, question := range []string{"GetPluginInfo", "NodeGetInfo"} {
		r := newRig(t, csitest.Config{Attach: true}, csi.WithHandshakeTimeout(time.Hour))
		gate := r.Hold(question)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-gate.Arrived(); cancel() }()
		requireNoEffect(t, r.step(ctx, attach), context.Canceled)
		r.must(t, attach)
	}
}

func TestStepCutOffBeforeItsCallIsDecidedByTheNewDriver(t *testing.T) {
	needUnix(t)
	old, next := newRig(t, csitest.Config{}), newRig(t, csitest.Config{Stage: true})
	// The endpoint is a symlink, so that the new driver is in place before the old one goes.
	link := socketIn(t, "csi.sock")
	require.NoError(t, os.Symlink(strings.TrimPrefix(old.Endpoint(), "unix://"), link))
	next.plugin = newPlugin(t, old.Name(), link)
	gate, result := old.Hold("NodeGetCapabilities"), make(chan error)
	go func() { result <- next.step(t.Context(), stage) }()
	<-gate.Arrived()
	require.NoError(t, os.Remove(link))
	require.NoError(t, os.Symlink(strings.TrimPrefix(next.Endpoint(), "unix://"), link))
	old.Stop()
	gate.Release()
	require.NoError(t, <-result)
	assert.Equal(t, []string{stage}, next.methods())
}

func TestEveryRestartIsSeenByTheVeryNextCall(t *testing.T) {
	needUnix(t)
	r := newRig(t, csitest.Config{})
	r.must(t, lifecycle...)
	level := func() [2]int {
		fds, _ := os.ReadDir("/proc/self/fd") // none where there is no /proc
		return [2]int{len(fds), runtime.NumGoroutine()}
	}
	before := level()
	for i := range 20 {
		full := i%2 == 0
		if i%4 < 2 {
			r.Stop()
			requireNoEffect(t, r.step(t.Context(), publish), volume.ErrUnavailable)
		}
		require.NoError(t, r.RestartWith(func(c *csitest.Config) { c.Attach, c.Stage = full, full }))
		calls := len(r.Calls())
		r.must(t, lifecycle...)
		if full {
			require.Equal(t, lifecycle, r.methods()[calls:])
		} else {
			require.Equal(t, []string{publish, unpublish}, r.methods()[calls:])
		}
	}
	assert.Equal(t, 21, r.Count("GetPluginInfo"))
	assert.Eventually(t, func() bool {
		now := level()
		return now[0] <= before[0] && now[1] <= before[1]+2 // Eventually has goroutines of its own
	}, 5*time.Second, time.Millisecond)
}

func TestNothingRunsWhileTheDriverIsDown(t *testing.T) {
	before := goleak.IgnoreCurrent()
	r := newRig(t, csitest.Config{Attach: true, Split: true})
	r.must(t, lifecycle...)
	r.Stop()
	goleak.VerifyNone(t, before)
}

func TestNewSocketWinsWhileTheOldDriverFinishesItsCalls(t *testing.T) {
	needUnix(t)
	old, next := newRig(t, csitest.Config{}), newRig(t, csitest.Config{Stage: true})
	gate, result := old.Hold(publish), make(chan error)
	go func() { result <- old.step(t.Context(), publish) }()
	<-gate.Arrived()

	path := strings.TrimPrefix(old.Endpoint(), "unix://")
	require.NoError(t, os.Remove(path))
	require.NoError(t, old.plugin.Ping(t.Context()), "a socket that was only removed still serves")
	require.NoError(t, os.Rename(strings.TrimPrefix(next.Endpoint(), "unix://"), path))
	next.plugin = old.plugin
	next.must(t, stage, publish)
	assert.Equal(t, []string{stage, publish}, next.methods())

	gate.Release()
	require.NoError(t, <-result)
}

func TestUseAfterCloseReconnects(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true, Split: true})
	before := goleak.IgnoreCurrent()
	for round := range 3 {
		r.must(t, lifecycle...)
		assert.Equal(t, round+1, r.Count("NodeGetCapabilities"))
		require.NoError(t, r.plugin.Close())
		require.NoError(t, r.plugin.Close())
		goleak.VerifyNone(t, before)
		require.NoError(t, r.plugin.Init(volume.VolumeHost{}))
	}
}

func TestCloseEndsAHandshake(t *testing.T) {
	r := newRig(t, csitest.Config{}, csi.WithHandshakeTimeout(time.Hour))
	gate, result := r.Hold("GetPluginInfo"), make(chan error)
	go func() { result <- r.step(t.Context(), publish) }()
	<-gate.Arrived()
	require.NoError(t, r.plugin.Close())
	requireNoEffect(t, <-result, volume.ErrUnavailable)
	assert.Equal(t, 1, r.Count("GetPluginInfo"))
}

func TestNoEffectHoldsAmidRestartsAndCloses(t *testing.T) {
	r := newRig(t, csitest.Config{NoMounts: true})
	var arrived, unsent sync.Map
	r.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		arrived.Store(call.Handle, true)
		return act()
	})
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range 4 {
		callers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				spec := csi.Spec(r.Name(), fmt.Sprint(i, "-", n), csi.Options{})
				err := r.plugin.TearDown(ctx, volume.TearDownRequest{Spec: spec, TargetPath: r.target})
				if !volume.MayHaveHappened(err) && status.Code(err) != codes.NotFound && err != nil {
					assert.True(t, volume.Retryable(err), "%v", err)
					unsent.Store(spec.Handle, err)
				}
			}
		})
	}
	for range 15 {
		for _, upset := range []func() error{r.Restart, r.plugin.Close} {
			calls := r.Count(unpublish)
			require.Eventually(t, func() bool { return r.Count(unpublish) > calls }, 10*time.Second, time.Millisecond)
			require.NoError(t, upset())
		}
	}
	stop()
	callers.Wait()
	require.NoError(t, r.Close())
	for handle, err := range unsent.Range {
		_, sent := arrived.Load(handle)
		assert.False(t, sent, "%v", err)
	}
}

func TestPingHeedsReadiness(t *testing.T) {
	for ready, want := range map[*wrapperspb.BoolValue]error{nil: nil, wrapperspb.Bool(true): nil, wrapperspb.Bool(false): volume.ErrUnavailable} {
		path := socketIn(t, "csi.sock")
		(&oddDriver{name: "odd", probe: &pb.ProbeResponse{Ready: ready}}).serve(t, path)
		assert.ErrorIs(t, newPlugin(t, "odd", path).Ping(t.Context()), want)
	}
	r := newRig(t, csitest.Config{})
	r.FailBefore("Probe", status.Error(codes.FailedPrecondition, "iscsid is not running"))
	err := r.plugin.Ping(t.Context())
	requireNoEffect(t, err, volume.ErrUnavailable)
	assert.ErrorContains(t, err, "iscsid is not running")
}
