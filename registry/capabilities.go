package registry

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

var _ capability.Source = (*VolumePluginMgr)(nil)

// Provisioner returns what the plugin of that name offers, or ErrNoPluginMatched.
// It makes the registry a capability.Source, so a catalog follows plugins as they come and go.
func (r *VolumePluginMgr) Provisioner(ctx context.Context, name string) (*capability.Provisioner, error) {
	s := r.load()
	i, ok := slices.BinarySearch(s.names, name)
	if !ok {
		return nil, s.noMatch(name)
	}
	return s.offers[i].get(ctx, s.plugins[i])
}

// offerCache keeps one plugin's answers until its report changes, so that a repeated query builds nothing.
type offerCache struct {
	last atomic.Pointer[offer]
}

// offer is a plugin's answers, and the report that they come from.
type offer struct {
	report  *capability.Provisioner
	answers *capability.Provisioner
}

func (c *offerCache) get(ctx context.Context, p volume.VolumePlugin) (*capability.Provisioner, error) {
	report, err := reportOf(ctx, p)
	if err != nil {
		return nil, err
	}
	if last := c.last.Load(); last != nil && last.report == report {
		return last.answers, nil
	}
	answers, err := volume.Capabilities(ctx, p)
	if err != nil {
		return nil, err
	}
	// volume.Capabilities asked for the report again. If it has changed meanwhile, the answers may be either's.
	if after, err := reportOf(ctx, p); err == nil && after == report {
		c.last.Store(&offer{report: report, answers: answers})
	}
	return answers, nil
}

// reportOf is nil for a plugin that makes no report.
func reportOf(ctx context.Context, p volume.VolumePlugin) (*capability.Provisioner, error) {
	if reporter, ok := p.(volume.CapabilityReporter); ok {
		return reporter.Capabilities(ctx)
	}
	return nil, nil
}
