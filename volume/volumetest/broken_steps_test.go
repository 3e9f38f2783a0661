package volumetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// flawed is a plugin with every step, which is sound but for the one flaw named.
type flawed struct {
	flaw string
	host volume.VolumeHost
	seen sync.Map
}

func (p *flawed) has(flaw string) bool { return p.flaw == flaw }

func (p *flawed) Init(host volume.VolumeHost) error {
	if p.has("initialises once") && p.host.Dir != "" {
		return errors.New("already initialised")
	}
	p.host = host
	return nil
}

func (p *flawed) GetPluginName() string {
	if p.has("learns its name late") && p.host.Dir == "" {
		return "unnamed"
	}
	return "flawed"
}

func (p *flawed) CanSupport(spec *volume.Spec) bool {
	return spec.Driver == "flawed" || p.has("claims every spec")
}

func (p *flawed) Describe(*volume.Spec) (volume.Traits, error) {
	return volume.Traits{Ephemeral: p.has("keeps ephemeral data")}, nil
}

func (*flawed) CanAttach(context.Context, *volume.Spec) (bool, error)      { return true, nil }
func (*flawed) CanDeviceMount(context.Context, *volume.Spec) (bool, error) { return true, nil }

func (p *flawed) Attach(_ context.Context, req volume.AttachRequest) (volume.Attachment, error) {
	if _, again := p.seen.Swap(req.Spec.Handle, true); again && p.has("attaches once") {
		return volume.Attachment{}, errors.New("already attached")
	}
	return volume.Attachment{DevicePath: "/dev/flawed"}, nil
}

func (p *flawed) Detach(_ context.Context, req volume.DetachRequest) error {
	if p.has("needs its attachment") && req.Attachment.DevicePath == "" {
		return errors.New("no device")
	}
	return nil
}

func (p *flawed) data(spec *volume.Spec) string {
	if p.has("mixes volumes up") {
		return p.host.Dir
	}
	return filepath.Join(p.host.Dir, spec.Handle)
}

func (p *flawed) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	marker := req.StagingPath + ".done"
	if _, err := os.Stat(marker); err == nil && p.has("trusts a marker") {
		return nil
	}
	if p.has("logs the secret") {
		p.host.Logger.Debug("logging in", zap.String("password", req.Secret["password"]))
	}
	err := errors.Join(os.MkdirAll(p.data(req.Spec), 0o750), os.WriteFile(marker, nil, 0o600))
	if err == nil {
		err = mount.EnsureBind(ctx, p.host.Mounter, mount.BindRequest{Source: p.data(req.Spec), Target: req.StagingPath})
	}
	if err != nil && p.has("quotes the secret") {
		return fmt.Errorf("mount with %s: %w", req.Secret["password"], err)
	}
	return err
}

func (p *flawed) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	if p.has("stays staged") {
		return nil
	}
	err := mount.UnmountAll(ctx, p.host.Mounter, req.StagingPath)
	if err == nil && p.has("deletes data") {
		return os.RemoveAll(p.data(req.Spec))
	}
	return err
}

func (p *flawed) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	m, bind := p.host.Mounter, mount.BindRequest{Source: req.StagingPath, Target: req.TargetPath, ReadOnly: req.IsReadOnly()}
	p.seen.Store(req.TargetPath, true)
	_, missing := os.Lstat(req.TargetPath)
	switch p.flaw {
	case "mounts nothing":
		return os.MkdirAll(req.TargetPath, 0o750)
	case "stacks mounts":
		return errors.Join(os.MkdirAll(req.TargetPath, 0o750), m.Bind(ctx, bind))
	case "trusts the directory":
		if missing == nil {
			return nil
		}
	case "ignores read-only":
		bind.ReadOnly = false
	case "ignores the access mode":
		bind.ReadOnly = req.ReadOnly || req.Spec.ReadOnly
	case "shares read-only":
		if bind.ReadOnly {
			_ = m.SetReadOnly(ctx, req.StagingPath)
		}
	case "ignores the context":
		ctx = context.WithoutCancel(ctx)
	case "drops the context":
		if ctx.Err() == nil {
			ctx = context.WithoutCancel(ctx)
		}
	case "always claims no effect":
		return volume.Postpone(mount.EnsureBind(ctx, m, bind))
	case "edits the spec":
		req.Spec.FSType = "ext4"
	case "mounts on the side":
		_ = mount.EnsureBind(ctx, m, mount.BindRequest{Source: req.StagingPath, Target: req.TargetPath + ".side"})
	}
	return mount.EnsureBind(ctx, m, bind)
}

func (p *flawed) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	m := p.host.Mounter
	switch p.flaw {
	case "needs a mount":
		if info, _ := m.Inspect(ctx, req.TargetPath); info.Kind != mount.Missing && !info.Mounted {
			return errors.New("not mounted")
		}
	case "remembers targets":
		if _, ok := p.seen.Load(req.TargetPath); !ok {
			return errors.New("unknown target")
		}
	case "leaves the target":
		return mount.UnmountAll(ctx, m, req.TargetPath)
	case "swallows errors":
		_ = mount.Clear(ctx, m, req.TargetPath)
		return nil
	case "tears all down":
		p.seen.Range(func(key, _ any) bool {
			return !filepath.IsAbs(key.(string)) || mount.Clear(ctx, m, key.(string)) == nil
		})
	}
	return mount.Clear(ctx, m, req.TargetPath)
}

func flawedConfig(flaw string, m mounttest.Machine) Config {
	return Config{
		New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &flawed{flaw: flaw} },
		Spec: func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec {
			return &volume.Spec{Driver: "flawed", Handle: rand.Text()}
		},
		Machine: func(testing.TB) mounttest.Machine { return m },
		Secret:  volume.Secret{"password": `open"sesame<`, "port": "1"},
	}
}
