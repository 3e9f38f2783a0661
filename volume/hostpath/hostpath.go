// Package hostpath shows a holder a directory, file, socket or device of the host.
//
// Each holder gets a bind mount of its own, with the mounts beneath the path, so one can be
// read-only while another writes. TearDown removes that bind and never any of the host's data.
// The group and labels of the host's files are never changed for a holder.
//
// [Spec] builds a spec. By hand, the driver is [Name], the handle is the absolute path, and the
// one attribute, "type", is a [Type]. The path is cleaned as text, so "/a/../b/" is the volume "/b".
//
// A read-only mount does not stop writes to a device or a socket. A read-only request for a block
// device is therefore refused unless the device itself is read-only.
//
// If a path is not on the root filesystem, the plugin records which one it is on, in VolumeHost.Dir if that is
// set. While it is on another, as before its disk is mounted, it is neither bound nor created, and the
// error, which is retryable, names the file to remove if the move was deliberate.
//
// Any path can be named: do not take hostpath specs from someone who may not see the whole host.
package hostpath

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/volkit/volkit/internal/builtin"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/internal/whereabouts"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Plugin is the hostpath plugin. It works without a directory of its own, but cannot then notice a missing disk.
type Plugin struct {
	host builtin.Host
}

var _ interface {
	volume.Describer
	volume.StatsReporter
} = (*Plugin)(nil)

// New returns the plugin, ready for Init.
func New() *Plugin { return &Plugin{} }

// Init implements volume.VolumePlugin.
func (p *Plugin) Init(host volume.VolumeHost) error { return p.host.Init(host) }

func (p *Plugin) memory() whereabouts.Memory {
	return whereabouts.Memory{Host: p.host.Get(), SkipRoot: true}
}

// GetPluginName returns Name.
func (*Plugin) GetPluginName() string { return Name }

// CanSupport reports whether the spec's driver is Name.
func (*Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == Name }

// Describe implements volume.Describer.
func (*Plugin) Describe(spec *volume.Spec) (volume.Traits, error) {
	path, _, err := parse(spec)
	if err != nil {
		return volume.Traits{}, err
	}
	return volume.Traits{Handle: path, HostPath: path, KeepOwnership: true}, nil
}

// SetUp checks the host path, creates it if its type says so, and binds it at the target.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	path, typ, err := parse(req.Spec)
	if err != nil {
		return err
	}
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.TargetPath)
	if err != nil {
		return err
	}
	if err := p.memory().Check(ctx, path); err != nil {
		return err
	}
	end, source, err := mount.Follow(ctx, m, path)
	if err != nil {
		return volume.Postpone(err)
	}
	target, err := m.Inspect(ctx, req.TargetPath)
	if err != nil {
		return volume.Postpone(err)
	}
	missing, kind := source.Kind == mount.Missing, source.Kind
	if missing && typ == Unset { // as container runtimes do for Kubernetes
		typ = DirectoryOrCreate
	}
	if typ != Unset {
		kind = kinds[typ]
	}
	switch {
	case missing && end != path:
		return verdict.Refusef(volume.ErrNotFound, "the host path %q is a symlink to nothing", path)
	case missing && typ != DirectoryOrCreate && typ != FileOrCreate:
		return verdict.Refusef(volume.ErrNotFound, "the host path %q does not exist", path)
	case !missing && source.Kind != kind:
		return verdict.Invalidf("the host path %q is a %v, not a %v", path, source.Kind, kind)
	case kind == mount.BlockDevice && req.IsReadOnly() && !source.ReadOnly:
		return verdict.Invalidf("no mount can stop writes to the device %q: make the device itself read-only", path)
	case target.Mounted && target.FileID != source.FileID:
		return verdict.Refusef(volume.ErrConflict, "something other than %q is mounted at %q", path, req.TargetPath)
	case target.Kind == mount.Symlink, target.Kind != mount.Missing && (target.Kind == mount.Directory) != (kind == mount.Directory):
		return verdict.Refusef(volume.ErrConflict, "the target %q is a %v, which cannot show a %v", req.TargetPath, target.Kind, kind)
	case missing:
		if err := create(path, kind); err != nil {
			return err
		}
	}
	if err := mount.EnsureBind(ctx, m, mount.BindRequest{Source: path, Target: req.TargetPath, ReadOnly: req.IsReadOnly()}); err != nil {
		return err
	}
	p.memory().Learn(ctx, path, req.TargetPath)
	return nil
}

func create(path string, kind mount.Kind) error {
	if kind == mount.Directory {
		return os.MkdirAll(path, 0o755)
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		return verdict.Refusef(volume.ErrNotFound, "the directory of the host path %q does not exist", path)
	} else if err != nil {
		return volume.Postpone(err)
	}
	return f.Close()
}

// TearDown removes the holder's bind and its mount point. The host path need not exist any more.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.TargetPath)
	if err != nil {
		return err
	}
	return mount.Clear(ctx, m, req.TargetPath)
}

// Stats describes the whole filesystem that the host path is on, or the size of a block device.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	path, _, err := parse(req.Spec)
	if err != nil {
		return volume.Stats{}, err
	}
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.Path)
	if err != nil {
		return volume.Stats{}, err
	}
	p.memory().Learn(ctx, path, req.Path)
	return builtin.Stats(ctx, m, req.Path)
}
