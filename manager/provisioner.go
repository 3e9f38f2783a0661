package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// provisioner keeps the assets: the volumes and snapshots that were created under this root.
//
// It is built like the node's side. A call records its intent under mu, and an assetOperation then makes
// the calls under the asset's own lock. The changes of an asset's state are in asset_states.go.
//
// It depends on the volume table, and never the other way: mu is taken before the table's, and an asset's lock before any volume's.
type provisioner struct {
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

// asset is an asset in memory. Its kind, key and plugin never change. All else but its lock is guarded by provisioner.mu.
type asset struct {
	record.Asset
	lock   oplock.Lock
	ticket record.Ticket // of its last save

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

	// gone says that it has left the provisioner. failure is why, if not by request, and kept is set if its data stays.
	gone    bool
	failure error
	kept    *Kept
}

func newProvisioner(e *env, volumes *volumeTable, stored []record.Asset) *provisioner {
	p := &provisioner{
		env:            e,
		volumes:        volumes,
		assets:         map[string]*asset{},
		retained:       map[string]record.Asset{},
		unfinished:     map[*asset]bool{},
		byVolumeKey:    map[string]*asset{},
		byLineage:      map[string]*asset{},
		byWorkload:     assetSets{},
		snapshotsByKey: assetSets{},
	}
	for _, rec := range stored {
		if rec.Phase == record.Retained {
			p.retained[rec.StoredName()] = rec
		} else {
			p.indexLocked(&asset{Asset: rec, sent: true})
		}
	}
	return p
}

// indexLocked brings the maps, and the volume table's note of a delete, into line with a.
// Before a change to a's name, workload or former keys, call unindexLocked.
func (p *provisioner) indexLocked(a *asset) {
	p.unindexLocked(a)
	if a.VolumeKey != "" {
		deletingAs := ""
		if !a.gone && (a.Phase == record.Deleting || a.Replaces != "") {
			deletingAs = a.Name
		}
		p.volumes.setDeleting(a.VolumeKey, deletingAs)
	}
	if a.gone {
		return
	}
	p.assets[record.AssetName(a.Kind, a.Name)] = a
	if a.Phase != record.Ready || a.expiresLocked() {
		p.unfinished[a] = true
	}
	if a.VolumeKey != "" {
		p.byVolumeKey[a.VolumeKey] = a
	}
	if a.Workload != "" {
		p.byWorkload.add(a.Workload, a)
	}
	if a.Kind != record.KindVolume {
		for _, key := range a.SourceKeys {
			p.snapshotsByKey.add(key, a)
		}
	} else if a.Replaces == "" {
		for _, key := range a.VolumeKeys() {
			p.byLineage[key] = a
		}
	}
}

func (p *provisioner) unindexLocked(a *asset) {
	deleteIfIs(p.assets, record.AssetName(a.Kind, a.Name), a)
	delete(p.unfinished, a)
	deleteIfIs(p.byVolumeKey, a.VolumeKey, a)
	p.byWorkload.remove(a.Workload, a)
	for _, key := range a.SourceKeys {
		p.snapshotsByKey.remove(key, a)
	}
	for _, key := range a.VolumeKeys() {
		deleteIfIs(p.byLineage, key, a)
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
func (p *provisioner) moveLocked(moves ...move) {
	var changes []record.Change
	for _, m := range moves {
		changes = append(changes, record.SetAsset(m.asset.StoredName(), nil))
		p.unindexLocked(m.asset)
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
	ticket := p.volumes.saveName(moves[0].asset.VolumeKey, moves[0].to, changes)
	for _, m := range moves {
		m.asset.ticket = ticket
		p.indexLocked(m.asset)
	}
}

func (p *provisioner) saveLocked(a *asset) {
	a.ticket = p.db.Write(a.changeLocked())
	p.indexLocked(a)
}

// saveWithSizeLocked also replaces the size of a's volume, in the same commit.
func (p *provisioner) saveWithSizeLocked(a *asset, usage *record.Usage, size *record.Size) {
	a.ticket = p.volumes.saveSize(a.VolumeKey, usage, size, a.changeLocked())
	p.indexLocked(a)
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

func (p *provisioner) read(a *asset) assetFacts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return assetFacts{Asset: a.Asset, ticket: a.ticket, gone: a.gone, failure: a.failure, kept: a.kept}
}

// lookUp returns nil if there is no asset of that name.
func (p *provisioner) lookUp(kind record.Kind, name string) *asset {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.assets[record.AssetName(kind, name)]
}

// find returns a copy of an asset's record.
func (p *provisioner) find(kind record.Kind, name string) (rec record.Asset, exists bool) {
	a := p.lookUp(kind, name)
	if a == nil {
		return rec, false
	}
	return p.read(a).Asset, true
}

// createdVolume is find by a volume's key.
func (p *provisioner) createdVolume(key string) (rec record.Asset, exists bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.byVolumeKey[key]
	if a == nil {
		return rec, false
	}
	return a.Asset, true
}

// list describes the assets that match, in order. match is called under mu.
func (p *provisioner) list(match func(*asset) bool) []Asset {
	p.mu.Lock()
	defer p.mu.Unlock()
	var list []Asset
	for _, a := range p.assets {
		if match(a) {
			list = append(list, p.describeLocked(a))
		}
	}
	slices.SortFunc(list, compareAssets)
	return list
}

// schedules returns the assets that Reconcile can work on.
func (p *provisioner) schedules() map[*asset]schedule {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := map[*asset]schedule{}
	for a := range p.unfinished {
		if a.Phase != record.Damaged {
			all[a] = a.scheduleLocked()
		}
	}
	return all
}

// volumeGrew stores a volume's new size in its asset, if it was created here.
func (p *provisioner) volumeGrew(key string, size *record.Size) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.byVolumeKey[key]
	if a == nil {
		return
	}
	a.Spec = a.Spec.Clone()
	a.Spec.Capacity = size.Confirmed
	p.saveWithSizeLocked(a, nil, size)
}

// assetRequest is what tells one create from another.
type assetRequest struct {
	kind        record.Kind
	name, class string
	digest      string
	// differs says why an existing asset of another digest does not serve, or "" if it does. It is called under mu.
	differs func(*record.Asset) string
	// labels are added, also by a repeat. workload is record.Asset.Workload, on which a repeat must agree.
	labels   map[string]string
	workload string
	// plan returns the record of a new asset. It may do I/O, and calls nothing that changes anything.
	plan func() (record.Asset, error)
}

// create returns the asset that req names once it is made, or for a snapshot cut. It plans and records it first, if there is none.
func (p *provisioner) create(ctx context.Context, req assetRequest) (record.Asset, error) {
	if err := cmp.Or(p.checkOpen(ctx), checkName("name", req.name)); err != nil {
		return record.Asset{}, err
	}
	if _, err := labels.Apply(nil, req.labels, nil); err != nil {
		return record.Asset{}, err
	}
	a, err := p.joinCreate(req, nil)
	if a == nil && err == nil {
		var planned record.Asset
		planned, err = req.plan()
		if err != nil {
			return record.Asset{}, err
		}
		a, err = p.joinCreate(req, &planned)
	}
	if err != nil {
		return record.Asset{}, err
	}
	return p.awaitCreate(ctx, a)
}

var errDeletedMeanwhile = verdict.Postponef(volume.ErrConflict, "it was deleted meanwhile")

// awaitCreate is advance for a caller that wants the asset to exist.
func (p *provisioner) awaitCreate(ctx context.Context, a *asset) (record.Asset, error) {
	if err := p.advance(ctx, a, false); err != nil {
		return record.Asset{}, err
	}
	now := p.read(a)
	if now.gone || now.Phase == record.Deleting {
		return record.Asset{}, cmp.Or(now.failure, errDeletedMeanwhile)
	}
	return now.Asset, nil
}

// advance takes a as far as its phase asks, for a caller that is counted in a.callers.
func (p *provisioner) advance(ctx context.Context, a *asset, force bool) error {
	now := p.read(a)
	err := p.db.Wait(ctx, now.ticket)
	if err == nil && now.Phase != record.Ready {
		var t *task
		t, err = p.startTask(ctx, ctx, &a.lock, claimFor(force))
		if err == nil {
			err = p.runOperation(t, a, force)
		}
	}
	forgotten := p.leave(a, err != nil)
	if forgotten {
		return verdict.NoEffect(err)
	}
	p.events.wakeRun()
	return err
}

func claimFor(force bool) oplock.Claim {
	if force {
		return oplock.Claim{Priority: oplock.Forced}
	}
	return oplock.Claim{}
}

// newKey makes the name that a driver is sent. It has the form of Kubernetes' names, which drivers are tested with.
func newKey(prefix string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}
