package volumetest

import (
	"cmp"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// These checks use few volumes, as each one that is mounted may cost a mkfs.

func checkCreate(r *rig) {
	like, name := r.needs(capability.Create), newName()
	first := like.create(name, volume.Source{})
	same := func() {
		if again := like.create(name, volume.Source{}); again.spec.Handle != first.spec.Handle {
			r.failf("one name gave the handles %q and %q", first.spec.Handle, again.spec.Handle)
		}
	}
	r.scene = "on repeating CreateVolume"
	same()
	r.scene = ""
	if other := like.create(newName(), volume.Source{}); other.spec.Handle == first.spec.Handle {
		r.failf("two names gave the one handle %q", first.spec.Handle)
	}
	h := first.newHolder()
	text := h.fill("kept")
	r.scene = "on repeating CreateVolume in a new instance"
	r.start()
	same()
	h.acquire()
	h.reads("a holder", text)
	h.release()
}

// fill writes text to a volume that is down, and leaves it down.
func (h *holder) fill(text string) string {
	h.acquire()
	text = h.write("the holder", text)
	h.release()
	return text
}

func checkDelete(r *rig) {
	like, name := r.needs(capability.Create), newName()
	v := like.create(name, volume.Source{})
	text := v.newHolder().fill("deleted")
	r.scene = "in a new instance"
	r.start()
	r.do(v.deletion())
	r.scene = "on repeating DeleteVolume"
	r.do(v.deletion())
	r.scene = "for a handle that was never issued"
	r.do(like.with(volume.Volume{Handle: unknownID}).deletion())

	r.scene = "after DeleteVolume and a CreateVolume of the same name"
	h := like.create(name, volume.Source{}).newHolder()
	h.acquire()
	if got, _ := h.read(); text != "" && got == text {
		r.failf("the old data came back")
	}
	h.release()
}

// lists checks that a list has each of want once, and none of unwanted. Whatever else it has is not the suite's.
func (r *rig) lists(method string, got, want, unwanted []string) {
	for _, id := range slices.Concat(want, unwanted) {
		n, times := len(got)-len(slices.DeleteFunc(slices.Clone(got), func(s string) bool { return s == id })), 0
		if slices.Contains(want, id) {
			times = 1
		}
		if n != times {
			r.failf("%s shows %q %d times, not %d", method, id, n, times)
		}
	}
}

func checkList(r *rig) {
	like := r.needs(capability.Create, capability.List)
	a, b := like.own(), like.own()
	both := []string{a.spec.Handle, b.spec.Handle}
	r.lists("ListVolumes", like.listVolumes(), both, nil)
	r.do(b.deletion())
	r.scene = "after DeleteVolume, in a new instance"
	r.start()
	r.lists("ListVolumes", like.listVolumes(), both[:1], both[1:])
}

func checkListSnapshots(r *rig) {
	like := r.needs(capability.Snapshot, capability.SnapshotList)
	a, b := like.own(), r.newVolume().own()
	both := []string{a.snapshot(newName()).ID, b.snapshot(newName()).ID}
	r.lists("ListSnapshots", a.listSnapshots(volume.ListSnapshotsRequest{}), both, nil)
	r.lists("ListSnapshots by ID", a.listSnapshots(volume.ListSnapshotsRequest{ID: both[0]}), both[:1], both[1:])
	r.lists("ListSnapshots by volume", a.listSnapshots(volume.ListSnapshotsRequest{Volume: b.spec.Handle}), both[1:], both[:1])
	r.do(b.snapshotDeletion(both[1]))
	r.scene = "after DeleteSnapshot, in a new instance"
	r.start()
	r.lists("ListSnapshots", a.listSnapshots(volume.ListSnapshotsRequest{}), both[:1], both[1:])
}

// expand grows the storage, twice over, and reports whether the node has to follow.
func (v *vol) expand(size int64) (onNode bool) {
	var got volume.ExpandVolumeResult
	for range 2 {
		v.r.do(v.expansion(size, &got))
		if got.Size != 0 && got.Size < size {
			v.r.failf("ExpandVolume returned %d bytes, and %d were asked for", got.Size, size)
		}
		onNode = onNode || got.NodeExpand
		v.r.scene = "on repeating ExpandVolume"
	}
	v.spec.Capacity, v.r.scene = cmp.Or(got.Size, size), "after ExpandVolume"
	return onNode
}

// grew checks a volume that had the total before. One that already was above the new size is
// not the volume's own, but that of a filesystem that it shares.
func (h *holder) grew(before int64, text string) (total int64) {
	h.reads("the holder", text)
	total = h.stats().Bytes.Total
	if before > 0 && before < h.spec.Capacity && total <= before {
		h.r.failf("the volume was grown to %d bytes, and its total in Stats went from %d to %d", h.spec.Capacity, before, total)
	}
	return total
}

func checkExpand(r *rig) {
	h := r.needs(capability.Expand).own().newHolder()
	h.acquire()
	text, before, small := h.write("the holder", "kept"), h.stats().Bytes.Total, h.size()
	h.release()
	onNode := h.expand(2 * small)
	h.acquire()
	if onNode {
		r.do(h.nodeExpansion(), h.nodeExpansion())
	}
	grown := h.grew(before, text)
	h.release()

	r.scene = "after ExpandVolume was asked for the old size"
	var got volume.ExpandVolumeResult
	// A refusal is as good as doing nothing.
	if r.try(r.ctx, h.expansion(small, &got)) == nil && got.Size != 0 && got.Size < h.spec.Capacity {
		r.failf("the volume shrank from %d bytes to %d", h.spec.Capacity, got.Size)
	}
	h.acquire()
	h.reads("the holder", text)
	if total := h.stats().Bytes.Total; grown <= h.spec.Capacity && total < grown {
		r.failf("its total in Stats shrank from %d bytes to %d", grown, total)
	}
	h.release()
}

func checkExpandOnline(r *rig) {
	h := r.needs(capability.Expand, capability.ExpandOnline).own().newHolder()
	// A plugin that makes no claim may turn either call down.
	willing := func(s step) bool { return h.answer(capability.ExpandOnline).Verdict == capability.Yes || r.allowed(s) }
	h.acquire()
	text, before, size := h.write("the holder", "kept"), h.stats().Bytes.Total, 2*h.size()
	var first volume.ExpandVolumeResult
	if willing(h.expansion(size, &first)) {
		if onNode := h.expand(size) || first.NodeExpand; !onNode {
			h.grew(before, text)
		} else if willing(h.nodeExpansion()) {
			r.do(h.nodeExpansion(), h.nodeExpansion())
			h.grew(before, text)
		}
	}
	h.reads("the holder", text)
	h.reads("the holder", h.write("the holder", "more"))
	h.release()
}

func checkSnapshot(r *rig) {
	v, name := r.needs(capability.Snapshot).own(), newName()
	first := v.snapshot(name)
	if other := v.snapshot(newName()); other.ID == first.ID {
		r.failf("two names gave the one ID %q", first.ID)
	}
	for _, r.scene = range []string{"on repeating CreateSnapshot", "on repeating CreateSnapshot in a new instance"} {
		if again := v.snapshot(name); again.ID != first.ID {
			r.failf("one name gave the IDs %q and %q", first.ID, again.ID)
		}
		r.start()
	}
	r.scene = ""
	r.do(v.snapshotDeletion(first.ID))
	r.scene = "on repeating DeleteSnapshot"
	r.do(v.snapshotDeletion(first.ID))
	r.scene = "for an ID that was never issued"
	r.do(v.snapshotDeletion(unknownID))
}

func checkRestore(r *rig) {
	origin, name := r.needs(capability.Create, capability.Snapshot, capability.Restore).own().newHolder(), newName()
	text := origin.fill("before the snapshot")
	snapshot := origin.snapshot(name)
	origin.fill("after the snapshot")
	origin.snapshot(name) // a repeat must not take it anew
	origin.spec.Capacity = max(origin.spec.Capacity, snapshot.Size)
	checkCopy(origin, volume.Source{Snapshot: snapshot.ID}, text, origin.snapshotDeletion(snapshot.ID))
}

func checkClone(r *rig) {
	origin := r.needs(capability.Create, capability.Clone).own().newHolder()
	checkCopy(origin, volume.Source{Volume: origin.spec.Handle}, origin.fill("original"), origin.deletion())
}

// checkCopy makes a volume from a source that holds text, uses it beside its origin, and then deletes the source.
func checkCopy(origin *holder, source volume.Source, text string, deletion step) {
	r, name := origin.r, newName()
	h := origin.create(name, source).newHolder()
	if h.spec.Handle == origin.spec.Handle {
		r.failf("the copy has the handle of its origin")
	}
	r.scene = "with the copy mounted beside its origin"
	origin.acquire()
	h.acquire()
	h.reads("the copy", text)
	kept := origin.write("the origin", "the origin's own")
	h.reads("the copy", text)
	text = h.write("the copy", "the copy's own")
	origin.reads("the origin", kept)
	r.do(origin.down()...)
	h.release()

	r.scene = "after CreateVolume was repeated and the source deleted"
	if again := origin.create(name, source); again.spec.Handle != h.spec.Handle {
		r.broke(ruleCreate, "one name gave the handles %q and %q", h.spec.Handle, again.spec.Handle)
	}
	// Some storage keeps a source for as long as it has copies.
	if r.allowed(deletion) && r.try(r.ctx, origin.creation(newName(), source, new(volume.Volume))) == nil {
		r.broke(ruleMissingSource, "CreateVolume succeeded from a source that is gone")
	}
	h.acquire()
	h.reads("the copy", text)
	h.release()
}

func checkStats(r *rig) {
	h := r.needs(capability.Stats).newHolder()
	h.acquire()
	text := h.write("the holder", "counted")
	stats := h.stats()
	for _, u := range []volume.Amount{stats.Bytes, stats.Inodes} {
		if min(u.Total, u.Used, u.Available) < 0 || u.Total > 0 && max(u.Used, u.Available) > u.Total {
			r.failf("Stats returned figures that cannot be: %+v", stats)
		}
	}
	if text != "" && stats.Bytes == (volume.Amount{}) {
		r.failf("Stats returned no bytes for a volume that holds data")
	}
	if h.spec.Block && stats.Bytes.Total < h.spec.Capacity {
		r.failf("Stats returned a total of %d bytes for a device of at least %d", stats.Bytes.Total, h.spec.Capacity)
	}
	h.reads("the holder", text)
	h.release()
}

// checkStorageCancelled makes each call that the plugin has, first with a context that has ended.
func checkStorageCancelled(r *rig) {
	like := r.needs()
	if !slices.ContainsFunc([]capability.Feature{capability.Create, capability.List, capability.Expand, capability.Snapshot, capability.Stats}, like.can) {
		r.skip("the plugin has none of the calls")
	}
	r.cancelFirst = true
	h := like.own().newHolder()
	if h.can(capability.List) {
		h.listVolumes()
	}
	if h.can(capability.Snapshot) {
		h.snapshot(newName())
	}
	if h.can(capability.SnapshotList) {
		h.listSnapshots(volume.ListSnapshotsRequest{})
	}
	onNode := h.can(capability.Expand) && h.expand(2*h.size())
	h.acquire()
	if onNode {
		r.do(h.nodeExpansion())
	}
	h.stats()
	h.release()
}
