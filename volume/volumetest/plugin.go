package volumetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Each group of methods is a type, and a plugin is a struct of groups.
type (
	core     struct{ f *Fake }
	attacher struct{ f *Fake }
	stager   struct{ f *Fake }

	// full has every method, and says through its answers which may be called.
	full struct {
		core
		attacher
		stager
		provisioner
	}
)

// compose picks the method set. Go cannot build one at run time, so every mix with a storage call shares one.
func (f *Fake) compose() volume.VolumePlugin {
	c, a, s := core{f}, attacher{f}, stager{f}
	switch {
	case f.cfg.Create || f.cfg.Expand || f.cfg.Snapshot || f.cfg.Stats:
		return full{c, a, s, newProvisioner(f)}
	case f.cfg.Attach && f.cfg.Stage:
		return struct {
			core
			attacher
			stager
		}{c, a, s}
	case f.cfg.Attach:
		return struct {
			core
			attacher
		}{c, a}
	case f.cfg.Stage:
		return struct {
			core
			stager
		}{c, s}
	}
	return c
}

func (p core) Init(host volume.VolumeHost) error {
	if host.Dir == "" {
		return fmt.Errorf("%w: %s keeps its volumes in the host's Dir, which is not set", volume.ErrInvalid, p.f.cfg.Name)
	}
	p.f.mu.Lock()
	defer p.f.mu.Unlock()
	p.f.host = host.WithDefaults()
	if p.f.closed == nil || ended(p.f.closed) {
		p.f.closed = make(chan struct{})
	}
	return nil
}

func (p core) Close() error {
	p.f.mu.Lock()
	defer p.f.mu.Unlock()
	if p.f.closed != nil && !ended(p.f.closed) {
		close(p.f.closed)
	}
	return nil
}

func (p core) GetPluginName() string { return p.f.cfg.Name }

func (p core) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == p.f.cfg.Name }

func (p core) Describe(spec *volume.Spec) (volume.Traits, error) {
	err := spec.Validate()
	if err == nil && (spec.Handle == "" || spec.Block) {
		err = fmt.Errorf("%w: a volume of %s needs a handle, and cannot be a block device", volume.ErrInvalid, p.f.cfg.Name)
	}
	return volume.Traits{}, volume.Refuse(err)
}

func (p core) Ping(ctx context.Context) error {
	return p.f.serve(ctx, Call{Method: "Ping"}, nil, work{})
}

func (p core) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	return p.f.serve(ctx, Call{Method: "SetUp", Path: req.TargetPath, Request: req}, req.Spec, work{
		judge: func(fl *flight) string {
			return cmp.Or(fl.needsParent(), fl.needsAttachment(p.f.cfg.Attach, req.Attachment), fl.needsStaging(p.f.cfg.Stage, req.StagingPath))
		},
		act: func(fl *flight) error {
			if _, err := p.Describe(req.Spec); err != nil {
				return err
			}
			source := req.StagingPath
			if source == "" {
				source = dataDir(fl.host, fl.Handle)
				if err := os.MkdirAll(source, 0o750); err != nil {
					return volume.Postpone(err)
				}
			} else if !fl.shows(source) {
				// No breach: the mount may have gone just after the caller looked.
				return verdict.Postponef(volume.ErrConflict, "the volume is not seen at the staging path: stage again")
			}
			fl.targets[fl.Path] = true
			if !fl.halfway {
				readOnly := req.IsReadOnly() || slices.Contains(mount.SplitOptions(req.Spec.MountOptions), "ro")
				return mount.EnsureBind(fl.ctx, fl.host.Mounter, mount.BindRequest{Source: source, Target: fl.Path, ReadOnly: readOnly})
			}
			if err := os.Mkdir(fl.Path, 0o750); !errors.Is(err, fs.ErrExist) {
				return err
			}
			return nil
		},
	})
}

func (p core) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return p.f.serve(ctx, Call{Method: "TearDown", Path: req.TargetPath, Request: req}, req.Spec, work{
		judge: (*flight).needsPath,
		act: func(fl *flight) error {
			if fl.halfway {
				return mount.UnmountAll(fl.ctx, fl.host.Mounter, fl.Path)
			}
			return mount.Clear(fl.ctx, fl.host.Mounter, fl.Path)
		},
		told: func(fl *flight) {
			if fl.Err == nil {
				delete(fl.targets, fl.Path)
			}
		},
	})
}

// ask answers a question, unless a script fails it.
func (f *Fake) ask(ctx context.Context, method string, spec *volume.Spec, answer bool) (bool, error) {
	err := f.serve(ctx, Call{Method: method}, spec, work{})
	return answer && err == nil, err
}

func (p stager) CanDeviceMount(ctx context.Context, spec *volume.Spec) (bool, error) {
	return p.f.ask(ctx, "CanDeviceMount", spec, p.f.cfg.Stage)
}

func (p stager) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	return p.f.serve(ctx, Call{Method: "MountDevice", Path: req.StagingPath, Request: req}, req.Spec, work{
		judge: func(fl *flight) string {
			return cmp.Or(fl.needsPath(), needsDir(fl.Path), fl.needsAttachment(p.f.cfg.Attach, req.Attachment), fl.needsOneStaging())
		},
		act: func(fl *flight) error {
			source := dataDir(fl.host, fl.Handle)
			if err := os.MkdirAll(source, 0o750); err != nil || fl.halfway {
				return err
			}
			return mount.EnsureBind(fl.ctx, fl.host.Mounter, mount.BindRequest{Source: source, Target: fl.Path})
		},
		told: func(fl *flight) { fl.staged[fl.Path] = fl.staged[fl.Path] || fl.Err == nil },
	})
}

func (p stager) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	return p.f.serve(ctx, Call{Method: "UnmountDevice", Path: req.StagingPath, Request: req}, req.Spec, work{
		judge: func(fl *flight) string { return cmp.Or(fl.needsPath(), fl.needsGone(fl.targets, "TearDown")) },
		act:   func(fl *flight) error { return mount.UnmountAll(fl.ctx, fl.host.Mounter, fl.Path) },
		told:  func(fl *flight) { fl.undone(fl.staged, fl.Path) },
	})
}

func (p attacher) CanAttach(ctx context.Context, spec *volume.Spec) (bool, error) {
	return p.f.ask(ctx, "CanAttach", spec, p.f.cfg.Attach)
}

func (p attacher) Attach(ctx context.Context, req volume.AttachRequest) (a volume.Attachment, _ error) {
	err := p.f.serve(ctx, Call{Method: "Attach", Request: req}, req.Spec, work{
		told: func(fl *flight) {
			node := cmp.Or(req.NodeID, fl.host.NodeName)
			fl.attached[node] = fl.attached[node] || fl.Err == nil
			if fl.Err == nil {
				a = fl.attachment(node)
			}
		},
	})
	return a, err
}

func (p attacher) Detach(ctx context.Context, req volume.DetachRequest) error {
	node := func(fl *flight) string { return cmp.Or(req.Attachment.NodeID, fl.host.NodeName) }
	return p.f.serve(ctx, Call{Method: "Detach", Request: req}, req.Spec, work{
		judge: func(fl *flight) string {
			if node(fl) != fl.host.NodeName {
				return ""
			}
			return cmp.Or(fl.needsGone(fl.targets, "TearDown"), fl.needsGone(fl.staged, "UnmountDevice"))
		},
		told: func(fl *flight) { fl.undone(fl.attached, node(fl)) },
	})
}
