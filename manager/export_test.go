package manager

import (
	"context"
	"encoding/json"
	"time"

	"github.com/volkit/volkit/manager/internal/record"
)

const (
	NoteLife      = lateMountWindow
	FormatVersion = record.FormatVersion
)

// WithHooks returns cfg with its clock and the wrapper of its commits and calls replaced, where they are not nil.
func WithHooks(cfg Config, now func() time.Time, around func(what string, do func() error) error) Config {
	cfg.now, cfg.around = now, around
	return cfg
}

// Records counts the volumes that m keeps a record of, in use or not.
func Records(m *Manager) (n int) {
	m.volumes.each(func(*volumeEntry) { n++ })
	return n
}

// EditAsset changes the stored record of an asset, as an earlier release might have written it.
func EditAsset(m *Manager, kind AssetKind, name string, edit func(record map[string]json.RawMessage)) error {
	rec, _ := m.assets.find(record.Kind(kind), name)
	change := record.SetAsset(record.AssetName(rec.Kind, name), &rec)
	keys := map[string]json.RawMessage{}
	err := json.Unmarshal(change.Value, &keys)
	if err != nil {
		return err
	}
	edit(keys)
	if change.Value, err = json.Marshal(keys); err != nil {
		return err
	}
	return m.db.Wait(context.Background(), m.db.Write(change))
}

// RotatedOut is the second half of RotateSnapshots: it returns the delete of each snapshot that newest pushes out.
func (m *Manager) RotatedOut(newest string, keep int) (deletes []func(context.Context) error) {
	for _, a := range m.assets.rotatedOut(newest, keep) {
		deletes = append(deletes, func(ctx context.Context) error { return m.provisioner.delete(ctx, a, deleteRotated) })
	}
	return deletes
}
