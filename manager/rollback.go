package manager

import (
	"context"
	"fmt"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// Rollback gives a created volume the content of one of its snapshots, on any class that can restore. The volume keeps its
// name, labels, size and snapshots, and gets a new handle: ask Volume for its spec again. One that is held gives volume.ErrConflict.
//
// The snapshot is restored into a new volume, which takes the name in one commit, and then the old one is deleted under its
// class's policy. So after a failure or a crash the name leads to the old data or the new, and Reconcile clears up the other.
func (m *Manager) Rollback(ctx context.Context, name, snapshot string) (Asset, error) {
	a, err := m.rollback(ctx, name, snapshot)
	return a, opError("rollback", name, err)
}

func (m *Manager) rollback(ctx context.Context, name, snapshot string) (Asset, error) {
	p := m.provisioner
	if err := m.checkOpen(ctx); err != nil {
		return Asset{}, err
	}
	if _, err := m.Volume(name); err != nil {
		return Asset{}, err
	}
	old := m.assets.lookUp(record.KindVolume, name)
	if old == nil {
		return Asset{}, errDeletedMeanwhile
	}
	before := m.assets.read(old).Asset
	m.finishReleasesBeforeDelete(ctx, before.VolumeKey)
	if err := m.volumes.checkUnused(before.VolumeKey); err != nil {
		return Asset{}, err
	}
	if err := m.checkNoUnknownUse(before.VolumeKey); err != nil {
		return Asset{}, err
	}
	source, err := p.rollbackSource(ctx, &before, snapshot)
	if err != nil {
		return Asset{}, err
	}

	// The stand-in's name follows from what it is made of, so that a repeat joins a restore that is under way.
	digest := record.Digest(before.Key, source.content.Snapshot, fmt.Sprint(before.Spec.Capacity))
	standInName := fmt.Sprintf("%.128s (rollback %s)", name, digest[:12])
	_, err = p.create(ctx, assetRequest{
		kind:    record.KindVolume,
		name:    standInName,
		digest:  digest,
		differs: func(*record.Asset) string { return "already; rename it" },
		plan:    func() (record.Asset, error) { return p.planRollback(ctx, &before, source) },
	})
	if err != nil {
		return Asset{}, err
	}
	standIn := m.assets.lookUp(record.KindVolume, standInName)
	if standIn == nil {
		return Asset{}, errDeletedMeanwhile
	}

	rolledBack, err := m.assets.edit(ctx, func(t *assetTable) (*asset, error) { return standIn, t.swapLocked(old, standIn, before.Spec.Capacity) })
	switch {
	case err == nil:
		m.discard(ctx, old)
	case !volume.MayHaveHappened(err):
		m.discard(ctx, standIn)
	}
	return rolledBack, err
}

// discard deletes the volume that a rollback has left over. If that fails it stays on record, for Reconcile.
func (m *Manager) discard(ctx context.Context, a *asset) {
	if _, err := m.deleteExpired(ctx, a); err != nil {
		m.log.Warn("what a rollback has left over is yet to be deleted", logging.Error(err))
	}
}

// rollbackSource finds a snapshot of the volume. For a group it finds the volume's own member.
func (p *provisioner) rollbackSource(ctx context.Context, v *record.Asset, snapshot string) (*contentSource, error) {
	isOwn := func(key string) bool { return slices.Contains(v.VolumeKeys(), key) }
	if group, exists := p.table.find(record.KindSnapshot, snapshot); exists && group.Kind == record.KindGroupSnapshot {
		snapshot = fmt.Sprintf("%s/%d", snapshot, max(slices.IndexFunc(group.SourceKeys, isOwn), 0))
	}
	source, err := p.snapshotSource(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	if !isOwn(source.volumeKey) {
		return nil, verdict.Invalidf("snapshot %q is of another volume (%s); to use its content, create a volume from it", snapshot, specName(source.spec))
	}
	return source, nil
}

// planRollback plans a volume like old, from source.
func (p *provisioner) planRollback(ctx context.Context, old *record.Asset, source *contentSource) (record.Asset, error) {
	class, err := p.findClass(ctx, old.ClassName, *old.Class)
	if err != nil {
		return record.Asset{}, err
	}
	if err := p.allow(ctx, classAsApplied(class, old.Spec), capability.Create, capability.Restore); err != nil {
		return record.Asset{}, err
	}
	if where := unfilledTemplate(old); where != "" {
		return record.Asset{}, verdict.Refusef(volume.ErrConflict, "it was created without the metadata that fills in the template of %s, "+
			"so a restore might overwrite the others of class %q; create a new volume from the snapshot instead", where, old.ClassName)
	}
	rec := record.Asset{
		Replaces:        old.Name,
		Key:             newKey("pvc"),
		Namespace:       old.Namespace,
		Plugin:          old.Plugin,
		ClassName:       old.ClassName,
		Class:           old.Class,
		Policy:          capability.Delete, // until it has the name, it holds nothing that the snapshot does not
		Secret:          old.Secret,
		AttributesClass: old.AttributesClass,
		Mutable:         old.Mutable,
		Topology:        old.Topology,
		Requisite:       old.Requisite,
		Spec:            old.Spec.Clone(),
	}
	rec.Parameters = params.ForSuccessor(old.Parameters, rec.Key)
	rec.Spec.Handle = ""
	rec.Spec.Attributes = nil
	rec.Spec.Topology = nil
	rec.Spec.Capacity = max(old.Spec.Capacity, source.size)
	return rec, source.applyTo(&rec)
}
