package manager

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// raise brings h up, or back up, and tells the embedder of each running holder whose mount is new.
func (j *job) raise(h *holder) error {
	err := j.mend(h)
	var announced []*holder
	for _, other := range j.republished {
		var running bool
		j.m.locked(func() { running = other.inUse && other.Phase == StateReady })
		if running && other.Publish.State == stepDone && (other != h || err == nil) && !slices.Contains(announced, other) {
			announced, j.repaired = append(announced, other), append(j.repaired, other.Holder)
			j.announce(EventRepaired, other, nil)
		}
	}
	j.republished = nil
	return err
}

// needsInverse reports whether repeating a step cannot help: plugins say OK over a dead or forgotten mount.
func needsInverse(err error) bool { return isAny(err, mount.ErrDead, errStale) }

// mend goes no deeper than it must: the missing steps, then a new publish, then a new stage.
func (j *job) mend(h *holder) error {
	v := j.v
	virgin := h.Publish.State == stepNone && !v.Stage.owed()
	err := j.climb(h)
	// A fresh start has just been tried, or unpublishing would delete the data.
	if !needsInverse(err) || virgin || j.use.Traits.Ephemeral {
		return err
	}
	if h.Publish.owed() && j.useless(h) {
		if err := j.withdraw(h); err != nil {
			return err
		}
		if err = j.climb(h); !needsInverse(err) {
			return err
		}
	}
	if !v.Stage.owed() {
		return err
	}

	var all []*holder
	j.m.locked(func() {
		for _, other := range v.holders {
			all = append(all, other)
		}
	})
	for _, other := range all {
		if other.Publish.owed() && !j.useless(other) {
			return volume.Postpone(fmt.Errorf("%w; staging it afresh has to wait until holder %q is released", err, other.Holder))
		}
	}
	if err := j.withdraw(all...); err != nil {
		return err
	}
	if err := j.unstage(h); err != nil {
		return err
	}
	err = j.climb(h)
	for _, other := range j.holders(StateReady) {
		if other != h && err == nil {
			j.report(other, j.climb(other))
		}
	}
	return err
}

// useless reports whether h certainly has no working mount to lose.
func (j *job) useless(h *holder) bool {
	if _, err := j.check(h.View, h.Shown); !isAny(err, errGone, mount.ErrDead) {
		return false
	}
	seen, err := j.m.follow(h.Target)
	switch {
	case err != nil:
		return errors.Is(err, mount.ErrDead)
	case seen.Kind == mount.Missing:
		return !j.use.Traits.Unmounted || h.Publish.FileID != 0
	case !present(seen.Info) && !seen.linked:
		return !j.use.Traits.Unmounted
	case j.showsBare(seen), j.suspect(h, seen):
		return true
	}
	return errors.Is(j.m.probe(seen.path), mount.ErrDead)
}

// withdraw unpublishes holders that are to be published again.
func (j *job) withdraw(holders ...*holder) error {
	for _, h := range holders {
		if h.Publish.State == stepDone {
			j.update(h, func() { h.Publish.State = stepDoubt })
		}
	}
	if err := j.flush(); err != nil {
		return err
	}
	for _, h := range holders {
		if err := j.unpublish(h); err != nil {
			return err
		}
	}
	return nil
}
