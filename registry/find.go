package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volkit/volkit/volume"
)

// snapshot is the visible plugins, sorted by name. It never changes once published.
type snapshot struct {
	names   []string
	plugins []volume.VolumePlugin
	offers  []*offerCache
}

// publish needs r.mu.
func (r *VolumePluginMgr) publish() {
	newest := map[string]*entry{}
	for _, e := range r.entries {
		if e.ready {
			newest[e.name] = e
		}
	}
	s := &snapshot{names: slices.Sorted(maps.Keys(newest))}
	for _, name := range s.names {
		s.plugins = append(s.plugins, newest[name].plugin)
		s.offers = append(s.offers, &newest[name].offer)
	}
	r.current.Store(s)
}

func (r *VolumePluginMgr) load() *snapshot {
	if s := r.current.Load(); s != nil {
		return s
	}
	return &snapshot{}
}

// Plugins returns the plugins, sorted by name.
func (r *VolumePluginMgr) Plugins() []volume.VolumePlugin { return slices.Clone(r.load().plugins) }

// FindPluginByName returns the plugin of that name, or ErrNoPluginMatched.
func (r *VolumePluginMgr) FindPluginByName(name string) (volume.VolumePlugin, error) {
	s := r.load()
	if i, ok := slices.BinarySearch(s.names, name); ok {
		return s.plugins[i], nil
	}
	return nil, s.noMatch(name)
}

// FindPluginBySpec returns the one plugin whose CanSupport accepts spec.
// Otherwise it gives ErrNoPluginMatched, or ErrMultiplePluginsMatched with all their names.
func (r *VolumePluginMgr) FindPluginBySpec(spec *volume.Spec) (volume.VolumePlugin, error) {
	if spec == nil {
		return nil, spec.Validate()
	}
	s := r.load()
	first := -1
	var others []string
	for i, p := range s.plugins {
		switch {
		case !p.CanSupport(spec):
		case first < 0:
			first = i
		default:
			others = append(others, s.names[i])
		}
	}
	switch {
	case first < 0:
		return nil, s.noMatch(spec.Driver)
	case others != nil:
		return nil, volume.Refuse(fmt.Errorf("%w for driver %q: %s, %s; remove all but one",
			ErrMultiplePluginsMatched, spec.Driver, s.names[first], strings.Join(others, ", ")))
	}
	return s.plugins[first], nil
}

// FindAttachablePluginBySpec returns spec's plugin if it attaches that volume, and errors.ErrUnsupported if it does not.
func (r *VolumePluginMgr) FindAttachablePluginBySpec(ctx context.Context, spec *volume.Spec) (volume.Attachable, error) {
	return findWithStep(ctx, r, spec, "attach", volume.Attachable.CanAttach)
}

// FindDeviceMountablePluginBySpec returns spec's plugin if it stages that volume, and errors.ErrUnsupported if it does not.
func (r *VolumePluginMgr) FindDeviceMountablePluginBySpec(ctx context.Context, spec *volume.Spec) (volume.DeviceMountable, error) {
	return findWithStep(ctx, r, spec, "stage", volume.DeviceMountable.CanDeviceMount)
}

func findWithStep[P volume.VolumePlugin](ctx context.Context, r *VolumePluginMgr, spec *volume.Spec,
	step string, needed func(P, context.Context, *volume.Spec) (bool, error),
) (none P, _ error) {
	found, err := r.FindPluginBySpec(spec)
	if err != nil {
		return none, err
	}
	p, ok := found.(P)
	if ok {
		if ok, err = needed(p, ctx, spec); err != nil {
			return none, err
		}
	}
	if !ok {
		return none, volume.Refuse(fmt.Errorf("plugin %q does not %s this volume: %w", found.GetPluginName(), step, errors.ErrUnsupported))
	}
	return p, nil
}

// noMatch is retryable, as the plugin may yet be registered.
func (s *snapshot) noMatch(driver string) error {
	known := strings.Join(s.names, ", ")
	if known == "" {
		known = "none"
	}
	return volume.Postpone(fmt.Errorf("%w for driver %.256q: start it and give its socket, or check the name (registered: %s)", ErrNoPluginMatched, driver, known))
}
