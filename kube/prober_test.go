package kube_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/kube"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

// registrar stands in for node-driver-registrar.
type registrar struct {
	registration.UnimplementedRegistrationServer
	info *registration.PluginInfo
	told atomic.Pointer[registration.RegistrationStatus]
	deaf atomic.Int64 // how many outcomes it fails to take
}

func registrarOf(d *csitest.Driver) *registrar {
	return &registrar{info: &registration.PluginInfo{Type: registration.CSIPlugin, Name: d.Name(), Endpoint: d.Endpoint(), SupportedVersions: []string{"0.3.0", "1.0.0"}}}
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return r.info, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if r.deaf.Add(-1) >= 0 {
		return nil, errors.New("not now")
	}
	r.told.Store(s)
	return &registration.RegistrationStatusResponse{}, nil
}

func (r *registrar) serve(dir string) (stop func()) {
	l, err := net.Listen("unix", filepath.Join(dir, "50%?#-reg.sock"))
	if err != nil {
		log.Panic(err)
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(l) }()
	return server.Stop
}

func (r *registrar) outcome(t *testing.T) *registration.RegistrationStatus {
	require.Eventually(t, func() bool { return r.told.Load() != nil }, 20*time.Second, time.Millisecond)
	return r.told.Load()
}

func watchRegistrations(t *testing.T, plugins *registry.VolumePluginMgr, opts ...csi.Option) (dir string) {
	dir, err := os.MkdirTemp("", "reg") // short enough for a socket
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- plugins.Watch(t.Context(), kube.NewProber(kube.ProberConfig{Dir: dir, Options: opts})) }()
	t.Cleanup(func() { assert.NoError(t, errors.Join(<-done, os.RemoveAll(dir))) })
	return dir
}

func TestProberThroughTheManager(t *testing.T) {
	machine, plugins := mounttest.New(t), registry.New()
	require.NoError(t, plugins.InitPlugins(nil, volume.VolumeHost{Mounter: machine}))
	m, err := manager.Open(manager.Config{Root: filepath.Join(machine.Dir(), "root"), Registry: plugins, Mounter: machine})
	require.NoError(t, err)
	defer func() { assert.NoError(t, m.Close()) }()
	dir := watchRegistrations(t, plugins, csi.WithSettings(volume.DriverSettings{SkipAttach: true}))
	d := csitest.New(t, csitest.Config{Mounter: machine, Stage: true, Split: true})

	r := registrarOf(d)
	r.deaf.Store(1)
	stop := r.serve(dir)
	defer stop()
	require.True(t, r.outcome(t).GetPluginRegistered())
	req := manager.Request{Workload: "web", Name: "a", Spec: d.AddVolume("data")}
	_, err = m.Acquire(t.Context(), req)
	require.NoError(t, err)

	require.NoError(t, d.Restart())
	req.Name = "b"
	_, err = m.Acquire(t.Context(), req)
	require.NoError(t, err)
	assert.Equal(t, 2, d.Count("NodePublishVolume"))

	stop()
	require.Eventually(t, func() bool { return len(plugins.Plugins()) == 0 }, 20*time.Second, time.Millisecond)
	r = registrarOf(d)
	defer r.serve(dir)()
	require.True(t, r.outcome(t).GetPluginRegistered())
	require.NoError(t, m.ReleaseWorkload(t.Context(), "web"))
	assert.Equal(t, 1, d.Count("NodeUnstageVolume"))
}

func TestProberRefuses(t *testing.T) {
	d := csitest.New(t, csitest.Config{Split: true})
	for want, spoil := range map[string]func(*registration.PluginInfo){
		"only a CSIPlugin":             func(i *registration.PluginInfo) { i.Type = registration.DRAPlugin },
		"needs a 1.x":                  func(i *registration.PluginInfo) { i.SupportedVersions = []string{"0.3.0", "10.0.0", "2.1"} },
		`not "other"`:                  func(i *registration.PluginInfo) { i.Name = "other" },
		"name is empty":                func(i *registration.PluginInfo) { i.Name = "" },
		"not a UNIX socket":            func(i *registration.PluginInfo) { i.Endpoint = "csi.sock" },
		"no such file":                 func(i *registration.PluginInfo) { i.Endpoint += "x" },
		"not serve NodeGet":            func(i *registration.PluginInfo) { i.Endpoint = d.ControllerEndpoint() },
		"does not serve GetPluginInfo": func(i *registration.PluginInfo) { i.Endpoint = "" },
	} {
		t.Run(want, func(t *testing.T) {
			plugins, r := registry.New(), registrarOf(d)
			spoil(r.info)
			defer r.serve(watchRegistrations(t, plugins))()
			assert.False(t, r.outcome(t).GetPluginRegistered())
			assert.Contains(t, r.outcome(t).GetError(), want)
			assert.Empty(t, plugins.Plugins())
		})
	}
}

func ExampleNewProber() {
	dir, err := os.MkdirTemp("", "plugins_registry")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// Give this registry to the manager as Config.Registry.
	plugins := registry.New()
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- plugins.Watch(ctx, kube.NewProber(kube.ProberConfig{Dir: dir})) }()

	// A driver comes up later, and its registrar puts a socket in dir.
	driver, err := csitest.Start(csitest.Config{Name: "ebs.example.com"})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = driver.Close() }()
	defer registrarOf(driver).serve(dir)()
	for len(plugins.Plugins()) == 0 {
		time.Sleep(time.Millisecond)
	}
	fmt.Println(plugins.Plugins()[0].GetPluginName())

	stop()
	if err := <-done; err != nil {
		log.Panic(err)
	}
	// Output: ebs.example.com
}
