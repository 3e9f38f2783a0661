package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

var binary string

func TestMain(m *testing.M) {
	_ = mounttest.Isolate() // mounttest.Kernel reports the reason
	dir, err := os.MkdirTemp("", "volkit")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "volkit")
	build := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0") // as make build does, so that its cache serves
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	m.Run()
}

// patience bounds a wait that ends at once unless there is a bug.
const patience = time.Minute

// manifests are for the driver of rig.driver.
const manifests = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: csitest.volkit.dev
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fixed}
provisioner: csitest.volkit.dev
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: orphan}
provisioner: absent.volkit.dev
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {name: snaps}
driver: csitest.volkit.dev
deletionPolicy: Delete
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-1}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 16Mi}
  csi: {driver: csitest.volkit.dev, volumeHandle: disk-1}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: claim}
spec: {volumeName: pv-1, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}
`

// rig runs the binary in a folder of its own, which holds the root and the file m.yaml.
type rig struct {
	*testing.T
	machine   mounttest.Machine
	dir, root string
	env       []string
}

func newRig(t *testing.T, machine mounttest.Machine) *rig {
	r := &rig{T: t, machine: machine, dir: machine.Dir(), root: filepath.Join(machine.Dir(), "root")}
	r.write("m.yaml", manifests)
	return r
}

// plainRig is for a test that mounts nothing.
func plainRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, mounttest.New(t))
}

func kernelRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, mounttest.Kernel(t))
}

// bothWays runs a test without an agent and with one.
func bothWays(t *testing.T, test func(r *rig)) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) { test(kernelRig(t)) })
	t.Run("agent", func(t *testing.T) {
		r := kernelRig(t)
		r.serve("agent")
		test(r)
	})
}

func (r *rig) write(name, text string) {
	path := filepath.Join(r.dir, name)
	require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(r, os.WriteFile(path, []byte(text), 0o600))
}

// driver starts a driver that has the volume pv-1, and returns the flags that name both.
func (r *rig) driver(habits ...csitest.Habit) (*csitest.Driver, []string) {
	cfg := csitest.Full()
	cfg.Mounter, cfg.Dir, cfg.Attributes, cfg.Habits = r.machine, filepath.Join(r.dir, "csi"), map[string]string{}, habits
	require.NoError(r, os.Mkdir(cfg.Dir, 0o700))
	d := csitest.New(r.T, cfg)
	d.AddVolume("disk-1")
	return d, []string{"--csi", d.Endpoint(), "-f", "m.yaml"}
}

func (r *rig) mounted(path string) bool {
	table, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(r, err)
	return bytes.Contains(table, []byte(" "+path))
}

// output can be read while a process writes it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	*exec.Cmd
	r              *rig
	stdout, stderr output
}

// command always sets VOLKIT_ROOT, so that no test can reach the machine's own root.
func (r *rig) command(args ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, binary, args...), r: r}
	p.Env = append([]string{"VOLKIT_ROOT=" + r.root, "TERM=xterm", "PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH")}, r.env...)
	p.Dir, p.Stdout, p.Stderr = r.dir, &p.stdout, &p.stderr
	return p
}

func (p *process) start() *process {
	require.NoError(p.r, p.Start())
	p.r.Cleanup(func() { _, _ = p.Process.Kill(), p.Wait() })
	return p
}

type result struct {
	stdout, stderr string
	status         int
}

var progressLine = regexp.MustCompile(`(?m)^volkit: [a-z ]+: (working|cleaning up) \(\d+s\).*\n|^volkit: [a-z ]+: this disk has no reflinks.*\n`)

// wait leaves out the progress lines, which depend on the machine's load.
func (p *process) wait() result {
	_ = p.Wait()
	return result{p.stdout.String(), progressLine.ReplaceAllString(p.stderr.String(), ""), p.ProcessState.ExitCode()}
}

func (p *process) signal(s syscall.Signal) *process {
	require.NoError(p.r, p.Process.Signal(s))
	return p
}

func (r *rig) run(args ...string) result { return r.command(args...).start().wait() }

// ok returns the output of a command that must succeed.
func (r *rig) ok(args ...string) string {
	r.Helper()
	res := r.run(args...)
	require.Zero(r, res.status, "%q: %s%s", args, res.stdout, res.stderr)
	return strings.TrimSuffix(res.stdout, "\n")
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(r, time.Now().Before(deadline), "still waiting for %s", what)
	}
}

func (r *rig) reach(gate *csitest.Gate) {
	r.Helper()
	select {
	case <-gate.Arrived():
	case <-time.After(patience):
		r.Fatal("the call never reached the driver")
	}
}

// serve starts an agent or a driver, and waits for it as systemd does.
func (r *rig) serve(args ...string) *process {
	r.Helper()
	path := filepath.Join(r.dir, "notify")
	conn, err := net.ListenPacket("unixgram", path)
	require.NoError(r, err)
	defer func() { _, _ = conn.Close(), os.Remove(path) }()
	p := r.command(args...)
	p.Env = append(p.Env, "NOTIFY_SOCKET="+path)
	p.start()
	require.NoError(r, conn.SetDeadline(time.Now().Add(patience/2)))
	message := make([]byte, 64)
	n, _, err := conn.ReadFrom(message)
	require.NoError(r, err, p.stderr.String())
	require.Equal(r, "READY=1", string(message[:n]))
	return p
}

func decode[T any](t require.TestingT, text string) (v T) {
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}
