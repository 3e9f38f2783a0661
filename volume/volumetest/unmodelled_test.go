package volumetest

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// small is what the plugins in this file share.
type small struct{ host volume.VolumeHost }

func (p *small) Init(host volume.VolumeHost) error {
	p.host = host
	return nil
}

func (*small) GetPluginName() string             { return "small" }
func (*small) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == "small" }

func (p *small) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return mount.Clear(ctx, p.host.Mounter, req.TargetPath)
}

// overlay is a correct plugin whose handle is a directory that holds an overlay's layers.
type overlay struct{ small }

func (p *overlay) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	var options []string
	for _, layer := range []string{"lowerdir", "upperdir", "workdir"} {
		options = append(options, layer+"="+filepath.Join(req.Spec.Handle, layer))
	}
	if req.IsReadOnly() {
		options = append(options, "ro")
	}
	return mount.EnsureMount(ctx, p.host.Mounter, mount.MountRequest{Source: "overlay", Target: req.TargetPath, FSType: "overlay", Options: options})
}

func TestTheFakeDoesNotBlameAnOverlay(t *testing.T) {
	cfg := Config{
		New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &overlay{} },
		Spec: func(t *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
			dir := filepath.Join(m.Dir(), rand.Text())
			for _, layer := range []string{"lowerdir", "upperdir", "workdir"} {
				require.NoError(t, os.MkdirAll(filepath.Join(dir, layer), 0o750))
			}
			return &volume.Spec{Driver: "small", Handle: dir, AccessMode: volume.ReadWriteOncePod}
		},
	}
	text := report(t, "Volumes", cfg)
	require.Contains(t, text, "cannot judge")
	require.Contains(t, text, `type "overlay"`)
	require.Contains(t, text, "set Config.Machine to mounttest.Kernel")
	require.NotContains(t, text, "broken rule")

	t.Run("kernel", func(t *testing.T) {
		m := mounttest.Kernel(t)
		// The machine's directory may itself be on an overlay, which cannot hold an upper layer.
		require.NoError(t, m.Mount(t.Context(), mount.MountRequest{Source: "tmpfs", Target: m.Dir(), FSType: "tmpfs"}))
		cfg.Machine = func(testing.TB) mounttest.Machine { return m }
		require.Empty(t, report(t, "Volumes", cfg))
	})
}

// loops is a block plugin whose handle is an image file.
type loops struct{ small }

func (p *loops) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	disks, err := mount.AsDisks(p.host.Mounter)
	if err != nil {
		return err
	}
	loop, err := disks.AttachLoop(ctx, mount.LoopRequest{File: req.Spec.Handle, ReadOnly: req.IsReadOnly()})
	if err != nil {
		return err
	}
	return mount.EnsureBind(ctx, disks, mount.BindRequest{Source: loop.Device, Target: req.TargetPath})
}

func (p *loops) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	disks, err := mount.AsDisks(p.host.Mounter)
	if err != nil {
		return err
	}
	if err := p.small.TearDown(ctx, req); err != nil {
		return err
	}
	return disks.DetachLoop(ctx, req.Spec.Handle)
}

func TestABlockPluginNeedsNoRoot(t *testing.T) {
	cfg := Config{
		New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &loops{} },
		Spec: func(t *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
			file := filepath.Join(m.Dir(), rand.Text())
			require.NoError(t, os.WriteFile(file, make([]byte, 4096), 0o600))
			return &volume.Spec{Driver: "small", Handle: file, Block: true}
		},
	}
	require.Contains(t, report(t, "Lifecycle", cfg), "set Config.Machine to mounttest.FakeWithDisks")
	cfg.Machine = mounttest.FakeWithDisks
	Run(t, cfg)
}
