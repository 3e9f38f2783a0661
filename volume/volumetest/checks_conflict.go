package volumetest

import (
	"context"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// These checks ask for what cannot be had. Any error will do, as drivers differ in which they give.

func checkOtherSize(r *rig) {
	like := r.needs(capability.Create)
	name := newName()
	h := like.create(name, volume.Source{}).newHolder()
	text := h.fill("kept")
	r.scene = "on repeating CreateVolume with a larger size"
	h.createLarger(name, text)
	r.start()
	r.scene += ", in a new instance"
	h.createLarger(name, text)
}

// createLarger asks for the name of h's volume at twice its size. The plugin may refuse, or grow the volume.
func (h *holder) createLarger(name, text string) {
	r := h.r
	h.acquire()
	before := h.stats().Bytes.Total
	h.release()

	larger := h.with(volume.Volume{Size: 2 * h.size()})
	var got volume.Volume
	accepted := r.try(r.ctx, larger.creation(name, volume.Source{}, &got)) == nil
	if accepted {
		if got.Handle != h.spec.Handle {
			r.failf("one name gave the handles %q and %q", h.spec.Handle, got.Handle)
		}
		if got.Size != 0 && got.Size < larger.size() {
			r.failf("it succeeded with %d bytes, and %d were asked for", got.Size, larger.size())
		}
		// A plugin that only echoes the request gives itself away when it is asked for the old size.
		var again volume.Volume
		err := r.try(r.ctx, h.creation(name, volume.Source{}, &again))
		if err == nil && again.Size != 0 && again.Size < got.Size {
			r.failf("it claimed %d bytes, and then %d for the same volume", got.Size, again.Size)
		}
		h.spec.Capacity = larger.size()
	}
	h.acquire()
	if accepted {
		h.grew(before, text)
	}
	h.reads("a holder", text)
	h.release()
}

// sourceKind is a way to give a new volume content.
type sourceKind struct {
	noun    string
	unknown volume.Source
	// make returns a new source, and the step that deletes it.
	make func() (volume.Source, step)
}

// sourceKinds returns those that the plugin offers for volumes like v, or skips the check.
func (v *vol) sourceKinds() (kinds []sourceKind) {
	if v.can(capability.Clone) || v.clonesUnannounced() {
		kinds = append(kinds, sourceKind{"volume", volume.Source{Volume: unknownID}, func() (volume.Source, step) {
			origin := v.own()
			return volume.Source{Volume: origin.spec.Handle}, origin.deletion()
		}})
	}
	if v.can(capability.Snapshot) && v.can(capability.Restore) {
		kinds = append(kinds, sourceKind{"snapshot", volume.Source{Snapshot: unknownID}, func() (volume.Source, step) {
			origin := v.own()
			id := origin.snapshot(newName()).ID
			return volume.Source{Snapshot: id}, origin.snapshotDeletion(id)
		}})
	}
	if len(kinds) == 0 {
		v.r.skip("the plugin neither clones nor restores")
	}
	return kinds
}

// clonesUnannounced reports whether a plugin that has no way to claim clones makes them all the same.
func (v *vol) clonesUnannounced() bool {
	r := v.r
	if _, reports := r.plugin.(volume.CapabilityReporter); reports {
		return false
	}
	origin := v.own().newHolder()
	text := origin.fill("original")
	var got volume.Volume
	if text == "" || r.try(r.ctx, origin.creation(newName(), volume.Source{Volume: origin.spec.Handle}, &got)) != nil {
		return false
	}
	h := origin.with(got).describe().newHolder()
	if !h.tryAcquire() {
		return false
	}
	copied, _ := h.read() // an empty volume has nothing to read
	h.release()
	return copied == text
}

// refusesToCreate checks that CreateVolume fails, and that a repeat does not take what it left for a volume.
func (v *vol) refusesToCreate(name string, source volume.Source, what string) {
	for _, call := range []string{"CreateVolume", "a repeat of the failed CreateVolume"} {
		if v.r.try(v.r.ctx, v.creation(name, source, new(volume.Volume))) == nil {
			v.r.failf("%s succeeded %s", call, what)
		}
	}
}

func checkOtherSource(r *rig) {
	like := r.needs(capability.Create)
	kinds := like.sourceKinds()
	emptyName := newName()
	like = like.create(emptyName, volume.Source{}) // its size suits every source
	for _, kind := range kinds {
		r.scene = ""
		first, _ := kind.make()
		second, _ := kind.make()
		copyName := newName()
		like.create(copyName, first)
		for _, r.scene = range []string{"", "in a new instance"} {
			like.refusesToCreate(emptyName, first, "from a "+kind.noun+", under the name of a volume that had no source")
			like.refusesToCreate(copyName, second, "from a "+kind.noun+", under the name of a copy of another")
			like.refusesToCreate(copyName, volume.Source{}, "with no source, under the name of a copy of a "+kind.noun)
			r.start()
		}
	}
}

func checkOtherVolume(r *rig) {
	first := r.needs(capability.Snapshot).own()
	second := r.newVolume().own()
	name := newName()
	first.snapshot(name)
	for _, r.scene = range []string{"", "in a new instance"} {
		second.refusesToSnapshot(name, "under the name of another volume's snapshot")
		r.start()
	}
}

func (v *vol) refusesToSnapshot(name, what string) {
	r := v.r
	s := v.step("CreateSnapshot", func(ctx context.Context, spec *volume.Spec) error {
		got, err := r.plugin.(volume.Snapshotter).CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: name, Spec: spec, Secret: r.secret()})
		if err == nil {
			r.owed = append(r.owed, v.snapshotDeletion(got.ID))
		}
		return err
	})
	if r.try(r.ctx, s) == nil {
		r.failf("CreateSnapshot succeeded %s", what)
	}
}

func checkMissingSource(r *rig) {
	like := r.needs(capability.Create)
	for _, kind := range like.sourceKinds() {
		like.refusesToCreate(newName(), kind.unknown, "from a "+kind.noun+" that never existed")
		// This one is well formed, so it gets past a plugin that only checks the spelling.
		source, deletion := kind.make()
		r.do(deletion)
		like.refusesToCreate(newName(), source, "from a "+kind.noun+" that was deleted")
	}
}
