package node_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// rebooted is a rig with one holder, whose two mounts a reboot has taken.
func rebooted(t *testing.T) (r *rig, mounts []string) {
	r = fake(t)
	r.hold(r.with(), "data")
	mounts = r.mounts()
	require.Len(t, mounts, 2)
	require.NoError(t, r.machine.Reboot())
	require.Empty(t, r.mounts())
	return r, mounts
}

// boot starts an agent. The channel gets the mounts that there are at the instant when it is ready.
func (r *rig) boot(agent node.AgentConfig) <-chan []string {
	if runtime.GOOS != "linux" {
		r.t.Skip("sockets under a long root need Linux")
	}
	n, err := node.Open(r.t.Context(), r.cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ready := make(chan []string, 1)
	agent.Ready = func(string) { ready <- r.mounts() }
	done := make(chan error, 1)
	go func() { done <- n.Serve(ctx, agent) }()
	r.t.Cleanup(func() {
		cancel()
		assert.NoError(r.t, receive(r.t, done))
		assert.NoError(r.t, n.Close())
	})
	return ready
}

func TestAgentIsReadyAfterItsRepairAndServesMeanwhile(t *testing.T) {
	r, mounts := rebooted(t)
	gate := r.driver.Hold("NodePublishVolume")
	ready := r.boot(node.AgentConfig{RepairTimeout: time.Hour})
	receive(t, gate.Arrived())
	_, err := r.bare().Create(t.Context(), node.CreateRequest{Volume: "more", Class: r.driver.Name(), Size: mib})
	require.NoError(t, err)
	require.Empty(t, ready)
	gate.Release()
	assert.Equal(t, mounts, receive(t, ready))
}

func TestFirstRepairUsesTheDriversInTheFolder(t *testing.T) {
	r, mounts := rebooted(t)
	require.NoError(t, os.Remove(r.path(memory)))
	dir := filepath.Dir(strings.TrimPrefix(r.driver.Endpoint(), "unix://"))
	assert.Equal(t, mounts, receive(t, r.boot(node.AgentConfig{SocketDir: dir, RepairTimeout: time.Hour})))
}

func TestAgentStartsWhateverIsWrong(t *testing.T) {
	t.Run("a call hangs", func(t *testing.T) {
		r, _ := rebooted(t)
		gate := r.driver.Hold("NodeStageVolume")
		assert.Empty(t, receive(t, r.boot(node.AgentConfig{RepairTimeout: 50 * time.Millisecond, Interval: time.Hour})))
		receive(t, gate.Arrived())
		gate.Release()
		require.Eventually(t, func() bool { return len(r.mounts()) == 2 }, 30*time.Second, time.Millisecond, "the repair goes on")
	})
	t.Run("the driver is missing", func(t *testing.T) {
		r, _ := rebooted(t)
		r.driver.Stop()
		assert.Empty(t, receive(t, r.boot(node.AgentConfig{RepairTimeout: time.Hour})))
		assert.Equal(t, manager.StateBroken, r.status().Volumes[0].State)
	})
	t.Run("a socket is silent", func(t *testing.T) {
		r, _ := rebooted(t)
		dir := filepath.Dir(strings.TrimPrefix(r.driver.Endpoint(), "unix://"))
		silent, err := net.Listen("unix", filepath.Join(dir, "s"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = silent.Close() })
		receive(t, r.boot(node.AgentConfig{SocketDir: dir, RepairTimeout: 100 * time.Millisecond, Interval: time.Hour}))
		require.Eventually(t, func() bool { return len(r.mounts()) == 2 }, 30*time.Second, time.Millisecond)
	})
}
