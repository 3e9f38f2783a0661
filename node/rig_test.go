package node_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume/manifest"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	if role := os.Getenv(roleEnv); role != "" {
		fmt.Println(play(role, os.Args[1:]))
		os.Exit(1)
	}
	mounttest.Main(m)
}

// rig is a root and a strict driver on one machine.
type rig struct {
	t       *testing.T
	machine mounttest.Machine
	driver  *csitest.Driver
	cfg     node.Config // with no driver and no file
}

func newRig(t *testing.T, machine mounttest.Machine, driver csitest.Config) *rig {
	r := &rig{t: t, machine: machine}
	r.cfg.Config = manager.Config{Root: filepath.Join(machine.Dir(), "root"), Mounter: machine}
	r.driver = r.start(driver)
	return r
}

func fake(t *testing.T) *rig { return newRig(t, mounttest.New(t), csitest.Full()) }

func (r *rig) start(cfg csitest.Config) *csitest.Driver {
	dir, err := os.MkdirTemp(r.machine.Dir(), "d")
	require.NoError(r.t, err)
	cfg.Mounter, cfg.Dir = r.machine, dir
	return csitest.New(r.t, cfg)
}

func (r *rig) config(drivers []node.Driver, files ...string) node.Config {
	cfg := r.cfg
	cfg.Drivers = drivers
	for _, text := range files {
		cfg.Files = append(cfg.Files, manifest.File{Name: "test.yaml", Data: []byte(text)})
	}
	return cfg
}

func at(d *csitest.Driver) []node.Driver { return []node.Driver{{Endpoint: d.Endpoint()}} }

// bare is a client that brings nothing, with one that brings the driver and files, and via one that brings drivers.
func (r *rig) bare() *node.Client { return node.NewClient(r.cfg) }
func (r *rig) with(files ...string) *node.Client {
	return node.NewClient(r.config(at(r.driver), files...))
}
func (r *rig) via(drivers ...node.Driver) *node.Client { return node.NewClient(r.config(drivers)) }

// serve runs an agent until stop is called, or the test ends.
func (r *rig) serve(cfg node.Config, agent node.AgentConfig) (socket string, stop func()) {
	if runtime.GOOS != "linux" {
		r.t.Skip("sockets under a long root need Linux")
	}
	n, err := node.Open(r.t.Context(), cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan string, 1), make(chan error, 1)
	agent.Ready = func(socket string) { ready <- socket }
	go func() { done <- n.Serve(ctx, agent); close(ready) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, receive(r.t, done))
		assert.NoError(r.t, n.Close())
	})
	r.t.Cleanup(stop)
	return <-ready, stop
}

// bothWays runs f without an agent, and with one.
func bothWays(t *testing.T, newRig func(*testing.T) *rig, f func(*testing.T, *rig)) {
	t.Run("alone", func(t *testing.T) { f(t, newRig(t)) })
	t.Run("agent", func(t *testing.T) {
		r := newRig(t)
		r.serve(r.cfg, node.AgentConfig{})
		f(t, r)
	})
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(30 * time.Second):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

// hold creates a volume, and acquires it for the workload "web".
func (r *rig) hold(c *node.Client, name string) manager.Mount {
	r.t.Helper()
	_, err := c.Create(r.t.Context(), node.CreateRequest{Volume: name, Size: 16 * mib})
	require.NoError(r.t, err)
	mnt, err := c.Acquire(r.t.Context(), node.AcquireRequest{Workload: "web", Volume: name})
	require.NoError(r.t, err)
	return mnt
}

func (r *rig) status() node.Status {
	r.t.Helper()
	s, err := r.bare().Status(r.t.Context())
	require.NoError(r.t, err)
	return s
}

func (r *rig) mounts() (paths []string) {
	entries, err := r.machine.List(r.t.Context(), r.cfg.Root)
	require.NoError(r.t, err)
	for _, e := range entries {
		paths = append(paths, e.Path)
	}
	return paths
}

func (r *rig) path(name string) string { return filepath.Join(r.cfg.Root, name) }

func (r *rig) remembered() string {
	data, err := os.ReadFile(r.path(memory))
	require.NoError(r.t, err)
	return string(data)
}

func (r *rig) write(name, text string) {
	require.NoError(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o750))
	require.NoError(r.t, os.WriteFile(r.path(name), []byte(text), 0o600))
}

// tree describes each file and mount under the root.
func (r *rig) tree() []string {
	all := r.mounts()
	_ = filepath.WalkDir(r.cfg.Root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			data, _ := os.ReadFile(path) // only a regular file has content
			all = append(all, fmt.Sprintf("%s %v %x", path, entry.Type(), sha256.Sum256(data)))
		}
		return err
	})
	return all
}

// class is the manifest of a default storage class. more is further lines of it.
func class(name, driver, more string) string {
	return fmt.Sprintf(`
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: %s, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: %s
allowVolumeExpansion: true
%s`, name, driver, more)
}
