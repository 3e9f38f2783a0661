package manager

import (
	"context"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// ListVolumes returns every volume of a class's driver, whoever made it.
func (m *Manager) ListVolumes(ctx context.Context, class string) ([]volume.Volume, error) {
	return askAboutClass(ctx, m, class, capability.List, func(t *task, plugin volume.VolumeLister, _ capability.StorageClass) (list []volume.Volume, err error) {
		err = t.call(Step{Name: "list", Driver: t.pluginName}, volume.SecretRef{}, func(ctx context.Context, _ volume.Secret) (err error) {
			list, err = plugin.ListVolumes(ctx, volume.ListVolumesRequest{})
			return err
		})
		return list, err
	})
}

// ListSnapshots returns every snapshot of a class's driver, with the list secret of that driver's default snapshot class.
func (m *Manager) ListSnapshots(ctx context.Context, class string) ([]volume.Snapshot, error) {
	return askAboutClass(ctx, m, class, capability.SnapshotList, func(t *task, plugin volume.SnapshotLister, _ capability.StorageClass) (list []volume.Snapshot, err error) {
		var secret volume.SecretRef
		if class, err := m.scope(ctx).Catalog.SnapshotClass("", t.pluginName); err == nil {
			parsed, err := params.ForSnapshot(false, class.Parameters, params.Names{Object: "list", Name: "list", Namespace: defaultNamespace})
			if err != nil {
				return nil, verdict.Invalidf("class %q: %v", class.Name, err)
			}
			secret = volume.SecretRef(parsed.List)
		}
		err = t.call(Step{Name: "list-snapshots", Driver: t.pluginName}, secret, func(ctx context.Context, secret volume.Secret) (err error) {
			list, err = plugin.ListSnapshots(ctx, volume.ListSnapshotsRequest{Secret: secret})
			return err
		})
		return list, err
	})
}

// Capacity returns the bytes that are free for new volumes of a class on this node.
func (m *Manager) Capacity(ctx context.Context, class string) (int64, error) {
	return askAboutClass(ctx, m, class, capability.Capacity, func(t *task, plugin volume.CapacityReporter, class capability.StorageClass) (free int64, err error) {
		parsed, err := params.Check(class.Provisioner, class.Parameters)
		if err != nil {
			return 0, verdict.Invalidf("class %q: %v", class.Name, err)
		}
		node, err := m.nodeInfo(t.owner.Context(), t.pluginName)
		if err != nil {
			return 0, err
		}
		err = t.call(Step{Name: "capacity", Driver: t.pluginName}, volume.SecretRef{}, func(ctx context.Context, _ volume.Secret) (err error) {
			free, err = plugin.Capacity(ctx, volume.CapacityRequest{Class: class.Name, Parameters: parsed.Parameters, Topology: node.Topology})
			return err
		})
		return free, err
	})
}

// askAboutClass asks a class's plugin something that concerns no one volume, and so waits for no lock.
func askAboutClass[P volume.VolumePlugin, T any](ctx context.Context, m *Manager, name string, feature capability.Feature,
	question func(*task, P, capability.StorageClass) (T, error),
) (none T, err error) {
	defer func() { err = opError(string(feature), name, verdict.NoEffect(err)) }()
	if err := m.checkOpen(ctx); err != nil {
		return none, err
	}
	class, err := m.scope(ctx).Catalog.StorageClass(name)
	if err != nil {
		return none, volume.Refuse(err)
	}
	if err := m.allow(ctx, class, feature); err != nil {
		return none, err
	}
	t, err := m.startTask(ctx, ctx, &oplock.Lock{}, oplock.Claim{})
	if err != nil {
		return none, err
	}
	t.pluginName = class.Driver()
	var answer T
	err = t.run(func() (record.Ticket, error) {
		stop := t.endWithCaller()
		defer stop()
		plugin, err := pluginAs[P](t)
		if err == nil {
			answer, err = question(t, plugin, class)
		}
		return 0, err
	}, nil)
	if err != nil {
		return none, err
	}
	return answer, nil
}
