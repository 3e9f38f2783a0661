package manager_test

import (
	"context"

	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// sizeUnit is the size of a new volume. It leaves room below for world.serial.
const sizeUnit = 1000

// ExpandVolume never shrinks, as a driver does not, but notes an attempt.
func (l *life) ExpandVolume(ctx context.Context, req volume.ExpandVolumeRequest) (result volume.ExpandVolumeResult, err error) {
	w := l.w
	var o *object
	err = l.serve(ctx, "expand", req.Spec.Handle, func(fault string) {
		o = w.object(req.Spec.Handle)
		w.demand(req.Size >= o.promised || w.forgotten(o), "expand of %s to %d, though it was promised %d", o.handle, req.Size, o.promised)
		knower, refused := o.refused[req.Size]
		w.demand(!refused || knower != nil && knower != l, "expand of %s to %d, which was refused", o.handle, req.Size)
		if fault == refuse {
			o.refused[req.Size] = l
		}
	}, func(string) error {
		if o.deleted {
			return volume.Refuse(volume.ErrNotFound)
		}
		o.size = max(o.size, req.Size)
		result = volume.ExpandVolumeResult{Size: o.size, NodeExpand: true}
		return nil
	})
	return result, err
}

func (l *life) NodeExpand(ctx context.Context, req volume.NodeExpandRequest) error {
	w := l.w
	return l.serve(ctx, "node-expand", req.Spec.Handle, func(string) {
		w.demandVolumeAt("node-expand", req.Path, req.Spec.Handle)
	}, func(string) error {
		o := w.object(req.Spec.Handle)
		w.demand(req.Size <= o.size, "node-expand of %s to %d, ahead of its storage", o.handle, req.Size)
		o.filesystem = max(o.filesystem, req.Size)
		return nil
	})
}

// expand asks for a size that no other request has, so that the plugin can tell whose it is sent.
func (w *world) expand(t *rapid.T) {
	spec := w.drawVolume(t)
	w.serial++
	size := oneOf[int64](t, "size", 2, 3, 4, 1)*sizeUnit + w.serial
	w.spoil(t, "", "expand", "node-expand", "expand")
	l := w.life
	var o *object
	var promised int64
	w.locked(func() {
		o = w.object(spec.Handle)
		promised = o.promised
	})
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		got, err := m.Expand(ctx, spec, size)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.note("  -> expand", o.handle, size, got, err)
		switch {
		case l.dead || w.forgotten(o):
		case err == nil:
			w.demand(max(size, promised) <= got.Size && got.Size <= o.size, "%s has %d bytes, not the %d reported for %d", o.handle, o.size, got.Size, size)
			w.demand(got.Pending || o.filesystem >= size, "the filesystem of %s has %d bytes of %d, and is not pending", o.handle, o.filesystem, size)
			o.promised = max(o.promised, size)
		case volume.MayHaveHappened(err):
		case w.full || ctx.Err() != nil: // the refusal could not be recorded
			o.refused[size] = l
		default:
			o.refused[size] = nil
		}
	})
}

// forgotten reports whether a delete may have dropped what the manager knew of o's size. It needs w.mu.
func (w *world) forgotten(o *object) bool {
	c := w.claims[o.name]
	return c != nil && (!c.live || c.handle != o.handle)
}

// checkSizes holds once all is settled: a filesystem that is in use has the size promised, and any other gets it when it is next acquired.
func (w *world) checkSizes() {
	var idle []*object
	w.locked(func() {
		for _, u := range w.users {
			if u.live {
				w.demandFilled(w.object(u.handle))
			}
		}
		for _, d := range w.volumes {
			if d.filesystem < d.promised && !w.forgotten(d.object) {
				idle = append(idle, d.object)
			}
		}
	})
	for _, o := range idle {
		_, err := w.m.Acquire(context.Background(), manager.Request{Workload: "next", Name: o.handle, Spec: o.spec})
		w.locked(func() {
			w.demand(err == nil, "%s cannot be acquired: %v", o.handle, err)
			w.demandFilled(o)
		})
	}
}

func (w *world) demandFilled(o *object) {
	w.demand(o.filesystem >= o.promised || w.forgotten(o), "the filesystem of %s has %d bytes of the %d promised", o.handle, o.filesystem, o.promised)
}
