package volumetest

import (
	"io"
	"slices"
	"sync"

	"github.com/volkit/volkit/volume"
)

func checkIdentity(r *rig) {
	if other := (&volume.Spec{Driver: "volumetest.invalid/other", Handle: "other"}); r.plugin.CanSupport(other) {
		r.failf("CanSupport accepts a spec for the driver %q", other.Driver)
	}
	r.must("a second Init", r.plugin.Init(r.host))
	if c, ok := r.plugin.(io.Closer); ok {
		r.must("Close", c.Close())
		r.must("Init after Close", r.plugin.Init(r.host))
		r.scene = "after Close and Init"
	}
	if p, ok := r.plugin.(volume.Pinger); ok {
		r.must("Ping", p.Ping(r.ctx))
	}
	r.rule = ruleLifecycle
	checkLifecycle(r)
}

func checkLifecycle(r *rig) {
	h := r.newHolder()
	h.acquire()
	h.reads("the holder", h.write("the holder", "hello"))
	h.release()
}

func checkRepeats(r *rig) {
	for _, readOnly := range []bool{false, true} {
		h := r.newHolder()
		h.readOnly = readOnly && !h.spec.Block // which a device may refuse
		h.acquire()
		text := h.write("the holder", "kept")
		for _, s := range h.up() {
			r.scene = "on repeating " + s.name
			before := r.mounts()
			r.do(s)
			if added := r.mountsSince(before); len(added) > 0 {
				r.failf("it added a mount at %q", added)
			}
			h.reads("the holder", text)
		}
		for _, s := range h.down() {
			r.scene = ""
			r.do(s)
			r.scene = "on repeating " + s.name
			r.do(s)
		}
		r.scene = ""
		r.nothingLeft()
	}
}

func checkNeverStarted(r *rig) {
	h := r.newHolder()
	r.scene = "with no step taken and no directory made"
	h.release()
	r.scene = "with no step taken"
	for _, s := range h.up() {
		r.prepare(s)
	}
	h.release()
}

func checkRestart(r *rig) {
	h := r.newHolder()
	h.acquire()
	r.scene = "in a new instance"
	r.start()
	h.release()

	h = r.newHolder()
	for _, s := range h.up() {
		r.start()
		r.do(s)
	}
	text, before := h.write("the holder", "kept"), r.mounts()
	r.start()
	h.acquire()
	if added := r.mountsSince(before); len(added) > 0 {
		r.failf("repeating the steps added a mount at %q", added)
	}
	h.reads("the holder", text)
	for _, s := range h.down() {
		r.start()
		r.do(s)
	}
	r.nothingLeft()
}

func checkReboot(r *rig) {
	h := r.newHolder()
	if len(r.baseline) > 0 {
		r.skip("a reboot would take away the mounts that Config.New or Config.Spec made")
	}
	reboot := func() {
		r.stop()
		r.sure(r.m.Reboot())
		r.start()
		r.scene = "after a reboot"
	}
	h.acquire()
	text := h.write("the holder", "kept")
	reboot()
	h.acquire()
	if !h.traits.Ephemeral {
		h.reads("the holder", text)
	}
	reboot()
	h.release()
}

func checkReadOnly(r *rig) {
	for _, way := range []struct {
		name string
		ask  func(*holder)
	}{
		{"SetUpRequest.ReadOnly", func(h *holder) { h.readOnly = true }},
		{"Spec.ReadOnly", func(h *holder) { h.spec.ReadOnly = true }},
		{"the access mode ReadOnlyMany", func(h *holder) { h.spec.AccessMode = volume.ReadOnlyMany }},
	} {
		h := r.newHolder()
		way.ask(h)
		r.scene = "with " + way.name
		for _, s := range h.up() {
			err := r.try(r.ctx, s)
			if err != nil && !volume.Retryable(err) && (h.spec.Block || h.spec.AccessMode == volume.ReadOnlyMany) {
				break // no plugin has to offer every mode, or read-only devices
			}
			r.must(s.name, err)
		}
		h.release()
	}
}

func checkHolders(r *rig) {
	first := r.newHolder()
	if !first.shareable() {
		r.skip("the volume takes one holder")
	}
	second, reader := first.newHolder(), first.newHolder()
	reader.readOnly = true
	first.acquire()
	text := first.write("the first holder", "one")

	r.scene = "after two more holders came, one of them read-only"
	r.do(reader.setUp(), second.setUp())
	for _, h := range []*holder{first, second, reader} {
		h.reads("a holder", text)
	}
	first.write("the first holder", "two")
	text = second.write("the second holder", "three")
	reader.isUp()

	r.scene = "after the first holder left"
	r.do(first.tearDown(), first.tearDown())
	second.reads("the second holder", text)
	reader.reads("the read-only holder", text)
	r.do(reader.tearDown())
	second.reads("the last holder", second.write("the last holder", "four"))
	second.release()
}

// checkVolumes also gives the race detector calls on different volumes at once.
func checkVolumes(r *rig) {
	a, b, c := r.newHolder(), r.newHolder(), r.newHolder()
	r.together(a.up(), b.up(), c.up())
	textA := a.write("a holder", "first volume")
	b.write("a holder", "second volume")
	c.write("a holder", "third volume")
	r.scene = "after other volumes were written to"
	a.reads("a holder", textA)
	r.together(b.down(), c.down())
	r.scene = "after other volumes were taken down"
	a.reads("a holder", textA)
	a.release()
}

// together takes the first step of each sequence at once, then the second, and so on.
func (r *rig) together(sequences ...[]step) {
	for {
		if sequences = slices.DeleteFunc(sequences, func(s []step) bool { return len(s) == 0 }); len(sequences) == 0 {
			return
		}
		specs, errs := make([]*volume.Spec, len(sequences)), make([]error, len(sequences))
		var wg sync.WaitGroup
		for i, steps := range sequences {
			specs[i] = r.prepare(steps[0])
			wg.Go(func() { errs[i] = steps[0].run(r.ctx, specs[i]) })
		}
		wg.Wait()
		for i, steps := range sequences {
			r.judge(steps[0], specs[i], errs[i])
			r.must(steps[0].name+", at the same time as on other volumes,", errs[i])
			sequences[i] = steps[1:]
		}
	}
}

func checkData(r *rig) {
	h := r.newHolder()
	h.acquire()
	text := h.write("the holder", "kept")
	h.release()
	if !h.traits.Ephemeral {
		h = h.newHolder()
	}
	h.acquire()
	if !h.traits.Ephemeral {
		h.reads("a later holder", text)
	} else if got, _ := h.read(); text != "" && got == text {
		r.failf("the volume is ephemeral, and its data came back after TearDown")
	}
	h.release()
}
