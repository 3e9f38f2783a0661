package manager

import (
	"time"

	"github.com/volkit/volkit/manager/internal/record"
)

// schedule says whether a volume or an asset needs work, and from when that is worth trying.
type schedule struct {
	needed bool
	at     time.Time
	// failing says that the last try failed, so that at is the end of a backoff.
	failing bool
	// busy says that a call or an operation is at work on it.
	busy bool
	// suspect says that a volume is worth a check now, whatever else holds.
	suspect bool
	// expires says that the work is to delete an asset, and inGrace that a rollback may want it until at.
	expires, inGrace bool
}

// need adds work that is worth trying from at.
func (s *schedule) need(at time.Time) {
	if !s.needed || at.Before(s.at) {
		s.needed = true
		s.at = at
	}
}

func (s schedule) isDue(now time.Time) bool        { return s.needed && !s.at.After(now) }
func (s schedule) isBackingOff(now time.Time) bool { return s.needed && s.failing && s.at.After(now) }

func (v *volumeEntry) scheduleLocked(grace time.Duration) schedule {
	s := schedule{busy: v.pins > 0, failing: v.Retry != nil, suspect: v.suspect && hasRecord(v)}
	if v.canGrowLocked() {
		s.need(v.Size.Retry.RetryAt())
	}
	if v.Retry != nil || len(v.holders) == 0 && !v.Down {
		s.need(v.Retry.RetryAt())
	}
	for _, h := range v.holders {
		if h.Retry != nil && h.Phase != record.Acquiring {
			s.failing = true
		}
		switch {
		case h.acquirers > 0:
		case h.Phase == record.Acquiring:
			s.need(h.Since.Add(grace))
		case h.Retry != nil || isReleasing(h):
			s.need(h.Retry.RetryAt())
		}
	}
	return s
}

// scheduleLocked is for an asset that is unfinished.
func (a *asset) scheduleLocked() schedule {
	s := schedule{needed: a.callers == 0, at: a.pollAt, failing: true, busy: a.callers > 0 || a.lock.Held()}
	s.expires = a.expiresLocked()
	s.inGrace = a.Replaces != "" && a.Phase != record.Deleting
	if a.Retry != nil && (!s.expires || a.Phase == record.Deleting) {
		s.at = a.Retry.RetryAt()
	}
	return s
}
