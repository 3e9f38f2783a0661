package manager

import (
	"context"
	"time"
)

// minPause keeps the loop from spinning on a volume whose lock is taken.
const minPause = 200 * time.Millisecond

// Run reconciles in the background until ctx ends or the manager closes. It checks every volume
// at once and then every interval (a minute if zero or less). In between it sleeps, unless a teardown
// or repair is owed: those it retries with a jittered backoff of up to two minutes.
// When the registry announces a plugin, as it does for each that is registered, it takes up that one's volumes at once.
// What it finds goes to Events, Status and the log.
//
// After a reboot, call Prune first, or Run mounts again for workloads that are gone.
func (m *Manager) Run(ctx context.Context, interval time.Duration) {
	if interval <= 0 {
		interval = time.Minute
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(m.lifetime, cancel)
	defer stop()
	stopListening := m.plugins.OnAnnounce(comeback{m}.announced)
	defer stopListening()

	var nextCheck time.Time
	for ctx.Err() == nil {
		// A pass is never waited for, so that one volume's slow call delays no other's retry.
		p := newPass(m, minPause)
		now := m.cfg.now()
		if now.Before(nextCheck) {
			p.reconcile(ctx, func(s schedule) bool { return !s.busy && (s.suspect || s.isDue(now)) })
		} else {
			nextCheck = now.Add(interval)
			p.checkDrivers(ctx)
			p.sweepOrphans(ctx, false)
			p.reconcile(ctx, func(s schedule) bool { return !s.busy && (s.suspect || !s.isBackingOff(now)) })
		}
		p.startDeletes(ctx, func(s schedule) bool { return s.isDue(now) })

		next := p.nextDue(nextCheck)
		sleep(ctx, min(minPause, interval), nil)
		sleep(ctx, next.Sub(m.cfg.now()), m.events.wake)
	}
}

// nextDue returns when work is next due, or latest if that comes first.
func (p *pass) nextDue(latest time.Time) time.Time {
	m := p.m
	next := schedule{needed: true, at: latest}
	note := func(s schedule) {
		if s.needed {
			next.need(s.at)
		}
		if s.suspect {
			next.need(time.Time{})
		}
	}
	m.volumes.each(func(v *volumeEntry) { note(v.scheduleLocked(m.cfg.GracePeriod)) })
	for _, s := range m.assets.schedules() {
		note(s)
	}
	return next.at
}

// sleep returns after d, or earlier if ctx ends or wake has a value.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}
