package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Plugin is the image plugin. But for the copies that are running, all its state is in its directory and in the kernel.
type Plugin struct {
	store  atomic.Pointer[store]
	report atomic.Pointer[capability.Provisioner]
	jobs   atomic.Pointer[copies]
}

var _ interface {
	volume.Attachable
	volume.DeviceMountable
	volume.Describer
	volume.Provisioner
	volume.Expandable
	volume.Snapshotter
	volume.Copier
	volume.Maintainer
	io.Closer
	volume.VolumeLister
	volume.SnapshotLister
	volume.CapacityReporter
	volume.StatsReporter
	volume.CapabilityReporter
} = (*Plugin)(nil)

var errNoInit = errors.New(Name + " is not initialised: call Init")

// New returns the plugin, ready for Init.
func New() *Plugin { return &Plugin{} }

// Init needs host.Dir. It thaws what a dead process left frozen, as the holders cannot wait for a next step.
func (p *Plugin) Init(host volume.VolumeHost) error {
	if host.Dir == "" {
		return verdict.Invalidf("%s needs a directory: set VolumeHost.Dir", Name)
	}
	var err error
	if host.Dir, err = filepath.Abs(host.Dir); err != nil {
		return err
	}
	s := &store{directory: directory{host.Dir}, devices: devices{VolumeHost: host.WithDefaults()}}
	s.disks, s.noDisks = mount.AsDisks(s.Mounter)
	p.store.Store(s)
	p.copies().open()
	if s.noDisks == nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		s.thawAbandoned(ctx)
	}
	return nil
}

// GetPluginName returns Name.
func (*Plugin) GetPluginName() string { return Name }

// CanSupport reports whether the spec's driver is Name.
func (*Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == Name }

// Describe implements volume.Describer.
func (*Plugin) Describe(spec *volume.Spec) (volume.Traits, error) {
	if err := check(spec); err != nil {
		return volume.Traits{}, err
	}
	return volume.Traits{SELinuxMount: !spec.Block}, nil
}

// begin starts every call.
func (p *Plugin) begin(ctx context.Context) (*store, error) {
	s := p.store.Load()
	switch {
	case s == nil:
		return nil, volume.Postpone(errNoInit)
	case ctx.Err() != nil:
		return nil, volume.Postpone(ctx.Err())
	case s.noDisks != nil:
		return nil, volume.Refuse(fmt.Errorf("%s: %w: %w", Name, errors.ErrUnsupported, s.noDisks))
	}
	s.thawAbandoned(ctx)
	return s, nil
}

// with runs f on the volume of a spec, which no other call changes meanwhile.
func (p *Plugin) with(ctx context.Context, spec *volume.Spec, f func(*store, *item) error) error {
	if err := check(spec); err != nil {
		return err
	}
	s, err := p.begin(ctx)
	if err != nil {
		return err
	}
	return s.with(ctx, volumes, spec.Handle, func(v *item) error { return f(s, v) })
}

// undo runs an inverse. It checks little, as it must be possible to undo a step that was refused.
func (p *Plugin) undo(ctx context.Context, spec *volume.Spec, f func(*store) error) error {
	if !p.CanSupport(spec) {
		return verdict.Invalidf("the spec is nil, or not for %s", Name)
	}
	s, err := p.begin(ctx)
	if errors.Is(err, mount.ErrNoDisks) {
		return nil // no step can have happened
	} else if err != nil {
		return err
	}
	return f(s)
}
