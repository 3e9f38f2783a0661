package manager

import (
	"context"
	"fmt"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/volume"
)

// ListVolumes returns every volume of a class's driver, whoever made it.
func (m *Manager) ListVolumes(ctx context.Context, class string) ([]volume.Volume, error) {
	return query(ctx, m, class, capability.List, func(j *job, p volume.VolumeLister, _ capability.StorageClass) (list []volume.Volume, err error) {
		err = j.call("list", nil, volume.SecretRef{}, func(ctx context.Context, _ volume.Secret) (err error) {
			list, err = p.ListVolumes(ctx, volume.ListVolumesRequest{})
			return err
		})
		return list, err
	})
}

// ListSnapshots returns every snapshot of a class's driver, with the list secret of that driver's default snapshot class.
func (m *Manager) ListSnapshots(ctx context.Context, class string) ([]volume.Snapshot, error) {
	return query(ctx, m, class, capability.SnapshotList, func(j *job, p volume.SnapshotLister, c capability.StorageClass) (list []volume.Snapshot, err error) {
		var secret volume.SecretRef
		if snapshots, err := m.scope(ctx).Catalog.SnapshotClass("", c.Driver()); err == nil {
			resolved, err := params.ForSnapshot(false, snapshots.Parameters, params.Names{Object: "list", Name: "list", Namespace: "default"})
			if err != nil {
				return nil, refusef(volume.ErrInvalid, "class %q: %v", snapshots.Name, err)
			}
			secret = volume.SecretRef(resolved.List)
		}
		err = j.call("list-snapshots", nil, secret, func(ctx context.Context, secret volume.Secret) (err error) {
			list, err = p.ListSnapshots(ctx, volume.ListSnapshotsRequest{Secret: secret})
			return err
		})
		return list, err
	})
}

// Capacity returns the bytes that are free for new volumes of a class on this node.
func (m *Manager) Capacity(ctx context.Context, class string) (int64, error) {
	return query(ctx, m, class, capability.Capacity, func(j *job, p volume.CapacityReporter, c capability.StorageClass) (free int64, err error) {
		resolved, err := params.Check(c.Provisioner, c.Parameters)
		if err != nil {
			return 0, refusef(volume.ErrInvalid, "class %q: %v", c.Name, err)
		}
		node, err := m.nodeInfo(j.ctx, c.Driver())
		if err != nil {
			return 0, err
		}
		err = j.call("capacity", nil, volume.SecretRef{}, func(ctx context.Context, _ volume.Secret) (err error) {
			free, err = p.Capacity(ctx, volume.CapacityRequest{Parameters: resolved.Parameters, Topology: node.Topology})
			return err
		})
		return free, err
	})
}

// query asks a class's plugin something that concerns no one volume, and so waits for no turn but its own.
func query[P volume.VolumePlugin, T any](ctx context.Context, m *Manager, name string, f capability.Feature,
	ask func(*job, P, capability.StorageClass) (T, error),
) (none T, err error) {
	defer func() { err = failure(string(f), fmt.Sprintf("%.128s", name), harmless(err)) }()
	if err := m.usable(ctx); err != nil {
		return none, err
	}
	class, err := m.scope(ctx).Catalog.StorageClass(name)
	if err != nil {
		return none, volume.Refuse(err)
	}
	if err := m.allow(ctx, class, f); err != nil {
		return none, err
	}
	v := newVol("")
	v.Use = &use{Plugin: class.Driver(), Spec: &volume.Spec{}}
	m.locked(func() { m.pin(v) })
	var answer T
	err = m.run(ctx, v, func(j *job) error {
		defer context.AfterFunc(ctx, func() { j.cancel(nil) })() // there is no outcome to learn
		p, err := pluginAs[P](j)
		if err == nil {
			answer, err = ask(j, p, class)
		}
		return err
	})
	if err != nil {
		return none, err
	}
	return answer, nil
}
