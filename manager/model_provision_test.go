package manager_test

import (
	"context"
	"errors"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// claim is what the caller has been told of one name, a volume's or a snapshot's.
type claim struct {
	snapshot bool
	handle   string // from the last create that succeeded
	live     bool   // no delete has been asked for since, other than ones that were refused
	deletes  int    // that have begun
	deleting int    // in flight
	forced   bool   // some delete was
	// unheardUntil bounds the birth of what a forced delete may have forgotten after its caller had left.
	unheardUntil time.Time
}

func (c *claim) kind() manager.AssetKind {
	if c.snapshot {
		return manager.KindSnapshot
	}
	return manager.KindVolume
}

func (c *claim) delete(ctx context.Context, m *manager.Manager, name string, opts ...manager.ReleaseOption) error {
	if c.snapshot {
		return m.DeleteSnapshot(ctx, name, opts...)
	}
	return m.Delete(ctx, name, opts...)
}

// drawVolume returns a spec that the caller was once given. The volume may have been deleted since.
func (w *world) drawVolume(t *rapid.T) *volume.Spec {
	name := oneOf(t, "volume", strings.Fields(w.mix.volumes)...)
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.claims[name]
	switch {
	case c == nil:
		return staticSpec(name)
	case c.handle == "":
		return staticSpec("v")
	}
	return w.object(c.handle).spec.Clone()
}

// drawSource returns a volume that exists, as a create from one that does not can never finish.
func (w *world) drawSource(t *rapid.T, names ...string) *volume.Spec {
	spec, err := w.m.Volume(oneOf(t, "source", names...))
	if err != nil {
		return staticSpec("v")
	}
	return spec
}

// provision calls create, which returns a handle, and holds the manager to that. inspect runs under w.mu.
func (w *world) provision(t *rapid.T, name string, create func(context.Context, *manager.Manager) (string, error), inspect func(*object)) {
	c := w.claims[name]
	l := w.life
	var before claim
	w.locked(func() { before = *c })
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		handle, err := create(ctx, m)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.note("  -> create", name, handle, err)
		if err != nil || l.dead || before.deleting > 0 || before.deletes != c.deletes {
			return
		}
		o := w.object(handle)
		w.demand(!c.live || c.handle == handle, "%s was %s, and is now %s", name, c.handle, handle)
		w.demand(o.name == name, "%s was given %s", name, handle)
		inspect(o)
		o.acknowledged = true
		c.handle = handle
		c.live = true
	})
}

// create makes an empty volume, a clone or a restore. Requests are few, so that many are repeats.
func (w *world) create(t *rapid.T, action string) {
	req := manager.CreateRequest{Name: "p", Size: sizeUnit}
	switch action {
	case "create":
		req.Name = oneOf(t, "name", "p", "p", "p", "q")
		req.Class = oneOf(t, "class", "", "", "", "", "retain")
	case "clone":
		req = manager.CreateRequest{Name: "q", FromVolume: w.drawSource(t, "p", "p", "v")}
	case "restore":
		req = manager.CreateRequest{Name: oneOf(t, "name", "q", "q", "p"), FromSnapshot: oneOf(t, "snapshot", "s", "s", "t")}
	}
	if action != "create" {
		req.Size = oneOf[int64](t, "size", 0, 0, 3*sizeUnit)
	}
	w.spoil(t, "", "create", "", "create", "delete")
	var spec *volume.Spec
	w.provision(t, req.Name, func(ctx context.Context, m *manager.Manager) (_ string, err error) {
		spec, err = m.Create(ctx, req)
		if err != nil {
			return "", err
		}
		return spec.Handle, nil
	}, func(o *object) {
		w.demand(req.Size <= spec.Capacity && spec.Capacity <= o.size, "%s has %d bytes, not the %d reported for %d", o.handle, o.size, spec.Capacity, req.Size)
		switch action {
		case "create":
			w.demand(o.source == volume.Source{}, "%s is not empty", o.handle)
		case "clone":
			w.demand(o.source.Volume == req.FromVolume.Handle, "%s is no clone of %s", o.handle, req.FromVolume.Handle)
		case "restore":
			w.demand(o.source.Snapshot != "" && w.object(o.source.Snapshot).name == req.FromSnapshot, "%s is not from %s", o.handle, req.FromSnapshot)
		}
		o.spec = spec
		o.promised = max(o.promised, spec.Capacity)
	})
}

func (w *world) snapshot(t *rapid.T) {
	req := manager.SnapshotRequest{Name: oneOf(t, "name", "s", "s", "t"), Volume: w.drawSource(t, "p", "p", "q", "v")}
	w.spoil(t, "", "snapshot")
	w.provision(t, req.Name, func(ctx context.Context, m *manager.Manager) (string, error) {
		made, err := m.CreateSnapshot(ctx, req)
		return made.Handle, err
	}, func(o *object) {
		w.demand(o.source.Volume == req.Volume.Handle, "%s is no snapshot of %s", o.handle, req.Volume.Handle)
	})
}

func (w *world) delete(t *rapid.T, name string, force bool) {
	w.spoil(t, "", "delete", "", "delete", "create")
	run := w.beginDelete(name, force)
	w.call(t, func(ctx context.Context, m *manager.Manager) { _ = run(ctx, m) })
}

// beginDelete withdraws the claim to a name, and returns the call that deletes it and judges the answer.
func (w *world) beginDelete(name string, force bool) func(context.Context, *manager.Manager) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.claims[name]
	l := w.life
	before := *c
	c.live = false
	c.deletes++
	c.deleting++
	c.forced = c.forced || force
	w.note("  delete", name, "force:", force)
	opts := []manager.ReleaseOption{manager.OnKept(w.noteKept)}
	if force {
		opts = append(opts, manager.Force())
	}
	return func(ctx context.Context, m *manager.Manager) error {
		err := c.delete(ctx, m, name, opts...)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.note("  -> delete", name, err)
		c.deleting--
		if force && err != nil {
			c.unheardUntil = time.Now().Add(callerPatience)
		}
		if l.dead || before.deleting > 0 || c.deletes != before.deletes+1 || !before.live {
			return err
		}
		o := w.object(before.handle)
		switch {
		case err == nil:
			w.demand(o.deleted || o.kept && (force || o.retain), "the delete of %s succeeded, and %s is still there", name, o.handle)
		case errors.Is(err, volume.ErrConflict) && !volume.Retryable(err):
			c.live = true
		}
		return err
	}
}

func (w *world) noteKept(kept manager.Kept) {
	w.locked(func() {
		o := w.madeFor(kept.Key)
		if o != nil {
			o.kept = true
		}
	})
}

// checkClaims holds after every action: what was acknowledged is there, under its name. It needs w.mu.
func (w *world) checkClaims() {
	for name, c := range w.claims {
		if c.live {
			asset, err := w.m.Asset(c.kind(), name)
			w.demand(err == nil && asset.Handle == c.handle && asset.State != manager.StateDeleting, "%s was %s, and is now %+v: %v", name, c.handle, asset, err)
			w.demand(!w.object(c.handle).deleted, "%s was deleted unasked", name)
		}
	}
}

// checkAssets holds once all is settled: the manager's records and the storage system agree.
func (w *world) checkAssets() {
	assets := w.m.Status().Assets
	w.mu.Lock()
	defer w.mu.Unlock()
	recorded := map[string]bool{}
	for _, a := range assets {
		recorded[a.Handle] = true
		w.demand(a.State == manager.StateReady && !w.object(a.Handle).deleted, "an asset is unfinished, or not in the storage system: %+v", a)
	}
	for _, o := range w.objects {
		c := w.claims[o.name]
		excused := o.retain || o.kept && c.forced || !o.born.After(c.unheardUntil)
		w.demand(o.deleted || recorded[o.handle] || excused, "%s is leaked", o.handle)
	}
}

// deleteAll deletes every name, which nothing holds any more.
func (w *world) deleteAll() {
	for _, a := range w.m.Status().Assets {
		w.locked(func() {
			if w.claims[a.Name] == nil { // it was renamed
				w.claims[a.Name] = &claim{}
			}
			w.claims[a.Name].snapshot = a.Kind != manager.KindVolume
		})
		err := w.beginDelete(a.Name, false)(context.Background(), w.m)
		w.locked(func() { w.demand(err == nil, "%s cannot be deleted: %v", a.Name, err) })
	}
	left := w.m.Status().Assets
	w.locked(func() { w.demand(len(left) == 0, "assets outlive their deletes: %+v", left) })
	w.checkAssets()
}
