package node_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

// raw sends a request such as "GET /v1/status" to a socket or a TCP address.
func raw(t *testing.T, address, route string, body io.Reader) (int, string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		if filepath.IsAbs(address) {
			return socket.Dial(ctx, address)
		}
		return (&net.Dialer{}).DialContext(ctx, "tcp", address)
	}}}
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, "http://volkit"+path, body)
	require.NoError(t, err)
	reply, err := client.Do(req)
	require.NoError(t, err)
	defer func() { _ = reply.Body.Close() }()
	data, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	return reply.StatusCode, string(data)
}

func TestTheSocketIsItsOwnersAloneUnderAnyRoot(t *testing.T) {
	for _, name := range []string{"root", strings.Repeat("long %?#", 25)} {
		r := fake(t)
		r.cfg.Root = filepath.Join(r.machine.Dir(), name)
		path, stop := r.serve(r.cfg, node.AgentConfig{})
		info, err := os.Lstat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.ModeSocket|0o600, info.Mode())
		assert.Empty(t, r.status().Volumes)
		stop()
		assert.NoFileExists(t, r.path("agent.sock"))
	}
}

func TestRoutes(t *testing.T) {
	r := fake(t)
	path, _ := r.serve(r.config(at(r.driver)), node.AgentConfig{})
	for _, c := range []struct {
		route, body string
		code        int
		want        string
	}{
		{"GET /v1/status", ``, 200, `{"volumes":[]}`},
		{"GET /v1/classes", ``, 200, `"provisioner":"csitest.volkit.dev"`},
		{"GET /v1/doctor", ``, 200, `"check":"socket"`},
		{"POST /v1/can", `{"feature": "snapshot"}`, 200, `"answer":"yes"`},
		{"POST /v1/create", `{"volume": "data", "size": 1048576, "timeout": "1m"}`, 200, `"state":"ready"`},
		{"POST /v1/acquire", "\ufeff" + `{"workload": "\ud83d\ude00\\ud800", "volume": "data"}`, 200, `"path":"`},
		{"POST /v1/status", `{}`, 200, `"workload":"😀\\ud800"`},
		{"POST /v1/expand", `{"volume": "data", "size": 2097152}`, 200, `{"size":2097152}`},
		{"POST /v1/snapshot/create", `{"volume": "data", "snapshot": "monday"}`, 200, `"kind":"snapshot"`},
		{"POST /v1/create", `{"volume": "copy", "fromSnapshot": "munday"}`, 404, `did you mean \"monday\"`},
		{"POST /v1/snapshot/create-group", `{"group": "all", "volumes": ["data"], "noWait": true}`, 200, `"kind":"group-snapshot"`},
		{"POST /v1/snapshot/create-group", `{"group": "none"}`, 400, `at least one volume`},
		{"POST /v1/snapshot/wait", `{"name": "all"}`, 200, `"name":"all/0"`},
		{"POST /v1/snapshot/delete", `{"name": "all"}`, 200, `{"existed":true}`},
		{"POST /v1/modify", `{"volume": "data", "attributesClass": "gold"}`, 404, `unknown-class`},
		{"POST /v1/modify", `{"volume": "data"}`, 400, `attributes class`},
		{"GET /v1/modify", ``, 404, `serves POST /v1/`},
		{"GET /v1/capacity", ``, 200, `"available":`},
		{"POST /v1/health", `{"workload": "😀\\ud800", "name": "data"}`, 200, `{`},
		{"POST /v1/health", `{"name": "data"}`, 400, `give a workload`},
		{"POST /v1/create", `{"volume": "sizeless"}`, 400, `"causes":["invalid","needs-size"]`},
		{"POST /v1/snapshot/delete", `{"name": "monday"}`, 200, `{"existed":true}`},
		{"POST /v1/delete", `{"name": "data"}`, 409, `"causes":["conflict"]`},
		{"POST /v1/release", `{"workload": "😀\\ud800"}`, 200, `{"existed":true}`},
		{"POST /v1/reconcile", ``, 200, `{}`},
		{"POST /v1/prune", `{"all": true}`, 200, `{}`},
		{"POST /v1/verify", `{"class": "none"}`, 404, `unknown-class`},

		{"GET /v1/delete", `{"name": "data"}`, 404, `serves POST /v1/`},
		{"POST /v2/status", ``, 404, `"retryable":false,"mayHaveHappened":false`},
		{"POST /v1/prune?all=true", ``, 400, `JSON body`},
		{"POST /v1/acquire", `{"workload": "web", "volume": "data", "read-only": true}`, 400, `read-only`},
		{"POST /v1/acquire", `{"workload": "web", "name": "v", "spec": {"driver": "volkit/emptydir", "ro": true}}`, 400, `\"ro\"`},
		{"POST /v1/status", `{"drivers": [{"socket": "/a"}]}`, 400, `socket`},
		{"POST /v1/acquire", `{"workload": "web` + "\xff" + `", "volume": "data"}`, 400, `UTF-8`},
		{"POST /v1/acquire", `{"workload": "web\udcff", "volume": "data"}`, 400, `UTF-8`},
		{"POST /v1/acquire", `{"workload": "web\uD800x", "volume": "data"}`, 400, `UTF-8`},
		{"POST /v1/status", `{} {}`, 400, `one JSON object`},
		{"POST /v1/status", `[]`, 400, `one JSON object`},
		{"POST /v1/status", `{"timeout": "-1s"}`, 400, `duration`},

		{"POST /v1/delete", `{"name": "data"}`, 200, `{"existed":true}`},
		{"POST /v1/delete", `{"name": "data"}`, 200, `{"existed":false}`},
	} {
		code, body := raw(t, path, c.route, strings.NewReader(c.body))
		assert.Equal(t, c.code, code, "%s %s", c.route, c.body)
		assert.Contains(t, body, c.want)
	}
	assert.Empty(t, r.driver.Volumes())
}

func TestOversizeBodiesAreRefused(t *testing.T) {
	r := fake(t)
	path, _ := r.serve(r.cfg, node.AgentConfig{})
	size := manifest.MaxSize*3/2 + 1
	for _, rest := range []string{
		fmt.Sprintf("Content-Length: %d\r\n\r\n", size), // before any of it is sent
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", size, strings.Repeat(" ", size)),
	} {
		conn, err := socket.Dial(t.Context(), path)
		require.NoError(t, err)
		_, _ = io.WriteString(conn, "POST /v1/status HTTP/1.1\r\nHost: volkit\r\n"+rest) // the agent may hang up first
		head := make([]byte, len("HTTP/1.1 413"))
		_, _ = io.ReadFull(conn, head)
		assert.Equal(t, "HTTP/1.1 413", string(head))
		require.NoError(t, conn.Close())
	}
}

func TestCurl(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		mounttest.Skip(t, "curl is not installed")
	}
	r := fake(t)
	path, _ := r.serve(r.cfg, node.AgentConfig{})
	out, err := exec.CommandContext(t.Context(), "curl", "-qsSf", "--noproxy", "*", "--unix-socket", path, "http://volkit/v1/acquire",
		"-d", `{"workload": "web", "name": "cache", "spec": {"driver": "volkit/emptydir"}}`).CombinedOutput()
	require.NoError(t, err, string(out))
	assert.JSONEq(t, fmt.Sprintf(`{"path": %q}`, r.status().Volumes[0].Holders[0].Path), string(out))
}

func TestErrorsAreTheSameThroughAnAgent(t *testing.T) {
	bothWays(t, fake, func(t *testing.T, r *rig) {
		check := func(err, cause error, retryable, mayHaveHappened bool) {
			t.Helper()
			assert.ErrorIs(t, err, cause)
			assert.Equal(t, []bool{retryable, mayHaveHappened}, []bool{volume.Retryable(err), volume.MayHaveHappened(err)}, err)
		}
		c := r.with()
		mnt := r.hold(c, "data")
		_, err := c.Acquire(t.Context(), node.AcquireRequest{Workload: "db", Volume: "date"})
		check(err, volume.ErrNotFound, false, false)
		assert.EqualError(t, err, fmt.Sprintf(`volume "date" %v: did you mean "data"?`, volume.ErrNotFound))
		_, err = c.Acquire(t.Context(), node.AcquireRequest{Workload: "db\xff", Volume: "data"})
		check(err, volume.ErrInvalid, false, false)
		_, err = c.Can(t.Context(), "", "snapshop")
		check(err, capability.ErrUnknownFeature, false, false)
		r.driver.FailAfter("NodePublishVolume", status.Error(codes.Unavailable, "lost"))
		_, err = c.Acquire(t.Context(), node.AcquireRequest{Workload: "db", Volume: "data"})
		check(err, volume.ErrUnavailable, true, true)

		r.driver.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
			if call.Method == "NodeUnpublishVolume" && call.Path == mnt.Path {
				return status.Error(codes.Internal, "jammed")
			}
			return act()
		})
		report, err := c.Prune(t.Context(), node.PruneRequest{All: true})
		assert.ErrorContains(t, err, "jammed")
		assert.Len(t, report.Remaining, 1, "the result comes with the error")
	})
}

func TestEventsStream(t *testing.T) {
	r := fake(t)
	_, err := r.bare().Events(t.Context())
	require.ErrorIs(t, err, node.ErrNoAgent)
	_, stop := r.serve(r.cfg, node.AgentConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	left, err := r.bare().Events(ctx)
	require.NoError(t, err)
	cancel()
	assert.Zero(t, receive(t, left))

	events, err := r.bare().Events(t.Context())
	require.NoError(t, err)
	mnt := r.hold(r.with(), "data")
	e := receive(t, events)
	assert.Equal(t, []string{"acquired", "web", "data", mnt.Path}, []string{string(e.Kind), e.Workload, e.Name, e.Path})
	r.release(r.bare())
	assert.Equal(t, manager.EventReleased, receive(t, events).Kind)
	stop()
	assert.Zero(t, receive(t, events))
}

func TestAClientsFilesAndSecretsStayItsOwn(t *testing.T) {
	const password = "correct-horse-battery"
	r := fake(t)
	core, logs := observer.New(zap.DebugLevel)
	r.cfg.Logger = zap.New(core)
	path, stop := r.serve(r.cfg, node.AgentConfig{})
	r.driver.RequireSecret("NodePublishVolume", map[string]string{"password": password})
	pv := fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
  csi: {driver: %s, volumeHandle: h, nodePublishSecretRef: {name: creds, namespace: default}}}}`, r.driver.Name())
	creds := "{apiVersion: v1, kind: Secret, metadata: {name: creds}, stringData: {password: " + password + "}}"
	require.NoError(t, r.driver.RestartWith(func(c *csitest.Config) { c.Attributes = map[string]string{} }))
	r.driver.AddVolume("h")

	r.driver.FailBefore("NodeUnpublishVolume", status.Error(codes.Internal, "jammed"))
	echo := r.driver.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if call.Method == "NodePublishVolume" {
			return status.Error(codes.Internal, "cannot log in with "+password)
		}
		return act()
	})
	req := node.AcquireRequest{Workload: "web", Volume: "pv"}
	_, echoed := r.with(pv, creds).Acquire(t.Context(), req)
	require.ErrorContains(t, echoed, "cannot log in")
	seen := fmt.Sprint(echoed, r.status())
	echo()
	_, err := r.with(pv, creds).Acquire(t.Context(), req)
	require.NoError(t, err)

	req.Workload = "other"
	_, err = r.bare().Acquire(t.Context(), req)
	assert.ErrorContains(t, err, `volume "pv"`)
	_, err = r.with(pv).Acquire(t.Context(), req)
	assert.ErrorContains(t, err, "give the file that defines it")
	_, err = r.with(strings.Replace(creds, "stringData", "data", 1)).Status(t.Context())
	require.ErrorIs(t, err, volume.ErrInvalid)

	_, metrics := raw(t, path, "GET /metrics", nil)
	stop()
	require.NotZero(t, logs.Len())
	for _, entry := range logs.All() {
		seen += fmt.Sprint(entry.Message, entry.ContextMap())
	}
	require.NoError(t, filepath.WalkDir(r.cfg.Root, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		seen += string(data)
		return err
	}))
	assert.False(t, strings.Contains(seen+metrics+err.Error(), password))
}

func TestDriversInTheSocketFolderAreRemembered(t *testing.T) {
	r := fake(t)
	dir := filepath.Join(r.machine.Dir(), "s")
	require.NoError(t, os.Mkdir(dir, 0o750))
	_, stop := r.serve(r.cfg, node.AgentConfig{SocketDir: dir})
	found := csitest.New(t, csitest.Config{Name: "found.dev", Dir: dir, Mounter: r.machine, Create: true})
	require.Eventually(t, func() bool { _, err := r.bare().Classes(t.Context(), "found.dev"); return err == nil }, 30*time.Second, 5*time.Millisecond)
	stop()
	_, err := r.bare().Create(t.Context(), node.CreateRequest{Volume: "data", Class: "found.dev", Size: mib})
	require.NoError(t, err)
	assert.Len(t, found.Volumes(), 1)
}

func TestServeStopsDuringAHungCallAndUnmountsNothing(t *testing.T) {
	r := fake(t)
	_, stop := r.serve(r.cfg, node.AgentConfig{})
	r.hold(r.with(), "data")
	before, gate, failed := r.mounts(), r.driver.Hold("NodePublishVolume"), make(chan error, 1)
	go func() {
		_, err := r.bare().Acquire(t.Context(), node.AcquireRequest{Workload: "db", Volume: "data"})
		failed <- err
	}()
	receive(t, gate.Arrived())
	stop() // with the gate still shut
	err := receive(t, failed)
	assert.True(t, volume.Retryable(err) && volume.MayHaveHappened(err), err)
	assert.Len(t, before, 2)
	assert.Equal(t, before, r.mounts())
}

func TestMetricsAreOffTheNetworkUnlessAskedFor(t *testing.T) {
	r := fake(t)
	const held = `volkit_volumes{driver="csitest.volkit.dev",state="ready"} 1`
	path, stop := r.serve(r.cfg, node.AgentConfig{})
	r.hold(r.with(), "data")
	_, body := raw(t, path, "GET /metrics", nil)
	assert.Contains(t, body, held)
	assert.Empty(t, tcpSockets(t))
	stop()

	l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	_, stop = r.serve(r.cfg, node.AgentConfig{Metrics: l})
	assert.NotEmpty(t, tcpSockets(t))
	_, body = raw(t, l.Addr().String(), "GET /metrics", nil)
	assert.Contains(t, body, held)
	code, _ := raw(t, l.Addr().String(), "GET /v1/status", nil)
	assert.Equal(t, http.StatusNotFound, code)
	stop()
	assert.ErrorIs(t, l.Close(), net.ErrClosed)
}

// tcpSockets returns this process's.
func tcpSockets(t *testing.T) (inodes []string) {
	v4, err := os.ReadFile("/proc/self/net/tcp")
	require.NoError(t, err)
	v6, _ := os.ReadFile("/proc/self/net/tcp6")
	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		link, _ := os.Readlink(fd)
		if inode, ok := strings.CutPrefix(strings.TrimSuffix(link, "]"), "socket:["); ok && strings.Contains(string(v4)+string(v6), " "+inode+" ") {
			inodes = append(inodes, inode)
		}
	}
	return inodes
}
