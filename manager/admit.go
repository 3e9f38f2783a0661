package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/volkit/volkit/volume"
)

// enter makes w a holder, in memory and in the write queue, and pins its volume. It calls
// a plugin only to finish a teardown that is in the way.
func (m *Manager) enter(ctx context.Context, w *wish) (h *holder, ticket uint64, err error) {
	var drained []*vol
	for {
		m.mu.Lock()
		obstacle, conflict := m.obstacle(w, drained)
		if conflict == nil {
			h = m.admit(w)
			ticket = h.ticket
			m.mu.Unlock()
			return h, ticket, nil
		}
		if obstacle == nil || slices.Contains(drained, obstacle) {
			m.mu.Unlock()
			return nil, 0, conflict
		}
		m.pin(obstacle)
		m.mu.Unlock()

		err = m.run(ctx, obstacle, (*job).drain)
		m.locked(func() { m.unpin(obstacle) })
		if err != nil {
			return nil, 0, volume.Postpone(errors.Join(conflict, err))
		}
		drained = append(drained, obstacle)
	}
}

// obstacle returns why w cannot be admitted, if it cannot. Where all that
// is in the way is being released, it also returns the volume to drain.
func (m *Manager) obstacle(w *wish, drained []*vol) (*vol, error) {
	if err := m.notDeleting(w.key); err != nil {
		return nil, err
	}
	if h := m.holder(w.Holder); h != nil {
		var what string
		switch {
		case h.v.key != w.key:
			what = fmt.Sprintf("another volume (%s)", h.v)
		case h.Terms.access != w.terms.access:
			what = "this volume with another read-only setting, sub-path, group or label"
		case h.Phase == StateReleasing && w.use.Traits.Ephemeral:
			what = "this volume half deleted"
		}
		if what != "" {
			return h.blocks("has " + what)
		}
	}
	if err := m.full(w); err != nil {
		return nil, err
	}
	v := m.volumes[w.key]
	if v == nil || v.absent() || v.Use.Plugin == "" {
		return nil, nil
	}
	if diff := difference(v.Use.Spec, w.use.Spec); diff != "" {
		if rival := v.rival(func(*holder) bool { return true }); rival != nil {
			return rival.blocks("uses the volume with " + diff)
		}
		// A volume that is down needs one look for a late mount under its old spec.
		if !v.Down || !slices.Contains(drained, v) {
			return v, volume.Postpone(fmt.Errorf("%w: the volume is still being taken down from a use with %s", volume.ErrConflict, diff))
		}
	}
	if w.given != nil && v.Given == nil && v.Attach.Boot != "" {
		if rival := v.rival(func(*holder) bool { return true }); rival != nil {
			return rival.blocks("uses the volume through an attachment that the manager made, not one passed in")
		}
	}
	if v.Use.Traits.SELinuxMount {
		if rival := v.rival(func(h *holder) bool { return h.Terms.SELinuxLabel != w.terms.SELinuxLabel }); rival != nil {
			return rival.blocks(fmt.Sprintf("has the volume mounted with SELinux label %q", rival.Terms.SELinuxLabel))
		}
	}
	if exclusive(w.use.Spec) {
		if rival := v.rival(func(h *holder) bool { return h.Workload != w.Workload }); rival != nil {
			return rival.blocks("has the volume, which admits one workload")
		}
	}
	return nil, nil
}

func exclusive(spec *volume.Spec) bool {
	return spec.AccessMode == volume.ReadWriteOncePod || spec.AccessMode == volume.ReadWriteOnce && spec.Block
}

// rival returns a holder that matches, a releasing one only if there is no other. It is always the same one, as errors name it.
func (v *vol) rival(match func(*holder) bool) (found *holder) {
	rank := func(h *holder) int {
		if h.Phase == StateReleasing {
			return 1
		}
		return 0
	}
	for _, h := range v.holders {
		if match(h) && (found == nil || cmp.Or(rank(h)-rank(found), compareHolders(h.Holder, found.Holder)) < 0) {
			found = h
		}
	}
	return found
}

func (h *holder) blocks(why string) (*vol, error) {
	if h.Phase == StateReleasing {
		return h.v, volume.Postpone(fmt.Errorf("%w: holder %q still %s, as its release has not finished", volume.ErrConflict, h.Holder, why))
	}
	return nil, refusef(volume.ErrConflict, "holder %q %s; release it first", h.Holder, why)
}

func (v *vol) String() string { return fmt.Sprintf("%s %q", v.Use.Plugin, v.Use.Spec.Handle) }

// difference names what keeps two specs of one volume from being used together. It quotes no hidden value.
func difference(have, want *volume.Spec) string {
	switch {
	case have.Block != want.Block:
		return "another volume mode (block or filesystem)"
	case have.AccessMode != want.AccessMode:
		return fmt.Sprintf("access mode %v", have.AccessMode)
	case have.FSType != want.FSType:
		return fmt.Sprintf("filesystem type %q", have.FSType)
	case !slices.Equal(have.MountOptions, want.MountOptions):
		return "other mount options"
	case !maps.Equal(have.Attributes, want.Attributes):
		return "other attributes"
	case have.Secrets != want.Secrets:
		return "other secrets"
	case !slices.EqualFunc(have.Topology, want.Topology, maps.Equal):
		return "another topology"
	case have.Driver != want.Driver:
		return fmt.Sprintf("driver %q", have.Driver)
	}
	return ""
}

// admit needs m.mu. For a holder that is ready it writes nothing, unless its terms have changed.
func (m *Manager) admit(w *wish) *holder {
	v := m.volume(w.key)
	m.pin(v)
	h := m.holder(w.Holder)
	if h == nil {
		h = &holder{v: v, holderRecord: holderRecord{Holder: w.Holder, Target: w.target}}
		if w.terms.ReadOnly || w.terms.SubPath != "" {
			h.View = path.Join(v.dir(), digest("view", w.key, w.Workload, w.Name))
		}
		if w.found {
			h.Publish.State, h.adopting = stepDoubt, true
			if v.former(h.Target) < 0 { // otherwise it is a mount of ours that came late
				h.Phase, h.inUse = StateReady, true
			}
		}
		m.index(h)
		v.touch(h)
	}
	if v.Down || v.Damaged {
		v.Use, v.Down, v.Damaged, v.Trouble = w.use, false, false, nil
		v.touch(h)
	}
	if g := w.given; g != nil && (v.Given == nil || !sameAttachment(*g, *v.Given)) {
		v.Given = g
		v.touch(h)
	}
	if h.Phase == StateReleasing {
		v.unspend(h)
		h.kept, h.inUse, h.Trouble = false, false, nil
	}
	if h.Phase != StateReady {
		h.Phase, h.Since = StateAcquiring, m.cfg.now()
		v.touch(h)
	}
	if h.Terms != w.terms {
		h.Terms = w.terms
		v.touch(h)
	}
	m.tick++
	h.waiting, h.touched = h.waiting+1, m.tick
	m.save(v)
	return h
}

func sameAttachment(a, b volume.Attachment) bool {
	return a.NodeID == b.NodeID && a.DevicePath == b.DevicePath && maps.Equal(a.PublishContext, b.PublishContext)
}
