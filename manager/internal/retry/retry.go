// Package retry remembers why work failed, when to try it again, and when to call it stuck.
//
// Holders, volumes, expansions and assets each keep one *[State]. Nil means that the last attempt
// succeeded. A State is replaced and never changed, so it may be read without its owner's lock.
package retry

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

const (
	// StuckAfter is how many failures in a row make a retryable error count as stuck.
	StuckAfter = 3
	minBackoff = 500 * time.Millisecond
	maxBackoff = 2 * time.Minute
)

// State is the outcome of the attempts since the last success. Its JSON is part of the state format.
type State struct {
	Error string `json:"error"`
	// Cause is the error that started a teardown, which later ones must not hide.
	Cause string `json:"cause,omitempty"`
	// Hung says that the error was mount.ErrHung.
	Hung bool `json:"hung,omitempty"`
	// Intact says that the failure left the mount as it was.
	Intact   bool `json:"intact,omitempty"`
	Failures int  `json:"failures,omitempty"`
	Stuck    bool `json:"stuck,omitempty"`
	// Waiting says that the driver, or what it stores on, was not there to be asked.
	Waiting bool `json:"waiting,omitempty"`

	retryAt time.Time // not stored: after a restart everything is due
}

// Failure is one attempt that failed.
type Failure struct {
	Err  error
	Time time.Time
	// Intact is State.Intact.
	Intact bool
	// NeverStuck is for work that ends by itself, such as an Acquire that is undone after its grace period.
	NeverStuck bool
	// RetryAt, if set, replaces the backoff.
	RetryAt time.Time
}

// After returns the state that follows s, which may be nil.
func (s *State) After(f Failure) *State {
	var previous State
	if s != nil {
		previous = *s
	}
	waiting := verdict.IsAny(f.Err, volume.ErrUnavailable, registry.ErrNoPluginMatched)
	if previous.Waiting && !waiting { // those failures say nothing of what a driver that answers will do
		previous.Failures = 0
		previous.Stuck = false
	}
	next := &State{
		Waiting:  waiting,
		Error:    f.Err.Error(),
		Cause:    previous.Cause,
		Hung:     errors.Is(f.Err, mount.ErrHung),
		Intact:   f.Intact,
		Failures: previous.Failures + 1,
		retryAt:  f.RetryAt,
	}
	if !f.NeverStuck {
		next.Stuck = previous.Stuck || next.Failures >= StuckAfter || !volume.Retryable(f.Err)
	}
	if next.retryAt.IsZero() {
		next.retryAt = f.Time.Add(backoff(next.Failures))
	}
	return next
}

// backoff doubles up to a cap. The jitter keeps volumes that failed together from retrying together.
func backoff(failures int) time.Duration {
	d := min(minBackoff<<min(failures-1, 16), maxBackoff)
	return d/2 + rand.N(d/2)
}

// RetryAt is when the next attempt is due. For nil it is the zero time.
func (s *State) RetryAt() time.Time {
	if s == nil {
		return time.Time{}
	}
	return s.retryAt
}

// Due returns s without its backoff. It keeps nil.
func (s *State) Due() *State {
	if s == nil {
		return nil
	}
	due := *s
	due.retryAt = time.Time{}
	return &due
}

// IsWaiting is Waiting, or false for nil.
func (s *State) IsWaiting() bool { return s != nil && s.Waiting }

// IsStuck reports whether retries alone are unlikely to help.
func (s *State) IsStuck() bool { return s != nil && s.Stuck }

// IsBroken reports whether the last attempt failed, and did not leave the mount intact.
func (s *State) IsBroken() bool { return s != nil && s.Failures > 0 && !s.Intact }

// Repeats reports whether s has the error of previous, so that logging it would only be noise.
func (s *State) Repeats(previous *State) bool { return previous != nil && s.Error == previous.Error }

// String returns the error with its cause, or "" for nil.
func (s *State) String() string {
	switch {
	case s == nil:
		return ""
	case s.Cause == "" || s.Error == "":
		return s.Cause + s.Error
	}
	return s.Error + " (after: " + s.Cause + ")"
}
