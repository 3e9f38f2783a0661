package csiserve_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/internal/nfstest"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/local"
	"github.com/volkit/volkit/volume/nfs"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// serve returns once the driver is up, or has failed to start. stop may be repeated.
func serve(cfg csiserve.Config) (stop func() error, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error, 1)
	cfg.Ready = func(string) { close(ready) }
	go func() { done <- csiserve.Serve(ctx, cfg) }()
	select {
	case <-ready:
		return sync.OnceValue(func() error { cancel(); return <-done }), nil
	case err := <-done:
		cancel()
		return nil, err
	}
}

// served is the adapter in front of a driver that starts and stops with it, so a restart is of both.
type served struct {
	*csi.Plugin
	cfg  csiserve.Config
	stop func() error
}

func (s *served) Init(host volume.VolumeHost) (err error) {
	if s.cfg.Host = host; s.stop == nil {
		s.stop, err = serve(s.cfg)
	}
	return errors.Join(err, s.Plugin.Init(host))
}

func (s *served) Close() error {
	err := s.Plugin.Close()
	if s.stop != nil {
		err, s.stop = errors.Join(err, s.stop()), nil
	}
	return err
}

type (
	machine   = mounttest.Machine
	specMaker = func(*testing.T, machine, volume.VolumePlugin) *volume.Spec
)

const driverName = "served.test"

func conform[P volume.VolumePlugin](t *testing.T, plugin func() P, cfg csiserve.Config, spec specMaker, opts ...csi.Option) {
	if plugin().GetPluginName() != nfs.Name { // its stand-in helper is on PATH
		t.Parallel()
	}
	volumetest.Run(t, volumetest.Config{
		Machine: mounttest.Kernel,
		New: func(_ *testing.T, m machine) volume.VolumePlugin {
			cfg := cfg
			cfg.Plugin, cfg.Name, cfg.Endpoint, cfg.Allow = plugin(), driverName, filepath.Join(m.Dir(), "csi.sock"), append([]string{m.Dir()}, cfg.Allow...)
			settings := csi.WithSettings(volume.DriverSettings{Ephemeral: true, WorkloadInfo: true})
			return &served{Plugin: csi.New(driverName, cfg.Endpoint, append(opts, settings)...), cfg: cfg}
		},
		Spec: func(t *testing.T, m machine, p volume.VolumePlugin) *volume.Spec {
			s := spec(t, m, p)
			s.Driver = driverName
			return s
		},
	})
}

func TestConformance(t *testing.T) {
	scratch := func(opts emptydir.Options) specMaker {
		return func(*testing.T, machine, volume.VolumePlugin) *volume.Spec {
			spec := emptydir.Spec(opts)
			spec.Handle, spec.Ephemeral = rand.Text(), true
			return spec
		}
	}
	t.Run("emptydir", func(t *testing.T) {
		conform(t, emptydir.New, csiserve.Config{}, scratch(emptydir.Options{}), csi.WithUnmountedTargets())
	})
	t.Run("emptydir in memory", func(t *testing.T) {
		conform(t, emptydir.New, csiserve.Config{}, scratch(emptydir.Options{Memory: true, Size: 1 << 20}))
	})
	t.Run("hostpath", func(t *testing.T) {
		conform(t, hostpath.New, csiserve.Config{}, func(_ *testing.T, m machine, _ volume.VolumePlugin) *volume.Spec {
			return hostpath.Spec(filepath.Join(m.Dir(), rand.Text()), hostpath.Options{Type: hostpath.DirectoryOrCreate})
		})
	})
	t.Run("local", func(t *testing.T) {
		conform(t, local.New, csiserve.Config{}, func(t *testing.T, m machine, _ volume.VolumePlugin) *volume.Spec {
			dir, err := os.MkdirTemp(m.Dir(), "")
			require.NoError(t, err)
			return local.Spec(dir, local.Options{})
		})
	})
	t.Run("local as a block", func(t *testing.T) {
		conform(t, local.New, csiserve.Config{Allow: []string{"/dev"}}, func(t *testing.T, m machine, _ volume.VolumePlugin) *volume.Spec {
			device, err := m.NewDevice(1<<20, false)
			if err != nil {
				mounttest.Skip(t, err.Error())
			}
			return local.Spec(device, local.Options{Block: true})
		})
	})
	t.Run("nfs", func(t *testing.T) {
		nfstest.Install(t)
		conform(t, nfs.New, csiserve.Config{}, func(*testing.T, machine, volume.VolumePlugin) *volume.Spec {
			return nfs.Spec("files.invalid", "/"+rand.Text(), nfs.Options{MountOptions: []string{"nfsvers=4.1"}})
		})
	})
	created := func(block bool) specMaker {
		return func(t *testing.T, _ machine, p volume.VolumePlugin) *volume.Spec {
			mounttest.KernelWithDisks(t)
			spec := &volume.Spec{Driver: driverName, Block: block, Capacity: 16 << 20}
			v, err := p.(volume.Provisioner).CreateVolume(t.Context(), volume.CreateVolumeRequest{Name: rand.Text(), Spec: spec})
			require.NoError(t, err)
			spec.Handle, spec.Attributes = v.Handle, v.Attributes
			return spec
		}
	}
	t.Run("image", func(t *testing.T) { conform(t, image.New, csiserve.Config{}, created(false)) })
	t.Run("image as a block, attached on stage", func(t *testing.T) {
		conform(t, image.New, csiserve.Config{AttachOnStage: true, NodeLocal: true}, created(true))
	})
}
