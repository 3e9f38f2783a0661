package csi

import (
	"context"

	"github.com/volkit/volkit/capability"
)

// Provisioner makes the plugin a [capability.Source] that knows one driver: its own.
func (p *Plugin) Provisioner(ctx context.Context, name string) (*capability.Provisioner, error) {
	if name != p.name {
		return nil, failed("", nil, invalid("this plugin is for driver %q, not %.200q", p.name, name))
	}
	return p.Capabilities(ctx)
}

// Can tells whether a storage class of this driver offers a feature, as a [capability.Catalog] would.
//
// Snapshots need a snapshot class, so pass the ones that exist; for [capability.GroupSnapshot], pass the
// group snapshot classes. Only a fault in those is an error: a driver that cannot be asked gives an answer.
func (p *Plugin) Can(ctx context.Context, class capability.StorageClass, f capability.Feature, snapshots ...capability.SnapshotClass) (capability.Answer, error) {
	classes := capability.Classes{Snapshots: snapshots}
	if f == capability.GroupSnapshot {
		classes = capability.Classes{GroupSnapshots: snapshots}
	}
	catalog, err := capability.NewCatalog(p, classes)
	if err != nil {
		return capability.Answer{}, failed("", nil, invalid("%v", err))
	}
	return catalog.Judge(ctx, class, f), nil
}
