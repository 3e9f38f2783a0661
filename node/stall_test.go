package node_test

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/node"
)

const stallTimeout = 250 * time.Millisecond

func connect(t *testing.T, path string) net.Conn {
	t.Helper()
	conn, err := socket.Dial(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(8*time.Second)))
	return conn
}

func TestTheAgentClosesAStalledRequest(t *testing.T) {
	r := fake(t)
	path, _ := r.serve(r.cfg, node.AgentConfig{StallTimeout: stallTimeout})
	const halfABody = " HTTP/1.1\r\nHost: volkit\r\nContent-Length: 9\r\n\r\n{"
	conns := map[string]net.Conn{}
	for _, sent := range []string{
		"",
		"POST /v1/status HTTP/1.1\r\nHost: vol",
		"POST /v1/status HTTP/1.1\r\nHost: volkit\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n",
		"POST /v1/status" + halfABody,
		"POST /v1/status?query" + halfABody,
		"POST /v1/events" + halfABody,
		"POST /v1/unknown" + halfABody,
		"GET /metrics" + halfABody,
	} {
		conns[sent] = connect(t, path)
		_, err := io.WriteString(conns[sent], sent)
		require.NoError(t, err)
	}
	for sent, conn := range conns {
		_, err := io.ReadAll(conn)
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "still open after %q", sent)
	}
}

func TestTheAgentClosesAClientThatNeverReads(t *testing.T) {
	r := fake(t)
	path, _ := r.serve(r.cfg, node.AgentConfig{StallTimeout: stallTimeout})
	conn := connect(t, path)
	requests := strings.Repeat("GET /v1/classes HTTP/1.1\r\nHost: volkit\r\n\r\n", 100)
	var err error
	for err == nil {
		_, err = io.WriteString(conn, requests)
	}
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestLongCommandsAndEventStreamsOutlastTheStallTimeout(t *testing.T) {
	r := fake(t)
	path, _ := r.serve(r.cfg, node.AgentConfig{StallTimeout: stallTimeout})
	events, err := r.bare().Events(t.Context())
	require.NoError(t, err)
	_, err = r.with().Create(t.Context(), node.CreateRequest{Volume: "data", Size: mib})
	require.NoError(t, err)

	gate := r.driver.Hold("NodePublishVolume")
	done := make(chan error, 1)
	go func() {
		_, err := r.with().Acquire(t.Context(), node.AcquireRequest{Workload: "web", Volume: "data"})
		done <- err
	}()
	receive(t, gate.Arrived())
	// Once a younger connection has been closed for stalling, the timeout has passed for the other two.
	_, err = io.ReadAll(connect(t, path))
	require.NoError(t, err)
	gate.Release()

	require.NoError(t, receive(t, done))
	for {
		event := receive(t, events)
		require.NotZero(t, event, "the stream was closed")
		if event.Workload == "web" {
			return
		}
	}
}

func TestASlowReaderOfEventsKeepsItsStream(t *testing.T) {
	r := fake(t)
	path, _ := r.serve(r.cfg, node.AgentConfig{StallTimeout: stallTimeout})
	events, err := r.bare().Events(t.Context())
	require.NoError(t, err)
	// These names take six times their length in JSON, so a few events fill the socket's buffer.
	long := strings.Repeat("<", 1000)
	r.hold(r.with(), "data")
	for range 20 {
		_, err = r.bare().Acquire(t.Context(), node.AcquireRequest{Workload: long, Name: long, Volume: "data"})
		require.NoError(t, err)
		_, err = r.bare().Release(t.Context(), node.ReleaseRequest{Workload: long})
		require.NoError(t, err)
	}
	_, err = io.ReadAll(connect(t, path)) // the timeout passes
	require.NoError(t, err)
	for range 41 {
		require.NotZero(t, receive(t, events), "the stream was closed")
	}
}
