package manager

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
)

// assetTable keeps the assets in memory: the volumes and snapshots that were created under this root. Its mutex never
// spans I/O. The changes of an asset's state are in asset_states.go.
//
// It depends on the volume table, and never the other way: mu is taken before that table's, and an asset's lock before any volume's.
type assetTable struct {
	*env
	volumes *volumeTable

	mu       sync.Mutex
	assets   map[string]*asset       // by record.AssetName
	retained map[string]record.Asset // by record.RetainedName

	// Indexes of assets, which indexLocked keeps.
	unfinished     map[*asset]bool   // those that are not ready, or that expire
	byVolumeKey    map[string]*asset // the volumes whose handle is known
	byLineage      map[string]*asset // those that have a name, also by their former keys
	byWorkload     assetSets         // the volumes that end with one
	snapshotsByKey assetSets         // by the keys of their sources
	byLabel        assetSets         // by labels.Terms

	lastTimedName time.Time
}

// assetSets has no empty set.
type assetSets map[string]map[*asset]bool

func (s assetSets) add(key string, a *asset) {
	if s[key] == nil {
		s[key] = map[*asset]bool{}
	}
	s[key][a] = true
}

func (s assetSets) remove(key string, a *asset) {
	delete(s[key], a)
	if len(s[key]) == 0 {
		delete(s, key)
	}
}

// asset is an asset in memory. Its kind, key and plugin never change. All else but its lock is guarded by assetTable.mu.
type asset struct {
	record.Asset
	lock   oplock.Lock
	ticket record.Ticket // of its last save

	// terms are those under which byLabel has it.
	terms []string
	// callers counts the calls that are waiting for it. While there is one, Reconcile's report leaves it out.
	callers int
	// sent says that a create may have reached the plugin.
	sent bool
	// phaseBeforeDelete is the phase to return to if a delete certainly does nothing.
	phaseBeforeDelete record.Phase
	// lastCreate is the volume table's clock when a caller last left it, so that Prune can tell which came after it began.
	lastCreate uint64
	// pollAt is when to ask again about a snapshot that is not ready, or to try again to delete what expires.
	pollAt time.Time

	// gone says that it has left the table. failure is why, if not by request, and kept is set if its data stays.
	gone    bool
	failure error
	kept    *Kept
}

func newAssetTable(e *env, volumes *volumeTable, stored []record.Asset) *assetTable {
	t := &assetTable{
		env:            e,
		volumes:        volumes,
		assets:         map[string]*asset{},
		retained:       map[string]record.Asset{},
		unfinished:     map[*asset]bool{},
		byVolumeKey:    map[string]*asset{},
		byLineage:      map[string]*asset{},
		byWorkload:     assetSets{},
		snapshotsByKey: assetSets{},
		byLabel:        assetSets{},
	}
	stored, superseded := record.WithoutFormerNames(stored)
	for _, rec := range superseded {
		e.log.Warn("dropping a record that has another name by now", slog.String("name", rec.Name))
		e.db.Write(record.SetAsset(rec.StoredName(), nil))
	}
	for _, rec := range stored {
		if rec.Phase == record.Retained {
			t.retained[rec.StoredName()] = rec
		} else {
			t.indexLocked(&asset{Asset: rec, sent: true})
		}
	}
	return t
}

// indexLocked brings the maps, and the volume table's note of a delete, into line with a.
// Before a change to a's name, workload or former keys, call unindexLocked.
func (t *assetTable) indexLocked(a *asset) {
	t.unindexLocked(a)
	if a.VolumeKey != "" {
		deletingAs := ""
		if !a.gone && (a.Phase == record.Deleting || a.Replaces != "") {
			deletingAs = a.Name
		}
		t.volumes.setDeleting(a.VolumeKey, deletingAs)
	}
	if a.gone {
		return
	}
	t.assets[record.AssetName(a.Kind, a.Name)] = a
	if a.Phase != record.Ready || a.expiresLocked() {
		t.unfinished[a] = true
	}
	if a.VolumeKey != "" {
		t.byVolumeKey[a.VolumeKey] = a
	}
	a.terms = labels.Terms(a.Labels)
	for _, term := range a.terms {
		t.byLabel.add(term, a)
	}
	if a.Workload != "" {
		t.byWorkload.add(a.Workload, a)
	}
	if a.Kind != record.KindVolume {
		for _, key := range a.SourceKeys {
			t.snapshotsByKey.add(key, a)
		}
	} else if a.Replaces == "" {
		for _, key := range a.VolumeKeys() {
			t.byLineage[key] = a
		}
	}
}

func (t *assetTable) unindexLocked(a *asset) {
	deleteIfIs(t.assets, record.AssetName(a.Kind, a.Name), a)
	delete(t.unfinished, a)
	deleteIfIs(t.byVolumeKey, a.VolumeKey, a)
	t.byWorkload.remove(a.Workload, a)
	for _, term := range a.terms {
		t.byLabel.remove(term, a)
	}
	for _, key := range a.SourceKeys {
		t.snapshotsByKey.remove(key, a)
	}
	for _, key := range a.VolumeKeys() {
		deleteIfIs(t.byLineage, key, a)
	}
}

func deleteIfIs(index map[string]*asset, key string, a *asset) {
	if index[key] == a {
		delete(index, key)
	}
}

// move gives an asset another name.
type move struct {
	asset *asset
	to    string
}

// moveLocked saves assets under other names, in one commit. They may be taking each other's.
func (t *assetTable) moveLocked(moves ...move) {
	var changes []record.Change
	for _, m := range moves {
		changes = append(changes, record.SetAsset(m.asset.StoredName(), nil))
		t.unindexLocked(m.asset)
	}
	for _, m := range moves {
		a := m.asset
		a.Name = m.to
		if a.Spec != nil {
			a.Spec = a.Spec.Clone()
			a.Spec.Name = m.to
		}
		changes = append(changes, a.changeLocked()) // of two changes to one key, the later counts
	}
	ticket := t.volumes.saveName(moves[0].asset.VolumeKey, moves[0].to, changes)
	for _, m := range moves {
		m.asset.ticket = ticket
		t.indexLocked(m.asset)
	}
}

func (t *assetTable) saveLocked(a *asset) {
	a.ticket = t.db.Write(a.changeLocked())
	t.indexLocked(a)
}

// saveWithSizeLocked also replaces the size of a's volume, in the same commit.
func (t *assetTable) saveWithSizeLocked(a *asset, usage *record.Usage, size *record.Size) {
	a.ticket = t.volumes.saveSize(a.VolumeKey, usage, size, a.changeLocked())
	t.indexLocked(a)
}

func (a *asset) changeLocked() record.Change {
	stored := &a.Asset
	if a.gone {
		stored = nil
	}
	return record.SetAsset(record.AssetName(a.Kind, a.Name), stored)
}

// assetFacts is an asset as of one instant.
type assetFacts struct {
	record.Asset
	ticket  record.Ticket
	gone    bool
	failure error
	kept    *Kept
}

func (t *assetTable) read(a *asset) assetFacts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return assetFacts{Asset: a.Asset, ticket: a.ticket, gone: a.gone, failure: a.failure, kept: a.kept}
}

// lookUp returns nil if there is no asset of that name.
func (t *assetTable) lookUp(kind record.Kind, name string) *asset {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.assets[record.AssetName(kind, name)]
}

// find returns a copy of an asset's record.
func (t *assetTable) find(kind record.Kind, name string) (rec record.Asset, exists bool) {
	a := t.lookUp(kind, name)
	if a == nil {
		return rec, false
	}
	return t.read(a).Asset, true
}

// createdVolume is find by a volume's key.
func (t *assetTable) createdVolume(key string) (rec record.Asset, exists bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.byVolumeKey[key]
	if a == nil {
		return rec, false
	}
	return a.Asset, true
}

// list describes the assets that match, in order. match is called under mu.
func (t *assetTable) list(match func(*asset) bool) []Asset {
	t.mu.Lock()
	defer t.mu.Unlock()
	var list []Asset
	for _, a := range t.assets {
		if match(a) {
			list = append(list, t.describeLocked(a))
		}
	}
	slices.SortFunc(list, compareAssets)
	return list
}

// schedules returns the assets that Reconcile can work on.
func (t *assetTable) schedules() map[*asset]schedule {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := map[*asset]schedule{}
	for a := range t.unfinished {
		if a.Phase != record.Damaged {
			all[a] = a.scheduleLocked()
		}
	}
	return all
}

// volumeGrew stores a volume's new size in its asset, if it was created here.
func (t *assetTable) volumeGrew(key string, size *record.Size) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.byVolumeKey[key]
	if a == nil {
		return
	}
	a.Spec = a.Spec.Clone()
	a.Spec.Capacity = size.Confirmed
	t.saveWithSizeLocked(a, nil, size)
}
