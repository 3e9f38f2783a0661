package manager_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// forcedCallLimit is what the manual says that force gives the plugin for each call.
const forcedCallLimit = 10 * time.Second

// forcedReleaseLimit is less than the default StepTimeout, so a call that hangs must be interrupted.
const forcedReleaseLimit = 6 * forcedCallLimit

// isForced tells a call that is made under force by its short deadline.
func isForced(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= forcedCallLimit
}

// breakPlugin makes every call of each op fail in one way, until the faults are next set.
func (w *world) breakPlugin(t *rapid.T, ops ...string) {
	faults := map[string][]string{}
	for _, op := range ops {
		fault := oneOf(t, op, hang, refuse, failBefore, failAfter, lie, "")
		faults[op] = slices.Repeat([]string{fault}, 100)
	}
	w.setFaults(faults)
}

// forcePastBrokenPlugin checks that a forced release ends a holder whatever the plugin answers.
func (w *world) forcePastBrokenPlugin(t *rapid.T, name string) {
	w.calm(t)
	w.breakPlugin(t, "unpublish", "unstage", "detach")
	defer w.setFaults(map[string][]string{})
	w.dismiss(name)
	holder, others := w.holderOf(name)
	if others == 0 && rapid.Bool().Draw(t, "after a plain release") { // whose call may hang, and must be interrupted
		ctx, cancel := context.WithTimeout(context.Background(), callerPatience)
		_ = w.m.Release(ctx, name, "data")
		cancel()
	}
	ctx, cancel := context.WithTimeout(context.Background(), forcedReleaseLimit)
	defer cancel()
	err := w.m.Release(ctx, name, "data", manager.Force())
	left, _ := w.holderOf(name)
	w.locked(func() {
		w.note("  -> forced release", name, err)
		if w.full {
			return
		}
		w.demand(err == nil && left == nil, "a forced release leaves %+v: %v", left, err)
		w.demand(holder == nil || !w.mounted(holder.Path), "a forced release leaves the mount of %s", name)
	})
}

// preferHolder returns name if that workload is live, and otherwise one that is, if any.
func (w *world) preferHolder(name string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, candidate := range []string{name, "a", "b", "ro"} {
		if w.users[candidate].live {
			return candidate
		}
	}
	return name
}

// holderOf returns a workload's holder, or nil, and counts everyone else's.
func (w *world) holderOf(name string) (holder *manager.HolderStatus, others int) {
	for _, v := range w.m.Status().Volumes {
		for _, h := range v.Holders {
			if h.Workload == name {
				holder = &h
			} else {
				others++
			}
		}
	}
	return holder, others
}

// forceDelete races like any call, or checks that the name is freed whatever the plugin answers.
func (w *world) forceDelete(t *rapid.T) {
	name := oneOf(t, "name", "p", "q", "s")
	if rapid.Bool().Draw(t, "racing") {
		w.delete(t, name, true)
		return
	}
	w.calm(t)
	w.breakPlugin(t, "create", "snapshot", "delete")
	ctx, cancel := context.WithTimeout(context.Background(), 6*forcedCallLimit)
	defer cancel()
	err := w.beginDelete(name, true)(ctx, w.m)
	w.setFaults(map[string][]string{})
	_, lookup := w.m.Asset(w.claims[name].kind(), name)
	w.locked(func() {
		freed := err == nil && errors.Is(lookup, volume.ErrNotFound)
		needed := errors.Is(err, volume.ErrConflict)
		w.demand(freed || needed || w.full, "a forced delete leaves %s: %v", name, err)
	})
	if w.mix.run { // which may have met a hang with a call of its own
		time.Sleep(runBackoff)
	}
}
