package manager

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Some assets are deleted with nobody asking: a volume whose workload has ended, and what a rollback has left over.

// expiresLocked reports whether Reconcile is to delete a, now or once nobody holds it.
func (a *asset) expiresLocked() bool { return a.Orphaned || a.Replaces != "" }

// orphan records that the volumes made for a workload are to go, and returns them. It spares those that have been asked for since the
// table's clock read asked. The record is queued before any release of the workload's, so a crash cannot keep one and lose the other.
func (t *assetTable) orphan(workload string, asked uint64) []*asset {
	t.mu.Lock()
	defer t.mu.Unlock()
	var orphans []*asset
	for a := range t.byWorkload[workload] {
		if a.lastCreate > asked || asked != math.MaxUint64 && a.callers > 0 {
			continue
		}
		orphans = append(orphans, a)
	}
	for _, a := range orphans {
		if !a.Orphaned {
			a.Orphaned = true
			t.saveLocked(a)
		}
	}
	return orphans
}

// orphansHeldBy returns those of the holders' volumes whose workload has ended, each once.
func (t *assetTable) orphansHeldBy(holders []*holder) []*asset {
	t.mu.Lock()
	defer t.mu.Unlock()
	var orphans []*asset
	for _, h := range holders {
		a := t.byVolumeKey[h.volume.key]
		if a != nil && a.Orphaned && !slices.Contains(orphans, a) {
			orphans = append(orphans, a)
		}
	}
	return orphans
}

// workloads returns those for which a volume was made, and that have not ended.
func (t *assetTable) workloads() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var names []string
	for workload, assets := range t.byWorkload {
		for a := range assets {
			if !a.Orphaned {
				names = append(names, workload)
				break
			}
		}
	}
	return names
}

// deleteExpired deletes an asset that expires. It is no error if something still needs it: Reconcile tries again.
func (m *Manager) deleteExpired(ctx context.Context, a *asset) (deleted bool, _ error) {
	p := m.provisioner
	now := m.assets.read(a)
	if err := m.db.Wait(ctx, now.ticket); err != nil {
		return false, err
	}
	if now.VolumeKey != "" {
		m.finishReleasesBeforeDelete(ctx, now.VolumeKey)
	}
	joined, err := m.assets.joinDelete(a, deleteExpired)
	if !joined {
		m.events.wakeRun()
		if errors.Is(err, volume.ErrConflict) {
			return false, nil
		}
		return false, err
	}
	err = p.advance(ctx, a, false)
	return m.assets.read(a).gone, err
}

// deleteOrphans ends ReleaseWorkload.
func (m *Manager) deleteOrphans(ctx context.Context, orphans []*asset, opts releaseOptions) error {
	var errs []error
	for _, a := range orphans {
		gone, err := m.deleteOrphan(ctx, a, opts)
		errs = append(errs, err)
		if err == nil && !gone && opts.waiting != nil {
			opts.waiting(m.assets.read(a).Name)
		}
	}
	return verdict.HadEffect(errors.Join(errs...))
}

// deleteOrphan is deleteExpired for a release, whose options hear of the outcome.
func (m *Manager) deleteOrphan(ctx context.Context, a *asset, opts releaseOptions) (gone bool, _ error) {
	_, err := m.deleteExpired(ctx, a)
	now := m.assets.read(a)
	if now.gone && opts.deleted != nil {
		opts.deleted(now.Name)
	}
	if now.kept != nil && opts.kept != nil {
		opts.kept(*now.kept)
	}
	if err != nil {
		return now.gone, fmt.Errorf("deleting volume %q: %w", now.Name, err)
	}
	return now.gone, nil
}
