package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// LabelRequest changes the labels of an asset. Removing one that it does not have is no error.
type LabelRequest struct {
	// Kind defaults to KindVolume.
	Kind   AssetKind
	Name   string
	Set    map[string]string
	Remove []string
}

// Label changes the record alone, so the volume may be held. An asset can have 64 labels. A key
// has 1 to 256 bytes and no "=", a value up to 1,024, and both are UTF-8 text without NUL.
func (m *Manager) Label(ctx context.Context, req LabelRequest) (Asset, error) {
	kind := record.Kind(cmp.Or(req.Kind, KindVolume))
	changed, err := m.assets.edit(ctx, func(t *assetTable) (*asset, error) {
		a, err := t.findEditableLocked(kind, req.Name)
		if err != nil {
			return nil, err
		}
		next, err := labels.Apply(a.Labels, req.Set, req.Remove)
		if err != nil || maps.Equal(next, a.Labels) {
			return a, err
		}
		a.Labels = next
		t.saveLocked(a)
		return a, nil
	})
	return changed, opError("label", req.Name, err)
}

// Rename changes the record alone, so the volume may be held, and its holders keep their names and paths.
// A name that is taken gives volume.ErrConflict. Repeating the last rename of an asset succeeds.
func (m *Manager) Rename(ctx context.Context, kind AssetKind, from, to string) (Asset, error) {
	renamed, err := m.assets.edit(ctx, func(t *assetTable) (*asset, error) { return t.renameLocked(record.Kind(kind), from, to) })
	return renamed, opError("rename", from, err)
}

func (t *assetTable) renameLocked(kind record.Kind, from, to string) (*asset, error) {
	if err := checkAssetName(kind, to); err != nil {
		return nil, err
	}
	taken := t.assets[record.AssetName(kind, to)]
	a, err := t.findEditableLocked(kind, from)
	switch {
	case errors.Is(err, volume.ErrNotFound) && taken != nil && taken.FormerName == from:
		return taken, nil
	case err != nil || taken == a:
		return a, err
	case taken != nil:
		return nil, verdict.Refusef(volume.ErrConflict, "a %s named %q exists; choose another name", taken.Kind, to)
	}
	if a.Kind != record.KindVolume { // a restore knows its snapshot by name
		if err := t.checkNotNeededLocked(a); err != nil {
			return nil, err
		}
	}
	a.FormerName = from
	a.Rotated = false // it has been named by hand
	t.moveLocked(move{a, to})
	return a, nil
}

// edit runs change under mu, and returns the asset once what it has saved is on disk.
func (t *assetTable) edit(ctx context.Context, change func(*assetTable) (*asset, error)) (Asset, error) {
	if err := t.checkOpen(ctx); err != nil {
		return Asset{}, err
	}
	t.mu.Lock()
	a, err := change(t)
	t.mu.Unlock()
	if err != nil {
		return Asset{}, err
	}
	if err := t.db.Wait(ctx, t.read(a).ticket); err != nil {
		return Asset{}, err
	}
	return t.describe(a), nil
}

func (t *assetTable) findEditableLocked(kind record.Kind, name string) (*asset, error) {
	a, err := t.findLocked(kind, name)
	switch {
	case err != nil:
		return nil, err
	case a.Phase == record.Damaged:
		return nil, errAssetDamaged
	case a.Phase == record.Deleting || a.Replaces != "":
		return nil, verdict.Refusef(volume.ErrConflict, "%s %q is being deleted", a.Kind, name)
	}
	return a, nil
}

func checkAssetName(kind record.Kind, name string) error {
	if kind != record.KindVolume && strings.Contains(name, "/") {
		return verdict.Invalidf(`a snapshot's name cannot hold "/", which marks a member of a group`)
	}
	return checkName("name", name)
}

// saveName gives the volume under key the name that Status shows, in one commit with changes.
func (t *volumeTable) saveName(key, name string, changes []record.Change) record.Ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.volumes[key]
	if v == nil || v.Usage.Plugin == "" {
		return t.db.Write(changes...)
	}
	usage := *v.Usage
	usage.Spec = usage.Spec.Clone()
	usage.Spec.Name = name
	v.Usage = &usage
	v.markUnsavedLocked(nil)
	return t.saveLocked(v, changes...)
}
