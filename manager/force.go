package manager

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/mount"
)

// forcedStepTimeout is how long a forced release waits for each call before it does without.
const forcedStepTimeout = 10 * time.Second

// Force makes a release end whatever the plugin answers. The plugin is still asked; where it fails, the
// manager unmounts by itself, lazily if the mount is busy, and forgets the record. It deletes
// nothing that the plugin left. A volume that may still be in use is not detached, so the driver
// may go on believing it attached here. Only an in-process plugin that ignores its context can
// hold a forced release up, until its call returns or the manager is opened again.
//
// For what it does to a delete, see [Manager.Delete].
func Force() ReleaseOption { return func(o *releaseOptions) { o.force = true } }

// hurry shortens the job's calls, so that it ends in time to do without them.
func (j *job) hurry() {
	j.m.locked(func() { j.forced = true })
	j.timeout = min(j.timeout, forcedStepTimeout)
	if deadline, ok := j.caller.Deadline(); ok {
		j.timeout = min(j.timeout, time.Until(deadline)/4) // three calls, and time to unmount
	}
}

// force is release that goes on after errors.
func (j *job) force(h *holder) error {
	if !j.is(h, StateReleasing) {
		return nil
	}
	m, v := j.m, j.v
	j.hurry()
	inUse := false
	// override stands in for a step that failed.
	override := func(failed error, paths ...string) error {
		if m.ctx.Err() != nil {
			return ErrClosed
		}
		m.log.Warn("forcing past a failed step", append(j.fields(h), zap.Error(failed))...)
		j.update(h, func() { h.Late = h.Late || unanswered(failed) })
		for _, recorded := range paths {
			busy, err := j.evict(recorded)
			if inUse = inUse || busy; busy {
				j.update(nil, func() { v.Busy = j.boot })
			}
			if err != nil {
				return err
			}
		}
		return nil
	}

	var spent, idle bool
	m.locked(func() { spent = slices.Contains(v.spent, h) })
	if !spent {
		if err := j.unpublish(h); err != nil {
			if err := override(err, h.View, h.Target); err != nil {
				return err
			}
			inUse = inUse || j.use.Traits.Unmounted // the kernel cannot say otherwise
			j.update(h, func() { h.Publish, h.Shown, h.Miscounted = step{}, step{}, true })
		}
		j.spend(h)
	}
	if m.locked(func() { idle = v.idle() }); !idle {
		j.forgetSpent()
		return nil
	}
	// Force speaks for this holder alone, so a mount that may be another's keeps the volume up.
	if strays, err := j.sweep(); err != nil || slices.ContainsFunc(strays, func(s stray) bool { return s.mounted }) {
		j.forgetSpent()
		_ = j.drain() // records why it cannot finish
		return nil
	}

	err := mount.ErrBusy
	if !inUse {
		err = j.unstage(h)
	}
	if err != nil {
		if err := override(err, v.Staging); err != nil {
			return err
		}
	}
	if err = mount.ErrBusy; !inUse {
		err = j.detach(h)
	}
	if err != nil && v.Attach.owed() {
		if err := override(err); err != nil {
			return err
		}
	}
	j.update(nil, func() { v.Stage, v.Attach, v.Damaged = step{}, step{}, false })
	return j.settle(h)
}

// evict removes every layer at a path, then the mount point. It reports whether a layer was in use.
func (j *job) evict(recorded string) (busy bool, _ error) {
	if recorded == "" {
		return false, nil
	}
	mounter, path := j.m.cfg.Mounter, j.m.abs(recorded)
	for {
		err := mount.UnmountAll(j.m.patience(), mounter, path)
		if err == nil {
			j.remove(recorded)
			return busy, nil
		}
		if busy = true; !errors.Is(err, mount.ErrBusy) {
			return busy, err
		}
		if err := mounter.Unmount(j.m.patience(), mount.UnmountRequest{Target: path, Lazy: true}); err != nil {
			return busy, err
		}
	}
}

// revive makes holders again of the former ones that match, so that a
// mount which came late can be forced like any other. It needs m.mu.
func (m *Manager) revive(match func(Holder) bool) {
	for _, v := range m.volumes {
		for _, f := range v.Former {
			if v.Trouble != nil && match(f.Holder) && m.holder(f.Holder) == nil {
				h := &holder{v: v, started: true, holderRecord: holderRecord{Holder: f.Holder, Target: f.Target, Phase: StateAcquiring}}
				v.Down = false
				m.index(h)
			}
		}
	}
}

// interrupt cancels the call in v's turn, if no holder can want its result. It needs Manager.mu.
func (v *vol) interrupt() {
	wanted := v.rival(func(h *holder) bool { return h.Phase != StateReleasing }) != nil
	switch j := v.gate.job; {
	case j == nil || j.forced:
	case j.owner != nil:
		j.owner.cancel(nil)
	case j.observing || !wanted:
		j.cancel(nil)
	}
}
