// Package nfs shows holders an export of an NFS server.
//
// An export is mounted once per node, by the system's mount helper, mount.nfs. Each holder gets a
// bind mount of that, so one can be read-only while another writes. Other nodes share the files,
// so their group is never changed for a holder, and nothing on the server is ever deleted.
//
// [Spec] builds a spec. By hand, the driver is [Name] and the handle is "server:/path". Host names
// are lowered, IPv6 addresses shortened and bracketed, and the path is cleaned as text, so
// "2001:DB8:0::1:/a/" is the volume "[2001:db8::1]:/a".
//
// The server, the path and each mount option reach the helper as just that. Text that it could
// read as a further option or a flag is refused, and so is the option "bg".
package nfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/builtin"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const fsType = "nfs"

// Plugin is the NFS plugin. It keeps no state and needs no directory of its own.
type Plugin struct {
	host builtin.Host
}

var _ interface {
	volume.Describer
	volume.DeviceMountable
	volume.StatsReporter
	volume.CapabilityReporter
} = (*Plugin)(nil)

// New returns the plugin, ready for Init.
func New() *Plugin { return &Plugin{} }

// Init implements volume.VolumePlugin.
func (p *Plugin) Init(host volume.VolumeHost) error { return p.host.Init(host) }

// GetPluginName returns Name.
func (*Plugin) GetPluginName() string { return Name }

// CanSupport reports whether the spec's driver is Name.
func (*Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == Name }

// Describe implements volume.Describer.
func (*Plugin) Describe(spec *volume.Spec) (volume.Traits, error) {
	export, err := parse(spec)
	if err != nil {
		return volume.Traits{}, err
	}
	return volume.Traits{Handle: export, KeepOwnership: true}, nil
}

// CanInterrupt reports true: a mount helper that waits for its server is killed with its context.
func (*Plugin) CanInterrupt(*volume.Spec) bool { return true }

var report = &capability.Provisioner{Name: Name, Features: map[capability.Feature]capability.Answer{
	volume.ReadWriteMany.Feature(): {Verdict: capability.Yes, Reason: "many nodes can mount an NFS export"},
	volume.ReadOnlyMany.Feature():  {Verdict: capability.Yes, Reason: "many nodes can mount an NFS export"},
	capability.Block:               {Verdict: capability.No, Reason: "an NFS export is no block device: use a plugin that has them"},
}}

// Capabilities implements volume.CapabilityReporter.
func (*Plugin) Capabilities(context.Context) (*capability.Provisioner, error) { return report, nil }

// CanDeviceMount reports that every export is staged.
func (*Plugin) CanDeviceMount(context.Context, *volume.Spec) (bool, error) { return true, nil }

// MountDevice mounts the export. Spec.ReadOnly is left to SetUp, as holders may differ in it.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	export, err := parse(req.Spec)
	if err != nil {
		return err
	}
	options := req.MountOptions()
	if err := checkOptions(options); err != nil {
		return err
	}
	m, err := p.host.Begin(ctx, Name, req.Spec, req.StagingPath)
	if err != nil {
		return err
	}
	err = mount.EnsureMount(ctx, m, mount.MountRequest{Source: export, Target: req.StagingPath, FSType: fsType, Options: options})
	switch {
	case errors.Is(err, fs.ErrInvalid):
		return verdict.Invalidf("%v", err)
	case err != nil && ctx.Err() == nil && !hasHelper():
		// Not checked beforehand: the Mounter may be a fake, or run the helper elsewhere.
		return fmt.Errorf("mount.nfs is missing: install the package nfs-common (Debian, Ubuntu) or nfs-utils: %w", err)
	}
	return err
}

// hasHelper looks where util-linux's mount does, and on PATH as BusyBox's does.
func hasHelper() bool {
	for _, dir := range [...]string{"/sbin/", "/sbin/fs.d/", "/sbin/fs/", ""} {
		if _, err := exec.LookPath(dir + "mount.nfs"); err == nil {
			return true
		}
	}
	return false
}

// UnmountDevice unmounts the export.
func (p *Plugin) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	m, err := p.host.Begin(ctx, Name, req.Spec, req.StagingPath)
	if err != nil {
		return err
	}
	return mount.UnmountAll(ctx, m, req.StagingPath)
}

// SetUp binds the staged export at the target.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	if _, err := parse(req.Spec); err != nil {
		return err
	}
	m, err := p.host.Begin(ctx, Name, req.Spec, req.TargetPath, req.StagingPath)
	if err != nil {
		return err
	}
	if err := builtin.CheckMounted(ctx, m, req.StagingPath, volume.ErrConflict); err != nil {
		return err
	}
	return mount.EnsureBind(ctx, m, mount.BindRequest{Source: req.StagingPath, Target: req.TargetPath, ReadOnly: req.IsReadOnly()})
}

// TearDown removes the holder's bind and its mount point.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	m, err := p.host.Begin(ctx, Name, req.Spec, req.TargetPath)
	if err != nil {
		return err
	}
	return mount.Clear(ctx, m, req.TargetPath)
}

// Stats gives the server's figures for the filesystem that the export is on.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	m, err := p.host.Begin(ctx, Name, req.Spec, req.Path)
	if err != nil {
		return volume.Stats{}, err
	}
	return builtin.Stats(ctx, m, req.Path)
}
