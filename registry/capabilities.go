package registry

import (
	"context"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

var _ capability.Source = (*VolumePluginMgr)(nil)

// Provisioner returns what the plugin of that name offers, or ErrNoPluginMatched.
// It makes the registry a capability.Source, so a catalog follows plugins as they come and go.
func (r *VolumePluginMgr) Provisioner(ctx context.Context, name string) (*capability.Provisioner, error) {
	p, err := r.FindPluginByName(name)
	if err != nil {
		return nil, err
	}
	return volume.Capabilities(ctx, p)
}
