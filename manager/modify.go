package manager

import (
	"cmp"
	"context"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/volume"
)

// Modify gives a volume the parameters of an attributes class. It records nothing: after an error, repeat it.
func (m *Manager) Modify(ctx context.Context, spec *volume.Spec, attributesClass string) error {
	return opError("modify", specName(spec), m.modify(ctx, spec, attributesClass))
}

func (m *Manager) modify(ctx context.Context, spec *volume.Spec, attributesClass string) error {
	target, err := m.provisioner.authorize(ctx, spec, capability.Modify)
	if err != nil {
		return err
	}
	class, err := m.scope(ctx).Catalog.AttributesClass(attributesClass, target.usage.Plugin)
	if err != nil {
		return volume.Refuse(err)
	}
	spec = target.usage.Spec
	secret := cmp.Or(spec.Secrets.Modify, spec.Secrets.Expand) // as with Kubernetes' resizer
	v := m.volumes.pin(target.key)
	defer m.volumes.unpin(v)
	return m.operate(ctx, v, oplock.Claim{}, func(op *operation) error {
		op.setUsage(target.usage) // a volume that is down has none on record
		plugin, err := pluginAs[volume.Modifiable](op.task)
		if err != nil {
			return err
		}
		return op.callPlugin("modify", nil, secret, func(ctx context.Context, secret volume.Secret) error {
			return plugin.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: spec, MutableParameters: class.Parameters, Secret: secret})
		})
	})
}
