package manager

import (
	"reflect"
	"slices"
	"time"

	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/manager/internal/view"
	"github.com/volkit/volkit/volume"
)

// This file has every change to the state of a holder or a volume. docs/architecture.md draws both.

// holderState is where a holder is in its life. Only its phase is stored: restore gives the state after a restart.
type holderState int

const (
	// holderAdmitted is on record, and no operation has worked for it, so forgetting it undoes everything.
	holderAdmitted holderState = iota
	// holderFound is holderAdmitted for a target that was in place already. A workload
	// may be running on it, so from its first record on it is not to be undone.
	holderFound
	// holderAcquiring has been worked for. A definite failure undoes it.
	holderAcquiring
	// holderInDoubt has work that nobody took delivery of, or whose outcome is unknown. A repeat resumes
	// it, and does not end it by failing. Only a release, or the end of the grace period, ends it.
	holderInDoubt
	// holderReady has been confirmed by the kernel. It stays ready while its mount is broken or repaired.
	holderReady
	// holderReleasing is owed an unpublish.
	holderReleasing
	// holderUnpublished no longer keeps its volume up. The last ones stay until the
	// volume is down, so that there is a name under which to repeat or force their release.
	holderUnpublished
	// holderGone has left the table.
	holderGone
)

func (s holderState) phase() record.Phase {
	switch s {
	case holderAdmitted, holderAcquiring, holderInDoubt:
		return record.Acquiring
	case holderFound, holderReady:
		return record.Ready
	}
	return record.Releasing
}

// volumeState follows from a volume's record and its holders.
type volumeState int

const (
	// volumeAbsent has nothing to remember, and no record.
	volumeAbsent volumeState = iota
	// volumeDown is neither held, staged nor attached. Its record keeps a size, or where a mount may arrive late.
	volumeDown
	// volumeInUse has a holder that needs it attached and staged.
	volumeInUse
	// volumeTearingDown has none, and is owed an unstage, a detach or the removal of its directory.
	volumeTearingDown
	// volumeDamaged has lost its own record or a holder's. It may have holders that we do not know, so it is never torn down.
	volumeDamaged
)

func (s volumeState) isUp() bool { return s != volumeAbsent && s != volumeDown }

func (v *volumeEntry) stateLocked() volumeState {
	switch {
	case v.Damaged:
		return volumeDamaged
	case v.Down && len(v.holders) == 0 && len(v.Former) == 0 && v.Size == nil:
		return volumeAbsent
	case v.Down:
		return volumeDown
	case v.idleLocked():
		return volumeTearingDown
	}
	return volumeInUse
}

func (v *volumeEntry) idleLocked() bool { return len(v.holders) == len(v.unpublished) }

// setStateLocked is the one place that writes a holder's state, and keeps all that follows from it in step.
func (t *volumeTable) setStateLocked(h *holder, state holderState) {
	v := h.volume
	if h.state == holderUnpublished {
		v.unpublished = without(v.unpublished, h)
	}
	h.state = state
	switch state {
	case holderUnpublished:
		v.unpublished = append(v.unpublished, h)
	case holderGone:
		t.unindexLocked(h)
	}
	if h.Phase != state.phase() || state == holderGone {
		h.Phase = state.phase()
		v.markUnsavedLocked(h)
	}
}

// restartGraceLocked gives a holder that is acquiring a whole grace period from now.
func (t *volumeTable) restartGraceLocked(h *holder) {
	h.Since = t.now()
	h.volume.markUnsavedLocked(h)
}

// restore takes in a stored volume, and allows for whatever may have happened after it was written.
// One commit thus covers all the calls of an Acquire or a Release: only a ready holder vouches for its steps.
func (t *volumeTable) restore(stored *record.StoredVolume) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.entryLocked(stored.Name.Key)
	v.Volume = stored.Volume
	v.serial = stored.Name.Serial
	t.lastSerial = max(t.lastSerial, v.serial)

	vouched := false
	for _, rec := range stored.Holders {
		h := &holder{Holder: rec, volume: v, state: holderInDoubt}
		switch rec.Phase {
		case record.Ready:
			h.state = holderReady
			h.inUse = true
		case record.Releasing:
			h.state = holderReleasing
		}
		if h.Publish.State != record.Done {
			h.MayMountLate = true // the crash may have come in the middle of a call
		}
		if h.state == holderReady && h.Publish.State == record.Done {
			vouched = true
		} else {
			h.Publish.State = record.InDoubt
		}
		t.indexLocked(h)
	}
	for _, step := range []*record.Step{&v.Attach, &v.Stage} {
		if !v.Down && (!vouched || step.State == record.None) {
			step.State = record.InDoubt
		}
	}
	if len(stored.DropUnreadable) > 0 {
		v.Damaged = true
		v.markUnsavedLocked(nil)
		t.saveLocked(v, stored.DropUnreadable...)
	}
}

// acquireCall is one call of Acquire, from its admission until it returns.
type acquireCall struct {
	holder *holder
	// returned is guarded by the table's mu, as the operation may outlive the call.
	returned bool
}

// admitLocked makes req a holder, pins its volume, and queues the intent.
// For a holder that is ready it writes nothing, unless its options have changed.
func (t *volumeTable) admitLocked(req *acquireRequest) *acquireCall {
	v := t.entryLocked(req.key)
	v.pins++
	h := t.holderLocked(req.id)
	switch {
	case h == nil:
		h = t.addHolderLocked(v, req)
	case isReleasing(h):
		h.inUse = false
		h.Retry = nil
		t.setStateLocked(h, holderAcquiring)
	}
	if h.Phase == record.Acquiring {
		t.restartGraceLocked(h)
	}
	if h.Options != req.options {
		h.Options = req.options
		v.markUnsavedLocked(h)
	}
	if v.Down || v.Damaged {
		v.Usage = req.usage
		v.Down = false
		v.Damaged = false
		v.Retry = nil
		v.markUnsavedLocked(h)
	}
	if req.attachment != nil && !reflect.DeepEqual(req.attachment, v.ExternalAttachment) {
		v.ExternalAttachment = req.attachment
		v.markUnsavedLocked(h)
	}
	t.clock++
	h.lastAcquire = t.clock
	h.acquirers++
	t.saveLocked(v)
	return &acquireCall{holder: h}
}

func (t *volumeTable) addHolderLocked(v *volumeEntry, req *acquireRequest) *holder {
	h := &holder{volume: v, Holder: record.Holder{HolderID: req.id, Target: req.target, ForkPath: req.forkPath}}
	if view.Possible(req.options.OfView()) {
		h.ViewPath = record.ViewPath(v.key, req.id, req.options.Access)
	}
	state := holderAdmitted
	if req.targetInPlace {
		h.Publish.State = record.InDoubt
		h.adopted = true
		if isFork(h) || v.formerIndexLocked(h.Target) < 0 { // otherwise it is a mount of ours that came late
			state = holderFound
			h.inUse = true
		}
	}
	t.indexLocked(h)
	t.setStateLocked(h, state)
	return h
}

// beginAttempt is the start of an operation that acquires h. It fails if h has been released since it was admitted.
func (t *volumeTable) beginAttempt(h *holder) (first bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case isReleasing(h):
		return false, errReleased
	case h.state == holderAdmitted:
		t.setStateLocked(h, holderAcquiring)
		return true, nil
	case h.state == holderFound:
		t.setStateLocked(h, holderReady)
		return true, nil
	}
	return false, nil
}

// cancelAdoption makes h an ordinary newcomer: what was found at its target was a holder on its way out.
func (t *volumeTable) cancelAdoption(h *holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h.Publish.State = record.None
	h.inUse = false
	h.adopted = false
	h.volume.markUnsavedLocked(h)
	if h.state == holderReady {
		t.setStateLocked(h, holderAcquiring)
	}
}

// markUnmounted shows a ready holder as broken for as long as it takes to mount it again. It counts as no failure.
func (t *volumeTable) markUnmounted(h *holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if isReady(h) && !h.adopted && h.Retry == nil {
		h.Retry = &retry.State{Error: "it is being mounted again"}
	}
}

// markPublished records a publish that the kernel has confirmed. It reports whether that only adopted a mount which was there.
func (t *volumeTable) markPublished(h *holder, step record.Step) (adopted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	adopted = h.adopted
	h.adopted = false
	h.Publish = step
	h.volume.markUnsavedLocked(h)
	return adopted
}

// attemptOutcome is what an operation that acquires has left to do.
type attemptOutcome int

const (
	attemptEnded attemptOutcome = iota
	attemptMadeReady
	attemptMustBeUndone
	// attemptOvertaken means that the holder was released meanwhile, and that release does the teardown.
	attemptOvertaken
)

// endAttempt moves a holder on after an attempt to mount it has ended with err.
func (t *volumeTable) endAttempt(call *acquireCall, err error) attemptOutcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := call.holder
	otherCalls := h.acquirers
	if !call.returned {
		otherCalls--
	}
	switch {
	case isReleasing(h):
		return attemptOvertaken
	case isReady(h): // a repeat, whose failure does not end it
	case err == nil && h.acquirers > 0:
		h.Since = time.Time{}
		t.setStateLocked(h, holderReady)
		return attemptMadeReady
	case err == nil || volume.MayHaveHappened(err):
		t.setStateLocked(h, holderInDoubt)
		t.restartGraceLocked(h)
	case h.state == holderAcquiring && otherCalls == 0:
		h.Retry = &retry.State{Cause: err.Error()}
		t.setStateLocked(h, holderReleasing)
		return attemptMustBeUndone
	}
	return attemptEnded
}

// finishAcquire ends a call that succeeded, and returns its holder and the volume's usage as they are.
func (t *volumeTable) finishAcquire(call *acquireCall) (holder, *record.Usage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leaveLocked(call)
	h := call.holder
	h.inUse = true
	return *h, h.volume.Usage
}

// abandonAcquire ends a call that failed, so that a holder whose path nobody got does not stay for good.
// forgotten says that nothing had been done for it. needsTeardown says that a release had left the volume up for its sake.
func (t *volumeTable) abandonAcquire(call *acquireCall) (forgotten, needsTeardown bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leaveLocked(call)
	h := call.holder
	v := h.volume
	if h.acquirers > 0 || h.inUse || isReleasing(h) {
		return false, false
	}
	defer t.saveLocked(v)
	if h.state != holderAdmitted {
		if h.state == holderReady {
			t.setStateLocked(h, holderInDoubt)
		}
		t.restartGraceLocked(h)
		return false, false
	}
	t.forgetLocked(h)
	untouched := len(v.holders) == 0 && !v.lock.Held() && v.Attach.State == record.None && v.Stage.State == record.None
	if untouched {
		v.Down = true
		v.ExternalAttachment = nil
	}
	return true, !untouched && v.idleLocked()
}

func (t *volumeTable) leaveLocked(call *acquireCall) {
	call.returned = true
	t.clock++
	call.holder.lastAcquire = t.clock
	call.holder.acquirers--
}

// beginReleaseLocked queues the intent to release h. It stands whatever follows.
func (t *volumeTable) beginReleaseLocked(h *holder) {
	if isReleasing(h) {
		return
	}
	if h.Retry != nil {
		h.Retry = &retry.State{Cause: h.Retry.Error}
	}
	t.setStateLocked(h, holderReleasing)
	t.lastRelease = t.saveLocked(h.volume)
}

// reviveLocked makes holders again of the former ones that match and whose
// late mount could not be undone, so that they can be forced like any other.
func (t *volumeTable) reviveLocked(match func(record.HolderID) bool) {
	for _, v := range t.volumes {
		for _, f := range v.Former {
			if v.Retry == nil || !match(f.HolderID) || t.holderLocked(f.HolderID) != nil {
				continue
			}
			h := &holder{volume: v, Holder: record.Holder{HolderID: f.HolderID, Target: f.Target}}
			v.Down = false
			t.indexLocked(h)
			t.setStateLocked(h, holderInDoubt)
		}
	}
}

// markUnpublished follows the unpublish of a holder, unless it has been acquired again meanwhile.
func (t *volumeTable) markUnpublished(h *holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.state == holderReleasing {
		t.setStateLocked(h, holderUnpublished)
	}
}

// forgetUnpublished ends the holders of v that are unpublished, and returns them.
func (t *volumeTable) forgetUnpublished(v *volumeEntry) []*holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	gone := slices.Clone(v.unpublished)
	for _, h := range gone {
		t.forgetLocked(h)
	}
	return gone
}

const (
	// lateMountWindow is how long Reconcile looks for a mount from a call whose outcome was never learnt.
	lateMountWindow = time.Hour
	// maxFormer bounds a record. A late mount beyond it is reported as a leftover instead of being undone.
	maxFormer = 256
)

// forgetLocked ends a holder, and leaves a note of its target if the plugin may not be done with it.
func (t *volumeTable) forgetLocked(h *holder) {
	t.setStateLocked(h, holderGone)
	v := h.volume
	note := record.FormerTarget{HolderID: h.HolderID, Target: h.Target}
	if i := v.formerIndexLocked(h.Target); i >= 0 {
		note = v.Former[i]
		v.Former = slices.Delete(v.Former, i, i+1)
	}
	if h.Miscounted && !v.Down {
		note.Miscounted = true
	}
	if h.MayMountLate {
		note.Until = t.now().Add(lateMountWindow)
	}
	if !note.Miscounted && note.Until.IsZero() {
		return
	}
	if len(v.Former) >= maxFormer {
		v.Former = v.Former[1:]
	}
	v.Former = append(v.Former, note)
}

func (v *volumeEntry) formerIndexLocked(target string) int {
	return slices.IndexFunc(v.Former, func(f record.FormerTarget) bool { return f.Target == target })
}

// expireFormer drops the notes whose time has passed. A miscount matters until the volume is unstaged.
func (t *volumeTable) expireFormer(v *volumeEntry, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := len(v.Former)
	v.Former = slices.DeleteFunc(v.Former, func(f record.FormerTarget) bool {
		return now.After(f.Until) && (v.Down || !f.Miscounted)
	})
	if len(v.Former) != before {
		v.markUnsavedLocked(nil)
	}
}

// markDown ends a teardown, unless a newcomer has arrived or a step is still owed.
func (t *volumeTable) markDown(v *volumeEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v.Down || !v.idleLocked() || v.Attach.State != record.None || v.Stage.State != record.None {
		return
	}
	former := slices.DeleteFunc(v.Former, func(f record.FormerTarget) bool { return f.Until.IsZero() })
	v.Volume = record.Volume{Usage: v.Usage, Staging: v.Staging, Former: former, Size: v.Size, Down: true}
	v.markUnsavedLocked(nil)
}

// clearDamage lets a damaged volume be torn down. With writeOff, its steps count as undone with no call to the plugin.
func (t *volumeTable) clearDamage(v *volumeEntry, writeOff bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v.Damaged = false
	if writeOff {
		v.Attach = record.Step{}
		v.Stage = record.Step{}
	}
	v.markUnsavedLocked(nil)
}
