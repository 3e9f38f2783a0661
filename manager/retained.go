package manager

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/volkit/volkit/manager/internal/record"
)

// Retained is a volume or snapshot that a delete has forgotten, and whose data may still be in the storage system.
type Retained struct {
	// Asset is as it was when it was deleted.
	Asset
	Deleted time.Time `json:"deleted"`
	// Reason says why its data was kept.
	Reason string `json:"reason"`
}

// Retained lists what deletes have left behind, oldest first, until it is adopted or dismissed.
func (m *Manager) Retained() []Retained {
	t := m.assets
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []Retained{} // in JSON, never null
	for _, rec := range t.retained {
		list = append(list, Retained{Asset: describeAsset(&rec), Deleted: rec.RetainedAt, Reason: rec.RetainedBecause})
	}
	slices.SortFunc(list, func(a, b Retained) int { return cmp.Or(a.Deleted.Compare(b.Deleted), cmp.Compare(a.Handle, b.Handle)) })
	return list
}

// Dismiss takes what has that handle off the list of Retained, and reports whether it was on it.
// It deletes no data. An empty driver stands for any.
func (m *Manager) Dismiss(ctx context.Context, driver, handle string) (bool, error) {
	if err := m.checkOpen(ctx); err != nil {
		return false, opError("dismiss", handle, err)
	}
	ticket := m.assets.dismiss(driver, handle)
	return ticket != 0, opError("dismiss", handle, m.db.Wait(ctx, ticket))
}

func (t *assetTable) dismiss(driver, handle string) record.Ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	var changes []record.Change
	for name, rec := range t.retained {
		if rec.Handle == handle && (driver == "" || driver == rec.Plugin) {
			delete(t.retained, name)
			changes = append(changes, record.SetAsset(name, nil))
		}
	}
	if len(changes) == 0 {
		return 0
	}
	return t.db.Write(changes...)
}

// retainLocked notes that a's data stays. Its record is queued before that of the delete, which therefore
// never reaches the disk without it, and is not waited for, as on a full disk its second copy may find no room.
func (t *assetTable) retainLocked(a *asset, reason string) {
	a.kept = &Kept{Driver: a.Plugin, Handle: a.Handle, Key: a.Key, Reason: reason}
	if a.Handle == "" {
		return
	}
	rec := a.Asset
	rec.Phase = record.Retained
	rec.Name = cmp.Or(rec.Replaces, rec.Name)
	rec.Retry = nil
	rec.RetainedAt = t.cfg.now()
	rec.RetainedBecause = reason
	t.retained[rec.StoredName()] = rec
	t.db.Write(record.SetAsset(rec.StoredName(), &rec))
}

// findRetained returns the record that a volume had when it was deleted.
func (t *assetTable) findRetained(plugin, handle string) (record.Asset, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, found := t.retained[record.RetainedName(record.KindVolume, plugin, handle)]
	return rec, found
}
