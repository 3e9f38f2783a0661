// Package plugin is a volume plugin to copy from. Its volumes are named directories, like Docker's
// local volumes: the first use of a name creates it, and its data outlives every workload.
//
// It uses nothing but volkit's public packages.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Name is the plugin's name, and the Driver of its specs.
const Name = "example.com/named"

// Spec returns the spec of the volume with the given name.
func Spec(name string) *volume.Spec { return &volume.Spec{Driver: Name, Handle: name} }

// Plugin keeps each volume in a subdirectory of its own directory.
type Plugin struct{ host volume.VolumeHost }

// Init implements volume.VolumePlugin.
func (p *Plugin) Init(host volume.VolumeHost) error {
	if host.Dir == "" {
		return errors.New("set VolumeHost.Dir to a directory for the volumes")
	}
	p.host = host.WithDefaults()
	return nil
}

// GetPluginName implements volume.VolumePlugin.
func (*Plugin) GetPluginName() string { return Name }

// CanSupport implements volume.VolumePlugin.
func (*Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == Name }

// A handle becomes a path, so it must not be able to lead out of the directory.
var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,62}$`)

// SetUp implements volume.VolumePlugin.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	if !p.CanSupport(req.Spec) || !validName.MatchString(req.Spec.Handle) || req.Spec.Block {
		return volume.Refuse(fmt.Errorf("%w: use a filesystem volume whose handle matches %s", volume.ErrInvalid, validName))
	}
	if len(req.MountOptions()) > 0 {
		return volume.Refuse(fmt.Errorf("%w: a directory takes no mount options", volume.ErrInvalid))
	}
	if err := ctx.Err(); err != nil {
		return volume.Postpone(err)
	}
	dir := filepath.Join(p.host.Dir, req.Spec.Handle)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return volume.Postpone(err)
	}
	return mount.EnsureBind(ctx, p.host.Mounter, mount.BindRequest{
		Source: dir, Target: req.TargetPath, ReadOnly: req.IsReadOnly(),
	})
}

// TearDown implements volume.VolumePlugin.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return mount.Clear(ctx, p.host.Mounter, req.TargetPath)
}
