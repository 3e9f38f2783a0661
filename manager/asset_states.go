package manager

import (
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/members"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/volume"
)

// This file has every change to the state of an asset:
//
//	creating ──► ready ──► deleting ──► gone
//	   │           ▲──────────┘ ▲         ▲
//	   │     a refused delete   │         │
//	   ├────────────────────────┘         │  a delete, or a reply that is of no use
//	   └──────────────────────────────────┘  a first create that certainly did nothing

// joinCreate counts a caller in for the asset that req names. If there is none it adds planned, or without one returns nil.
func (t *assetTable) joinCreate(req assetRequest, planned *record.Asset) (*asset, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.assets[record.AssetName(req.kind, req.name)]
	switch {
	case a == nil && planned == nil:
		return nil, nil
	case a == nil:
		if err := t.checkSourcesLocked(planned); err != nil {
			return nil, err
		}
		if err := t.checkOwnDirectoryLocked(planned); err != nil {
			return nil, err
		}
		a = &asset{Asset: *planned}
		a.Created = t.cfg.now().UTC()
		a.Workload = req.workload
		a.Labels, _ = labels.Apply(nil, req.labels, nil) // create has checked them
		a.Kind = req.kind
		a.Name = req.name
		a.RequestDigest = req.digest
		a.Phase = record.Creating
		t.saveLocked(a)
	case a.Phase == record.Damaged:
		return nil, errAssetDamaged
	case a.Phase == record.Deleting || a.Orphaned:
		return nil, verdict.Postponef(volume.ErrConflict, "the %s of that name is still being deleted", a.Kind)
	case req.class != "" && req.class != a.ClassName:
		return nil, verdict.Refusef(volume.ErrConflict, "a %s of that name exists in class %q; choose another name", a.Kind, a.ClassName)
	case req.workload == "" && a.Workload != "":
		return nil, verdict.Refusef(volume.ErrConflict, "a %s of that name exists, and ends with workload %q; choose another name", a.Kind, a.Workload)
	case req.workload != a.Workload:
		return nil, verdict.Refusef(volume.ErrConflict, "a %s of that name exists, and does not end with workload %q; choose another name", a.Kind, req.workload)
	case a.RequestDigest != req.digest || a.Kind != req.kind:
		if why := req.differs(&a.Asset); why != "" {
			return nil, verdict.Refusef(volume.ErrConflict, "a %s of that name exists %s", a.Kind, why)
		}
	}
	next, err := labels.Apply(a.Labels, req.labels, nil)
	if err != nil {
		return nil, err
	}
	if !maps.Equal(next, a.Labels) {
		a.Labels = next
		t.saveLocked(a)
	}
	a.callers++
	return a, nil
}

// checkOwnDirectoryLocked refuses a volume that the driver would put where another is, named or retained, of whatever class.
func (t *assetTable) checkOwnDirectoryLocked(rec *record.Asset) error {
	place := params.PlaceOf(rec.Parameters, rec.Handle)
	if place.IsZero() {
		return nil
	}
	shares := func(other *record.Asset) bool {
		return other.Kind == record.KindVolume && other.Plugin == rec.Plugin && place.Overlaps(params.PlaceOf(other.Parameters, other.Handle))
	}
	for _, other := range t.assets {
		if shares(&other.Asset) {
			return verdict.Refusef(volume.ErrConflict, "class %q makes a path from a template, and volume %q is there, so they would share their data; "+
				"choose another name, or a class whose template holds ${pv.metadata.name}", rec.ClassName, other.Name)
		}
	}
	for _, other := range t.retained {
		if other.Handle != rec.Handle && shares(&other) {
			return verdict.Refusef(volume.ErrConflict, "class %q makes a path from a template, and the retained volume %q is there, so they would share their data; "+
				"adopt its handle %q to have it back, dismiss that if its data has gone, or choose another name", rec.ClassName, other.Name, other.Handle)
		}
	}
	return nil
}

// adoptLocked adds a volume that exists already, and takes it off the list of the retained.
func (t *assetTable) adoptLocked(rec record.Asset) (*asset, error) {
	named := t.assets[record.AssetName(rec.Kind, rec.Name)]
	owner := t.byVolumeKey[rec.VolumeKey]
	switch {
	case owner != nil && owner == named && owner.Phase == record.Ready && owner.ClassName == rec.ClassName:
		return owner, nil
	case owner != nil:
		return nil, verdict.Refusef(volume.ErrConflict, "handle %q is volume %q of class %q already; rename that, or use it as it is", rec.Handle, owner.Name, owner.ClassName)
	case named != nil:
		return nil, verdict.Refusef(volume.ErrConflict, "a volume of that name exists; choose another name")
	}
	if err := t.checkOwnDirectoryLocked(&rec); err != nil {
		return nil, err
	}
	a := &asset{Asset: rec, sent: true}
	changes := []record.Change{a.changeLocked()}
	// A snapshot belongs to one volume. Those of a handle that was rolled back from go with that handle.
	if successor := t.byLineage[rec.VolumeKey]; successor != nil {
		t.unindexLocked(successor)
		successor.FormerKeys = slices.DeleteFunc(slices.Clone(successor.FormerKeys), func(key string) bool { return key == rec.VolumeKey })
		t.indexLocked(successor)
		changes = append(changes, successor.changeLocked())
	}
	retainedName := record.RetainedName(rec.Kind, rec.Plugin, rec.Handle)
	if _, wasRetained := t.retained[retainedName]; wasRetained {
		delete(t.retained, retainedName)
		changes = append(changes, record.SetAsset(retainedName, nil))
	}
	a.ticket = t.db.Write(changes...)
	t.indexLocked(a)
	return a, nil
}

// swapLocked is the instant of a rollback: standIn takes old's name and all that goes with it, and old turns to deleting.
// size is what old had when the rollback began.
func (t *assetTable) swapLocked(old, standIn *asset, size int64) error {
	switch {
	case standIn.Replaces == "" && !standIn.gone:
		return nil // a repeat beside this call has done it
	case standIn.gone || standIn.Phase != record.Ready, old.gone || old.Phase != record.Ready || old.Replaces != "":
		return errDeletedMeanwhile
	case old.Spec.Capacity != size || t.volumes.readKey(old.VolumeKey).size.StorageOwed():
		return verdict.Postponef(volume.ErrConflict, "the volume is being expanded; repeat the rollback after that")
	}
	if err := t.checkNotNeededLocked(old); err != nil {
		return err
	}
	if err := t.volumes.reserveForDelete(old.VolumeKey, old.Name); err != nil {
		return err
	}
	t.unindexLocked(old)
	t.unindexLocked(standIn)
	standIn.Replaces = ""
	standIn.RequestDigest = old.RequestDigest
	standIn.Policy = old.Policy
	standIn.Created = old.Created
	standIn.Labels = old.Labels
	standIn.Workload = old.Workload
	standIn.Orphaned = old.Orphaned
	standIn.lastCreate = old.lastCreate
	standIn.FormerKeys = slices.DeleteFunc(slices.Clone(old.VolumeKeys()), func(key string) bool { return len(t.snapshotsByKey[key]) == 0 })
	standIn.Origin = old.OriginalSource()

	old.Replaces = old.Name
	old.Phase = record.Deleting
	old.Workload = ""
	old.FormerKeys = nil
	t.moveLocked(move{standIn, old.Name}, move{old, standIn.Name})
	return nil
}

// checkSourcesLocked checks that nothing which rec is made from has begun to go since it was planned, and notes a source that is still growing.
func (t *assetTable) checkSourcesLocked(rec *record.Asset) error {
	for _, key := range rec.SourceKeys {
		if source := t.byVolumeKey[key]; source != nil && source.Phase == record.Deleting {
			return verdict.Refusef(volume.ErrConflict, "volume %q is being deleted", source.Name)
		}
		if size := t.volumes.readKey(key).size; size.StorageOwed() || size.FilesystemOwed() {
			rec.SourceGrowing = true
		}
	}
	if rec.FromSnapshot == "" {
		return nil
	}
	snapshot := t.assets[record.AssetName(record.KindSnapshot, rec.FromSnapshot)]
	if snapshot == nil || snapshot.Phase != record.Ready {
		return verdict.Refusef(volume.ErrConflict, "snapshot %q is being deleted", rec.FromSnapshot)
	}
	return nil
}

// joinSnapshot counts a caller in for a snapshot or a group that exists.
func (t *assetTable) joinSnapshot(name string) (*asset, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.assets[record.AssetName(record.KindSnapshot, name)]
	switch {
	case a == nil:
		return nil, volume.Refuse(fmt.Errorf("snapshot %.128q: %w", name, volume.ErrNotFound))
	case a.Phase == record.Damaged:
		return nil, errAssetDamaged
	case a.Phase == record.Deleting:
		return nil, verdict.Refusef(volume.ErrConflict, "snapshot %q is being deleted", name)
	}
	a.callers++
	return a, nil
}

// deleteMode says who wants an asset deleted.
type deleteMode int

const (
	deleteRequested deleteMode = iota
	deleteForced
	// deleteExpired is the manager's own, and does nothing to an asset that no longer expires.
	deleteExpired
	// deleteRotated does nothing to a snapshot that has been named by hand meanwhile.
	deleteRotated
)

// joinDelete counts a caller in and records that a is to go, unless something needs it or it has gone already.
func (t *assetTable) joinDelete(a *asset, mode deleteMode) (joined bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.gone || mode == deleteExpired && !a.expiresLocked() || mode == deleteRotated && !a.Rotated {
		return false, nil
	}
	if mode == deleteExpired {
		a.pollAt = t.cfg.now().Add(maxPoll)
	}
	force := mode == deleteForced
	if err := t.checkDeletableLocked(a, force); err != nil {
		return false, err
	}
	if a.VolumeKey != "" {
		if err := t.volumes.reserveForDelete(a.VolumeKey, a.Name); err != nil {
			return false, err
		}
	}
	if force || a.Phase == record.Creating && t.copierOf(&a.Asset) != nil {
		a.lock.Interrupt(oplock.Normal)
	}
	switch {
	case a.Phase == record.Damaged:
		t.retainLocked(a, "its record was damaged")
		a.gone = true
	case a.Phase == record.Deleting:
	case a.Handle == "":
		a.Policy = capability.Delete // nobody has seen it, so there is nothing to retain
	case !a.expiresLocked():
		a.phaseBeforeDelete = a.Phase
	}
	a.Phase = record.Deleting
	a.callers++
	t.saveLocked(a)
	return true, nil
}

// checkNotNeededLocked refuses while something is being made from a.
func (t *assetTable) checkNotNeededLocked(a *asset) error {
	for other := range t.unfinished {
		if other.needsLocked(a) {
			return verdict.Postponef(volume.ErrConflict, "%s %q is still being made from it; finish or delete that first", other.Kind, other.Name)
		}
	}
	return nil
}

func (t *assetTable) checkDeletableLocked(a *asset, force bool) error {
	if err := t.checkNotNeededLocked(a); err != nil {
		return err
	}
	switch {
	case force:
		return nil
	case a.Phase == record.Damaged:
		return errAssetDamaged
	}
	return checkOwnsItsData(&a.Asset)
}

// needsLocked reports whether a's create may still have to be repeated, and then needs source.
func (a *asset) needsLocked(source *asset) bool {
	if a.Phase != record.Creating && a.Handle != "" {
		return false
	}
	if source.Kind == record.KindVolume {
		return slices.Contains(a.SourceKeys, source.VolumeKey)
	}
	return a.FromSnapshot == source.Name
}

// leave counts a caller out. If the last one has failed before any create was sent, the asset is forgotten.
func (t *assetTable) leave(a *asset, failed bool) (forgotten bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a.callers--
	a.lastCreate = t.volumes.tick()
	if a.Replaces != "" && a.Phase != record.Deleting { // a repeat of the rollback may still want it
		a.pollAt = t.cfg.now().Add(t.cfg.GracePeriod)
	}
	if !failed || a.sent || a.gone || a.callers > 0 {
		return false
	}
	a.gone = true
	t.saveLocked(a)
	return true
}

// beginCreate reports whether a's create has to be sent, and whether for the first time.
// To delete what may or may not have been created, the name is resolved or the create repeated, which gives the handle.
func (t *assetTable) beginCreate(a *asset) (send, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	needsHandle := a.Phase == record.Deleting && a.Handle == "" && a.sent
	if a.gone || a.Phase != record.Creating && !needsHandle {
		return false, false
	}
	first = !a.sent
	a.sent = true
	return true, first
}

// volumeCreated stores a create's reply, and returns why it is of no use, if it is not.
func (t *assetTable) volumeCreated(a *asset, made createdVolume) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byVolumeKey[made.key] != nil || slices.Contains(a.SourceKeys, made.key) {
		return t.disownLocked(a, made.spec.Handle)
	}
	a.Spec = made.spec
	a.Handle = made.spec.Handle
	a.VolumeKey = made.key
	if made.unusable != nil {
		return t.rejectLocked(a, made.unusable)
	}
	if a.Phase == record.Creating {
		a.Phase = record.Ready
	}
	if a.Phase == record.Ready && made.growth != nil {
		t.saveWithSizeLocked(a, made.usage, made.growth)
	} else {
		t.saveLocked(a)
	}
	return nil
}

// snapshotCreated is volumeCreated for a snapshot or a group.
func (t *assetTable) snapshotCreated(a *asset, made volume.GroupSnapshot) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.Handle == "" {
		for _, other := range t.assets {
			if other.Kind == a.Kind && other.Plugin == a.Plugin && other.Handle == made.ID {
				return t.disownLocked(a, made.ID)
			}
		}
	}
	a.Handle = made.ID
	a.pollAt = t.cfg.now().Add(maxPoll)
	matched, err := members.Match(made.Members, a.Sources)
	a.Snapshots = matched
	a.Unmatched = nil
	if err != nil {
		a.Unmatched = members.IDs(made.Members)
		moreToCome := !made.Ready && len(made.Members) < len(a.Sources)
		if !moreToCome {
			return t.rejectLocked(a, err)
		}
	}
	if a.Phase == record.Creating && made.Ready {
		a.Phase = record.Ready
	}
	t.saveLocked(a)
	return nil
}

// rejectLocked turns to deleting an asset that was made, and is not what was asked for.
func (t *assetTable) rejectLocked(a *asset, why error) error {
	a.Phase = record.Deleting
	a.Policy = capability.Delete
	a.Retry = &retry.State{Cause: why.Error()}
	a.failure = volume.Refuse(why)
	t.saveLocked(a)
	return a.failure
}

// disownLocked forgets an asset whose reply has the id of another. Deleting it would delete the other.
func (t *assetTable) disownLocked(a *asset, id string) error {
	a.gone = true
	a.failure = volume.Refuse(fmt.Errorf("the driver answered with %q, which is another %s", id, a.Kind))
	t.saveLocked(a)
	return a.failure
}

// markNotCreated forgets an asset of which the plugin certainly has nothing.
func (t *assetTable) markNotCreated(a *asset, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a.gone = true
	a.failure = why
	t.saveLocked(a)
}

// markDeleted ends a delete. keptBecause is "" if the data has gone too.
// With the lock of a's volume it also drops any growth that the volume was owed.
func (t *assetTable) markDeleted(a *asset, keptBecause string, hasVolumeLock bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if keptBecause != "" {
		t.retainLocked(a, keptBecause)
	}
	a.gone = true
	if hasVolumeLock {
		t.saveWithSizeLocked(a, nil, nil)
	} else {
		t.saveLocked(a)
	}
}

// markSucceeded clears the record of earlier failures.
func (t *assetTable) markSucceeded(a *asset) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.Retry != nil && !a.gone {
		a.Retry = nil
		t.saveLocked(a)
	}
}

// markFailed records a failure, for Reconcile to retry. But a first delete that certainly did nothing is taken back, and then after is nil.
func (t *assetTable) markFailed(a *asset, err error) (before, after *retry.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before = a.Retry
	if a.phaseBeforeDelete != "" && !volume.MayHaveHappened(err) {
		a.Phase = a.phaseBeforeDelete
	} else {
		after = before.After(retry.Failure{Err: err, Time: t.cfg.now()})
		a.Retry = after
	}
	a.phaseBeforeDelete = ""
	t.saveLocked(a)
	return before, after
}
