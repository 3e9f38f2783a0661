package manager_test

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
)

// converge stops the faults. Reconcile alone, or Run alone, must then serve the living and undo the rest.
func (w *world) converge(t *rapid.T) {
	w.locked(func() {
		w.full = false
		w.note("faults stop")
	})
	w.calm(t)
	if w.mix.run {
		w.awaitRun()
	} else {
		w.reconcileAll()
	}
	status := w.m.Status()
	w.locked(func() {
		for _, u := range w.users {
			u.disturbed = false
		}
		for _, v := range status.Volumes {
			w.demand(v.State == manager.StateReady && v.Error == "", "a volume has not converged: %+v", v)
			for _, h := range v.Holders {
				u := w.users[h.Workload]
				w.demand(u.live || u.unsure, "%s has a holder that nobody wants", h.Workload)
				w.demand(h.State == manager.StateReady, "a holder has not converged: %+v", h)
			}
		}
	})
	w.check(t)
	w.checkAssets()
	w.checkStats()
	w.checkSizes()
	w.check(t)
	w.releaseAll(t)
	w.deleteAll()
	w.check(t)
}

func (w *world) reconcileAll() {
	w.complete()
	time.Sleep(modelGrace)
	_, _ = w.m.Reconcile(context.Background())
	report, err := w.m.Reconcile(context.Background())
	w.locked(func() {
		done := err == nil && len(report.Remaining)+len(report.Unfinished) == 0
		w.demand(done, "Reconcile does not converge: %v %+v %+v", err, report.Remaining, report.Unfinished)
	})
}

// awaitRun only waits. What is owed must be done within the backoff; what changed unseen, by the next full check.
func (w *world) awaitRun() {
	time.Sleep(runBackoff)
	status := w.m.Status()
	w.locked(func() {
		for _, v := range status.Volumes {
			w.demand(v.State == manager.StateReady, "Run leaves a volume for its next full check: %+v", v)
		}
		for _, a := range status.Assets {
			w.demand(a.State == manager.StateReady, "Run leaves an asset for its next full check: %+v", a)
		}
	})
	w.complete()
	time.Sleep(runInterval + runBackoff)
}

// releaseAll ends every workload, which must leave no trace on the node and lose no data.
func (w *world) releaseAll(t *rapid.T) {
	ctx := context.Background()
	w.locked(func() {
		for _, u := range w.users {
			u.live = false
		}
	})
	_, err := w.m.Prune(ctx, func(context.Context, string) (bool, error) { return false, nil })
	mounts, _ := w.machine.List(ctx, w.root)
	dirs, _ := os.ReadDir(filepath.Join(w.root, "volumes"))
	status := w.m.Status()
	w.locked(func() {
		w.demand(err == nil && len(mounts)+len(dirs)+len(status.Volumes)+len(status.Leftovers) == 0, "not clean: %v %v %v %+v", err, mounts, dirs, status)
		for handle, d := range w.volumes {
			w.demand(len(d.owes()) == 0, "the inverse of %v was never sent for %s", d.owes(), handle)
			w.demand(w.shows(&user{handle: handle, path: d.data}), "the data of %s is lost", handle)
		}
	})
	w.check(t)
}
