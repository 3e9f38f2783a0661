package manager_test

import (
	"context"
	"maps"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// The inventory's operations are each all or nothing. So each is played alone, with faults, and once
// Reconcile has settled it the inventory must be what it was or what the operation would make it.

// entry is what a name leads to.
type entry struct {
	content  int
	label    string
	workload string
}

// inventory has the volumes by name, and what is retained by handle.
type inventory struct {
	volumes  map[string]entry
	retained map[string]entry
}

func (i inventory) equal(other inventory) bool {
	return maps.Equal(i.volumes, other.volumes) && maps.Equal(i.retained, other.retained)
}

// inventoryChange is a call, and what it does to the inventory if it succeeds.
type inventoryChange struct {
	call   func(context.Context, *manager.Manager) error
	effect func(inventory)
}

func (w *world) readInventory() inventory {
	entries, _ := w.m.List(manager.ListRequest{})
	retained := w.m.Retained()
	w.mu.Lock()
	defer w.mu.Unlock()
	i := inventory{volumes: map[string]entry{}, retained: map[string]entry{}}
	for _, e := range entries {
		w.demand(e.State == manager.StateReady && !w.object(e.Handle).deleted, "%s leads nowhere: %+v", e.Name, e)
		i.volumes[e.Name] = entry{w.object(e.Handle).content, e.Labels["k"], e.Workload}
	}
	for _, r := range retained {
		w.demand(!w.object(r.Handle).deleted, "%s is listed as retained, and was deleted", r.Handle)
		i.retained[r.Handle] = entry{content: w.object(r.Handle).content, label: r.Labels["k"]}
	}
	return i
}

func (w *world) changeInventory(t *rapid.T, action string) {
	before := w.readInventory()
	change := w.drawChange(t, action, before)
	w.spoil(t, "", "", "create", "delete", "snapshot")
	l := w.life
	var err error
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		callErr := change.call(ctx, m)
		w.locked(func() {
			w.note("  ->", callErr)
			err = callErr
			if l.dead {
				err = errDead
			}
		})
	})
	if oneOf(t, "crash", false, false, true) {
		w.locked(func() { w.life.dead = true })
	}
	w.calm(t)
	time.Sleep(2 * modelGrace)
	w.reconcileAll()

	after := inventory{maps.Clone(before.volumes), maps.Clone(before.retained)}
	change.effect(after)
	now := w.readInventory()
	w.locked(func() {
		w.demand(now.equal(after) || err != nil && now.equal(before), "%s ended with %v, and made %+v of %+v instead of %+v", action, err, now, before, after)
	})
	w.checkAssets()
}

func (w *world) drawChange(t *rapid.T, action string, now inventory) inventoryChange {
	name := oneOf(t, "name", "x", "x", "y")
	old, exists := now.volumes[name]
	spec, _ := w.m.Volume(name)
	var change inventoryChange
	change.effect = func(inventory) {}
	set := func(e entry) { change.effect = func(i inventory) { i.volumes[name] = e } }
	specs := map[string]*volume.Spec{}
	for name := range now.volumes {
		specs[name], _ = w.m.Volume(name)
	}
	// retain is the effect on the volume that loses the name.
	retain := func(i inventory, name string) {
		if spec := specs[name]; spec != nil && spec.Class == "retain" {
			i.retained[spec.Handle] = entry{content: now.volumes[name].content, label: now.volumes[name].label}
		}
	}
	switch action {
	case "make":
		req := manager.CreateRequest{Name: name, Size: sizeUnit, Class: oneOf(t, "class", "", "retain"), Workload: oneOf(t, "for", "", "job")}
		change.call = func(ctx context.Context, m *manager.Manager) error { return errOf(m.Create(ctx, req)) }
		if !exists {
			set(entry{workload: req.Workload})
		}
	case "write":
		w.serial++
		content := int(w.serial)
		change.call = func(context.Context, *manager.Manager) error {
			if exists {
				w.locked(func() { w.object(spec.Handle).content = content })
			}
			return nil
		}
		if exists {
			set(entry{content, old.label, old.workload})
		}
	case "label":
		value := oneOf(t, "value", "1", "2")
		change.call = func(ctx context.Context, m *manager.Manager) error {
			return errOf(m.Label(ctx, manager.LabelRequest{Name: name, Set: kv{"k": value}}))
		}
		set(entry{old.content, value, old.workload})
	case "rename":
		to := map[string]string{"x": "y", "y": "x"}[name]
		change.call = func(ctx context.Context, m *manager.Manager) error {
			return errOf(m.Rename(ctx, manager.KindVolume, name, to))
		}
		if _, taken := now.volumes[to]; exists && !taken {
			change.effect = func(i inventory) {
				delete(i.volumes, name)
				i.volumes[to] = old
			}
		}
	case "rotate":
		change.call = func(ctx context.Context, m *manager.Manager) error {
			_, err := m.RotateSnapshots(ctx, manager.SnapshotRequest{Volume: spec}, 2)
			left, _ := m.List(manager.ListRequest{Volume: name})
			w.locked(func() { w.demand(err != nil || len(left) == 1 || len(left) == 2, "a rotation leaves %+v", left) })
			return err
		}
	case "rollback":
		snapshots, _ := w.m.List(manager.ListRequest{Volume: name})
		var snapshot manager.Entry
		if len(snapshots) > 0 {
			snapshot = snapshots[rapid.IntRange(0, 1).Draw(t, "snapshot")%len(snapshots)]
			var content int
			w.locked(func() { content = w.object(snapshot.Handle).content })
			change.effect = func(i inventory) {
				retain(i, name)
				i.volumes[name] = entry{content, old.label, old.workload}
			}
		}
		change.call = func(ctx context.Context, m *manager.Manager) error {
			return errOf(m.Rollback(ctx, name, snapshot.Name))
		}
	case "remove":
		change.call = func(ctx context.Context, m *manager.Manager) error { return m.Delete(ctx, name) }
		change.effect = func(i inventory) {
			retain(i, name)
			delete(i.volumes, name)
		}
	case "end-job", "prune-job":
		change.call = func(ctx context.Context, m *manager.Manager) error {
			if action == "end-job" {
				return m.ReleaseWorkload(ctx, "job")
			}
			return errOf(m.Prune(ctx, func(context.Context, string) (bool, error) { return false, nil }))
		}
		change.effect = func(i inventory) {
			for name, e := range now.volumes {
				if e.workload == "job" {
					retain(i, name)
					delete(i.volumes, name)
				}
			}
		}
	case "adopt":
		handle := append(slices.Sorted(maps.Keys(now.retained)), "")[0]
		change.call = func(ctx context.Context, m *manager.Manager) error {
			return errOf(m.Adopt(ctx, manager.AdoptRequest{Name: name, Class: "retain", Handle: handle}))
		}
		change.effect = func(i inventory) {
			i.volumes[name] = i.retained[handle]
			delete(i.retained, handle)
		}
	}
	return change
}

func errOf[T any](_ T, err error) error { return err }
