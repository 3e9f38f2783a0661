package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/internal/obstacle"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// admit makes req a holder, in memory and in the write queue, and pins its volume.
// It calls a plugin only to finish a teardown that is in the way.
func (m *Manager) admit(ctx context.Context, req *acquireRequest) (*acquireCall, error) {
	var tornDown []*volumeEntry
	for {
		call, refusal := m.volumes.tryAdmit(req, tornDown)
		if call != nil {
			return call, nil
		}
		if refusal.leaving == nil {
			return nil, refusal.err
		}
		defer m.volumes.unpin(refusal.leaving)
		tornDown = append(tornDown, refusal.leaving)
		if err := m.finishReleases(ctx, refusal.leaving); err != nil {
			return nil, volume.Postpone(errors.Join(refusal.err, err))
		}
	}
}

// conflict is why a request cannot be admitted. The zero value is none.
type conflict struct {
	err error
	// leaving is set if all that is in the way is being released. It is the volume whose teardown would clear the way.
	leaving *volumeEntry
}

// tryAdmit admits req or returns the conflict, with its leaving volume pinned. No volume is offered for a teardown twice.
func (t *volumeTable) tryAdmit(req *acquireRequest, tornDown []*volumeEntry) (*acquireCall, conflict) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.conflictLocked(req, tornDown)
	switch {
	case c.err == nil:
		return t.admitLocked(req), c
	case slices.Contains(tornDown, c.leaving):
		c.leaving = nil
	case c.leaving != nil:
		c.leaving.pins++
	}
	return nil, c
}

func (t *volumeTable) conflictLocked(req *acquireRequest, tornDown []*volumeEntry) conflict {
	v := t.volumes[req.key]
	if err := v.checkNotDeletingLocked(); err != nil {
		return conflict{err: err}
	}
	if h := t.holderLocked(req.id); h != nil {
		if c := conflictWithSameName(h, req); c.err != nil {
			return c
		}
	}
	needsSlot := req.maxVolumes > 0 && (v == nil || v.Down)
	if needsSlot && int64(len(t.volumes)) >= req.maxVolumes {
		if count := t.countUpLocked(req.usage.Plugin); count >= req.maxVolumes {
			return conflict{err: verdict.Postponef(volume.ErrExhausted,
				"driver %q allows %d volumes on this node, which has %d; release one first", req.usage.Plugin, req.maxVolumes, count)}
		}
	}
	if v == nil || v.stateLocked() == volumeAbsent || v.Usage.Plugin == "" {
		return conflict{}
	}
	return v.sharingConflictLocked(req, slices.Contains(tornDown, v))
}

// conflictWithSameName refuses a repeat that asks for something else.
func conflictWithSameName(h *holder, req *acquireRequest) conflict {
	usage := h.volume.Usage
	switch {
	case h.volume.key != req.key:
		return blockedBy(h, fmt.Sprintf("has another volume (%s %q)", usage.Plugin, usage.Spec.Handle))
	case h.Options.Access != req.options.Access:
		return blockedBy(h, "has this volume with another read-only setting, sub-path, group, label, user, ID map, mount flag or overlay")
	case isReleasing(h) && (req.usage.Traits.Ephemeral || isFork(h)):
		return blockedBy(h, "has this volume half deleted")
	}
	return conflict{}
}

// sharingConflictLocked holds a newcomer to the use that the volume is in.
func (v *volumeEntry) sharingConflictLocked(req *acquireRequest, tornDown bool) conflict {
	if diff := specDifference(v.Usage.Spec, req.usage.Spec); diff != "" {
		if h := v.findHolderLocked(anyHolder); h != nil {
			return blockedBy(h, "uses the volume with "+diff)
		}
		// Even a volume that is down needs one look for a late mount under its old spec.
		if !v.Down || !tornDown {
			return conflict{leaving: v, err: verdict.Postponef(volume.ErrConflict, "the volume is still being taken down from a use with %s", diff)}
		}
	}
	if req.attachment != nil && v.ExternalAttachment == nil && v.Attach.Confirmed() {
		if h := v.findHolderLocked(anyHolder); h != nil {
			return blockedBy(h, "uses the volume through an attachment that the manager made, not one passed in")
		}
	}
	if v.Usage.Traits.SELinuxMount {
		if h := v.findHolderLocked(func(h *holder) bool { return h.Options.SELinuxLabel != req.options.SELinuxLabel }); h != nil {
			return blockedBy(h, fmt.Sprintf("has the volume mounted with SELinux label %q", h.Options.SELinuxLabel))
		}
	}
	if isExclusive(req.usage.Spec) {
		if h := v.findHolderLocked(func(h *holder) bool { return h.Workload != req.id.Workload }); h != nil {
			return blockedBy(h, "has the volume, which admits one workload")
		}
	}
	if c := v.writerConflictLocked(req); c.err != nil {
		return c
	}
	return v.forkConflictLocked(req)
}

// writerConflictLocked keeps writers and the holders that exclude them apart.
func (v *volumeEntry) writerConflictLocked(req *acquireRequest) conflict {
	if req.options.ExcludeWriters {
		if h := v.findHolderLocked(isWriter); h != nil {
			return blockedBy(h, "can write to the volume")
		}
	}
	if !req.options.ReadOnly {
		if h := v.findHolderLocked(func(h *holder) bool { return h.Options.ExcludeWriters }); h != nil {
			return conflict{err: verdict.Postponef(volume.ErrConflict, "holder %q needs the volume to stay as it is, as an export does; wait until it has finished", h.HolderID)}
		}
	}
	return conflict{}
}

// blockedBy names the holder that is in the way. One that is leaving will not be for long, so a retry can help.
func blockedBy(h *holder, why string) conflict {
	if isReleasing(h) {
		return conflict{leaving: h.volume, err: verdict.Postponef(volume.ErrConflict, "holder %q still %s, as its release has not finished", h.HolderID, why)}
	}
	return conflict{err: refuseFor(h, why)}
}

func refuseFor(h *holder, why string) error {
	return verdict.Refusef(volume.ErrConflict, "%w", obstacle.HolderError{Workload: h.Workload, Name: h.Name, Why: why})
}

func isExclusive(spec *volume.Spec) bool {
	return spec.AccessMode == volume.ReadWriteOncePod || spec.AccessMode == volume.ReadWriteOnce && spec.Block
}

// specDifference names what keeps two specs of one volume from being used together. It quotes no hidden value.
func specDifference(have, want *volume.Spec) string {
	secrets := have.Secrets
	secrets.Modify = want.Secrets.Modify // no step on the node uses it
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
	case secrets != want.Secrets:
		return "other secrets"
	case !slices.EqualFunc(have.Topology, want.Topology, maps.Equal):
		return "another topology"
	case have.Driver != want.Driver:
		return fmt.Sprintf("driver %q", have.Driver)
	}
	return ""
}

// countUp counts the volumes that take one of a plugin's slots on this node.
func (t *volumeTable) countUp(plugin string) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.countUpLocked(plugin)
}

func (t *volumeTable) countUpLocked(plugin string) int64 {
	var count int64
	for _, v := range t.volumes {
		if v.Usage.Plugin == plugin && !v.Down && !v.Usage.Traits.Ephemeral {
			count++
		}
	}
	return count
}

// The methods below keep a delete and an Acquire of one volume apart: whichever takes mu first refuses the other.

// setDeleting says under which name a created volume is being deleted, or with "" that it is not.
func (t *volumeTable) setDeleting(key, name string) {
	v := t.pin(key)
	defer t.unpin(v)
	t.mu.Lock()
	defer t.mu.Unlock()
	v.deletingAs = name
}

// reserveForDelete is setDeleting for a volume that is neither held, staged, attached nor in doubt. It refuses any other.
func (t *volumeTable) reserveForDelete(key, name string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.entryLocked(key)
	if err := v.checkUnusedLocked(); err != nil {
		return err
	}
	v.deletingAs = name
	return nil
}

// checkUnused is reserveForDelete without the reservation.
func (t *volumeTable) checkUnused(key string) error {
	v := t.pin(key)
	defer t.unpin(v)
	t.mu.Lock()
	defer t.mu.Unlock()
	return v.checkUnusedLocked()
}

func (v *volumeEntry) checkUnusedLocked() error {
	if h := v.findHolderLocked(anyHolder); h != nil {
		return blockedBy(h, "has the volume").err
	}
	if !v.Down || v.Retry != nil {
		return verdict.Postponef(volume.ErrConflict, "the volume may still be staged or attached; reconcile first")
	}
	return nil
}

// checkNotDeletingLocked accepts a nil v.
func (v *volumeEntry) checkNotDeletingLocked() error {
	if v != nil && v.deletingAs != "" {
		return verdict.Refusef(volume.ErrConflict, "volume %q is being deleted", v.deletingAs)
	}
	return nil
}
