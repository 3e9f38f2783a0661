package manager

import (
	"context"
	"time"
)

// minPause keeps the loop from spinning on a volume whose turn is taken.
const minPause = 200 * time.Millisecond

// Run reconciles in the background until ctx ends or the manager closes. It checks every volume
// at once and then every interval (a minute if zero or less). In between it sleeps, unless a teardown
// or repair is owed: those it retries with a jittered backoff of up to two minutes.
// What it finds goes to Events, Status and the log.
//
// After a reboot, call Prune first, or Run mounts again for workloads that are gone.
func (m *Manager) Run(ctx context.Context, interval time.Duration) {
	if interval <= 0 {
		interval = time.Minute
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()

	var checkAt time.Time
	for {
		// A pass is never waited for, so that one volume's slow call delays no other's retry.
		p, now := &pass{m: m, turnWait: minPause}, m.cfg.now()
		if !now.Before(checkAt) {
			checkAt = now.Add(interval)
			p.everything(ctx, func(v *vol) bool { return v.pins == 0 && !m.backingOff(v, now) })
		} else {
			p.start(ctx, func(v *vol) bool {
				at, needed := m.due(v)
				return v.pins == 0 && needed && !at.After(now)
			}, (*job).reconcile)
		}

		next := checkAt
		m.locked(func() {
			for v := range m.subjects {
				if at, needed := m.due(v); needed && at.Before(next) {
					next = at
				}
			}
		})
		pause := min(minPause, interval)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(max(next.Sub(m.cfg.now()), 0)):
		case <-m.wake:
		case <-ctx.Done():
			return
		}
	}
}

// backingOff reports whether v has failed too recently to be tried again. It needs m.mu.
func (m *Manager) backingOff(v *vol, now time.Time) bool {
	at, needed := m.due(v)
	troubled := v.asset != nil || v.Trouble != nil || v.rival(func(h *holder) bool { return h.Trouble != nil && h.Phase != StateAcquiring }) != nil
	return needed && troubled && at.After(now)
}

// nudge tells Run that there may be new work.
func (m *Manager) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}
