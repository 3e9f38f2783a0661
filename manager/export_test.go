package manager

import (
	"context"
	"encoding/json"
	"time"

	"github.com/volkit/volkit/internal/store"
)

const (
	NoteLife      = noteLife
	FormatVersion = formatVersion
)

// WithHooks returns cfg with its clock and the wrapper of its commits and calls replaced, where they are not nil.
func WithHooks(cfg Config, now func() time.Time, around func(what string, do func() error) error) Config {
	cfg.now, cfg.around = now, around
	return cfg
}

// Records counts the volumes that m keeps a record of, in use or not.
func Records(m *Manager) (n int) {
	m.locked(func() { n = len(m.volumes) })
	return n
}

// EditAsset changes the stored record of an asset, as an earlier release might have written it.
func EditAsset(m *Manager, kind AssetKind, name string, edit func(record map[string]json.RawMessage)) error {
	key := store.Key{Bucket: assetsBucket, Name: assetName(kind, name)}
	record := map[string]json.RawMessage{}
	var err error
	m.locked(func() {
		err = json.Unmarshal(change(key.Bucket, key.Name, &m.assets[key.Name].assetRecord, false).Value, &record)
	})
	if err != nil {
		return err
	}
	edit(record)
	return m.store.Wait(context.Background(), m.store.Write(change(key.Bucket, key.Name, &record, false)))
}
