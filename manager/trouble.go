package manager

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const (
	// stuckAfter is how many failures in a row make a retryable error count as stuck.
	stuckAfter = 3
	minBackoff = 500 * time.Millisecond
	maxBackoff = 2 * time.Minute
)

// report records how an attempt on h, or on the volume if h is nil, ended. Only a change is
// announced or written, so a fault that lasts makes no noise.
func (j *job) report(h *holder, err error) {
	m := j.m
	if err != nil && (m.ctx.Err() != nil || err == j.caller.Err()) { //nolint:errorlint // the bare error of take, not a plugin's timeout
		return // we stopped; the volume is not at fault
	}
	m.mu.Lock()
	slot, phase := &j.v.Trouble, StateReleasing
	if h != nil {
		slot, phase = &h.Trouble, h.Phase
	}
	var was trouble
	if *slot != nil {
		was = **slot
	}
	if err == nil {
		if *slot != nil {
			*slot = nil
			j.v.touch(h)
		}
		m.mu.Unlock()
		return
	}
	now := m.worsen(*slot, err, phase != StateAcquiring)
	if errors.Is(err, errDetachOwed) { // it is announced when it is given up
		now.Stuck, now.retryAt = false, j.v.NotFoundAt.Add(detachSpacing)
	}
	if *slot = now; now.Failures <= stuckAfter || now.Error != was.Error {
		j.v.touch(h)
	}
	m.mu.Unlock()

	switch {
	case phase == StateReady && !now.Intact && (was.Failures == 0 || was.Intact):
		j.announce(EventBroken, h, err)
	case now.Error != was.Error:
		m.log.Warn("attempt failed", append(j.fields(h), zap.String("state", string(phase)), zap.Error(err))...)
	}
	if now.Stuck && !was.Stuck {
		j.announce(EventStuck, h, err)
	}
}

// worsen returns what follows old after an attempt that ended with err. Only work that is retried can be stuck.
func (m *Manager) worsen(old *trouble, err error, retried bool) *trouble {
	if err == nil {
		return nil
	}
	was := *cmp.Or(old, &trouble{})
	t := &trouble{Error: err.Error(), Cause: was.Cause, Hung: errors.Is(err, mount.ErrHung), Intact: errors.Is(err, errRefresh), Failures: was.Failures + 1}
	t.Stuck = retried && (was.Stuck || t.Failures >= stuckAfter || !volume.Retryable(err))
	t.retryAt = m.cfg.now().Add(backoff(t.Failures))
	m.nudge()
	return t
}

// backoff doubles up to a cap. The jitter keeps volumes that failed together from retrying together.
func backoff(failures int) time.Duration {
	d := min(minBackoff<<min(failures-1, 16), maxBackoff)
	return d/2 + rand.N(d/2)
}

func (t *trouble) String() string {
	switch {
	case t == nil:
		return ""
	case t.Cause == "" || t.Error == "":
		return t.Cause + t.Error
	}
	return t.Error + " (after: " + t.Cause + ")"
}
