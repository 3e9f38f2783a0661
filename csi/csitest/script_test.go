package csitest_test

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

var errLost = status.Error(codes.Unavailable, "lost")

func TestFailuresQueue(t *testing.T) {
	c := newCaller(t, mounttest.New(t), csitest.Config{Stage: true})
	c.d.FailBefore("NodeStageVolume", status.Error(codes.Internal, "first"))
	c.d.FailAfter("NodeStageVolume", errLost)
	c.d.FailAfter("NodeStageVolume", status.Error(codes.DataLoss, "third"))
	c.gets(codes.Internal, c.stage())
	require.Zero(t, c.mounts())
	c.gets(codes.Unavailable, c.stage())
	require.Equal(t, 1, c.mounts())
	c.ok(c.unstage())
	c.gets(codes.DataLoss, c.stage())
	c.ok(c.stage())

	calls := c.d.Calls()
	require.Len(t, calls, 5)
	assert.Equal(t, csitest.Call{Method: "NodeStageVolume", Handle: "data", Path: c.staging, Request: calls[1].Request, Err: errLost}, calls[1])
	assert.NoError(t, calls[4].Err)
	assert.Equal(t, 4, c.d.Count("NodeStageVolume"))
}

func TestHeldCallOutlivesItsCaller(t *testing.T) {
	for _, how := range []string{"cancel", "crash", "outage"} {
		t.Run(how, func(t *testing.T) {
			c := newCaller(t, mounttest.New(t), csitest.Config{Stage: true})
			gate := c.d.Hold("NodeStageVolume")
			ctx, cancel := context.WithCancel(c.ctx)
			defer cancel()
			first, conn := c, dial(t, c.d.Endpoint())
			first.ctx, first.node = ctx, csi.NewNodeClient(conn)
			answer := inBackground(first.stage)
			<-gate.Arrived()
			switch how {
			case "cancel":
				cancel()
			case "crash":
				c.ok(conn.Close())
			case "outage":
				c.ok(c.d.Restart())
			}
			require.Error(t, <-answer)
			c.gets(codes.Aborted, c.unstage())
			require.Zero(t, c.mounts())
			gate.Release()
			<-gate.Done()
			require.Equal(t, 1, c.mounts())
			c.ok(c.unstage())
		})
	}
}

func TestCloseEndsCallsAndLeaksNothing(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	held := newCaller(t, mounttest.New(t), csitest.Config{})
	gate := held.d.Hold("NodePublishVolume")
	arrived := make(chan csitest.Call, 1)
	slow := newCaller(t, mounttest.New(t), csitest.Config{Latency: time.Hour, OnCall: func(call csitest.Call) { arrived <- call }})
	answers := []<-chan error{inBackground(held.publish), inBackground(slow.publish)}
	<-gate.Arrived()
	require.Equal(t, slow.target, (<-arrived).Path)
	for i, c := range []caller{held, slow} {
		c.ok(c.d.Close())
		c.gets(codes.Unavailable, <-answers[i])
		require.Zero(t, c.mounts())
	}
	<-gate.Done()
}

func TestInterceptorsNestAndCanLie(t *testing.T) {
	c := newCaller(t, mounttest.New(t), csitest.Config{Stage: true})
	seen := make(chan string, 8)
	c.d.Intercept(func(_ context.Context, call csitest.Call, act func() error) error { seen <- call.Method; return act() })
	remove := c.d.Intercept(func(context.Context, csitest.Call, func() error) error { return nil })
	reply, err := c.node.NodeGetCapabilities(c.ctx, &csi.NodeGetCapabilitiesRequest{})
	c.ok(err, c.stage(), c.publish())
	require.Empty(t, reply.GetCapabilities())
	require.Zero(t, c.mounts())
	require.Len(t, seen, 3)
	require.Equal(t, "NodeGetCapabilities", <-seen)
	remove()
	c.ok(c.stage(), c.publish())
	require.Equal(t, 2, c.mounts())
}

func TestRequiredSecrets(t *testing.T) {
	c := newCaller(t, mounttest.New(t), full)
	alice, bob := map[string]string{"user": "alice"}, map[string]string{"user": "bob"}
	remove := c.d.RequireSecret("NodePublishVolume", alice, bob)
	c.up(2)
	c.gets(codes.Unauthenticated, c.publish())
	require.NoDirExists(t, c.target)
	c.secrets = bob
	c.ok(c.publish())
	assert.Equal(t, bob, c.d.Calls()[3].Request.(*csi.NodePublishVolumeRequest).GetSecrets())
	remove()
	c.secrets = nil
	c.ok(c.publish())
}

func TestWrongMethodNamesPanic(t *testing.T) {
	d := csitest.New(t, csitest.Config{})
	assert.Panics(t, func() { d.Count("NodeStage") })
	assert.Panics(t, func() { d.Hold("NodeStage") })
	assert.Panics(t, func() { d.FailBefore("", errLost) })
	assert.Panics(t, func() { d.FailAfter("probe", errLost) })
	assert.Panics(t, func() { d.RequireSecret("NodeUnstageVolume") })
}
