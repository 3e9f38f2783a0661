// Package local makes a volume of a directory or block device that the node has already.
//
// A directory, or the filesystem on a device, is staged once and bound for each holder, so one can
// be read-only while another writes. With Spec.Block, holders get the device itself. No mount stops
// writes to a device, so a read-only holder of one is refused unless the device is read-only.
//
// [Spec] builds a spec. By hand, the driver is [Name] and the handle is the absolute path, which is
// cleaned as text. Symlinks are followed at each use, so name a disk by a link that outlasts a
// reboot, such as one in /dev/disk/by-id.
//
// # Formatting
//
// A device is formatted only if the holder may write, and every byte was read and found to be zero.
// For a large disk that can take longer than a step may, so format such a disk yourself. A partition
// table, another filesystem, a damaged one and the remains of a format that a crash cut short are all
// refused untouched: others can write to the device, so no record could show that it holds no data.
//
// An ext4 that is marked as having errors is checked before it is mounted for writing, and refused untouched
// if that takes a human. A copy of an xfs mounts beside its original. A read-only device whose journal
// needs replaying is mounted without that, so its latest changes may not show.
//
// # A disk that is mounted late
//
// The plugin records which filesystem a directory is on, in VolumeHost.Dir if that is set. While the directory is on
// another, it is refused retryably. The error names the file to remove if the move was deliberate.
//
// Any path can be named: do not take local specs from someone who may not see the whole host.
package local

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/builtin"
	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/internal/whereabouts"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
)

// Plugin is the local plugin. It works without a directory of its own, but cannot then notice a missing disk.
type Plugin struct {
	host  builtin.Host
	binds hostpath.Plugin // checks and binds whatever is shown as it is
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
func (p *Plugin) Init(host volume.VolumeHost) error {
	host = host.WithDefaults() // once, so that both have the same mounter
	bindsHost := host
	bindsHost.Dir = "" // it binds staging paths too, whose filesystems must not be recorded
	return errors.Join(p.host.Init(host), p.binds.Init(bindsHost))
}

func (p *Plugin) memory() whereabouts.Memory { return whereabouts.Memory{Host: p.host.Get()} }

// learn records the filesystem of a directory that is mounted at path.
func (p *Plugin) learn(ctx context.Context, spec *volume.Spec, path string) {
	if filepath.IsAbs(spec.Handle) {
		p.memory().Learn(ctx, filepath.Clean(spec.Handle), path)
	}
}

// GetPluginName returns Name.
func (*Plugin) GetPluginName() string { return Name }

// CanSupport reports whether the spec's driver is Name.
func (*Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == Name }

// Describe implements volume.Describer.
func (*Plugin) Describe(spec *volume.Spec) (volume.Traits, error) {
	path, err := parse(spec)
	if err != nil {
		return volume.Traits{}, err
	}
	// By name alone, as a look at the path could hang. A device named otherwise is relabelled, like a directory.
	mountsDevice := !spec.Block && strings.HasPrefix(path, "/dev/") && !paths.Within(path, "/dev/shm")
	return volume.Traits{Handle: path, HostPath: path, SELinuxMount: mountsDevice}, nil
}

var report = &capability.Provisioner{Name: Name, Features: map[capability.Feature]capability.Answer{
	capability.Block:               {Verdict: capability.Yes, Reason: "a local device can be handed out as it is"},
	volume.ReadOnlyMany.Feature():  {Verdict: capability.Yes, Reason: "any number of holders on this node can read a local volume"},
	volume.ReadWriteMany.Feature(): {Verdict: capability.Yes, Reason: "any number of holders on this node can write to a local volume"},
}}

// Capabilities implements volume.CapabilityReporter.
func (*Plugin) Capabilities(context.Context) (*capability.Provisioner, error) { return report, nil }

// CanDeviceMount reports that all but raw block volumes are staged.
func (*Plugin) CanDeviceMount(_ context.Context, spec *volume.Spec) (bool, error) {
	return spec != nil && !spec.Block, nil
}

// MountDevice binds a directory, or mounts a device, at the staging path.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	path, err := parse(req.Spec)
	if err != nil {
		return err
	}
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.StagingPath)
	if err != nil || req.Spec.Block {
		return err
	}
	// The end of the links, so that the device that is examined is the one that is formatted.
	end, source, err := mount.Follow(ctx, m, path)
	if err != nil {
		return volume.Postpone(err)
	}
	if source.Kind == mount.BlockDevice {
		return stageDevice(ctx, p.host.Get(), end, req)
	}
	if err := p.memory().Check(ctx, path); err != nil {
		return err
	}
	switch {
	case source.Kind == mount.Missing: // a disk may yet appear
		return verdict.Postponef(volume.ErrNotFound, "there is no directory or device at %q", path)
	case source.Kind != mount.Directory:
		return verdict.Invalidf("%q is a %v, not a directory or block device", path, source.Kind)
	case len(req.MountOptions()) > 0:
		return verdict.Invalidf("the directory %q takes no mount options: set them on the filesystem that it is on", path)
	}
	directory := hostpath.Spec(path, hostpath.Options{Type: hostpath.Directory})
	if err := p.binds.SetUp(ctx, volume.SetUpRequest{Spec: directory, TargetPath: req.StagingPath}); err != nil {
		return err
	}
	p.learn(ctx, req.Spec, req.StagingPath)
	return nil
}

// UnmountDevice unmounts the staging path.
func (p *Plugin) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.StagingPath)
	if err != nil {
		return err
	}
	p.learn(ctx, req.Spec, req.StagingPath)
	return mount.UnmountAll(ctx, m, req.StagingPath)
}

// SetUp binds what is staged, or a raw device, at the target.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	path, err := parse(req.Spec)
	if err != nil {
		return err
	}
	source := hostpath.Spec(path, hostpath.Options{Type: hostpath.BlockDevice})
	if !req.Spec.Block {
		source = hostpath.Spec(req.StagingPath, hostpath.Options{Type: hostpath.Directory})
		m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.TargetPath, req.StagingPath)
		if err != nil {
			return err
		}
		if err := builtin.CheckMounted(ctx, m, req.StagingPath, volume.ErrConflict); err != nil {
			return err
		}
		p.learn(ctx, req.Spec, req.StagingPath)
	}
	return p.binds.SetUp(ctx, volume.SetUpRequest{Spec: source, TargetPath: req.TargetPath, ReadOnly: req.IsReadOnly()})
}

// TearDown removes the holder's bind and its mount point, and never any data.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.TargetPath)
	if err != nil {
		return err
	}
	return mount.Clear(ctx, m, req.TargetPath)
}

// Stats gives the figures of the filesystem that the volume is on, or a raw device's size.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	m, err := p.host.BeginOnHost(ctx, Name, req.Spec, req.Path)
	if err != nil {
		return volume.Stats{}, err
	}
	p.learn(ctx, req.Spec, req.Path)
	return builtin.Stats(ctx, m, req.Path)
}
