package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Reconcile compares every record with the kernel. It repairs holders whose mount is gone or
// dead, finishes the teardowns, creates, deletes and expansions that are owed, and undoes failed acquires past their grace period.
// It never ends a live holder, and makes no call for a volume that is intact.
//
// The error joins the attempts that failed. The report is valid with or without one.
func (m *Manager) Reconcile(ctx context.Context) (Report, error) {
	p := &pass{m: m, turnWait: m.cfg.ProbeTimeout}
	if m.usable(ctx) == nil {
		p.everything(ctx, func(*vol) bool { return true })
	}
	return p.finish(ctx, "reconcile")
}

func (p *pass) everything(ctx context.Context, match func(*vol) bool) {
	p.ping(ctx)
	p.orphans(ctx, false)
	p.start(ctx, func(v *vol) bool { return (v.asset != nil || !v.absent()) && match(v) }, (*job).reconcile)
}

// ping lets Status name a driver that is down, although intact volumes never call it.
func (p *pass) ping(ctx context.Context) {
	m, used := p.m, map[string]bool{}
	m.locked(func() {
		for _, v := range m.volumes {
			used[v.Use.Plugin] = used[v.Use.Plugin] || !v.Down
		}
	})
	for _, plugin := range m.plugins.Plugins() {
		name := plugin.GetPluginName()
		if pinger, ok := plugin.(volume.Pinger); ok && used[name] {
			p.running.Go(func() {
				_, err := askPlugin(ctx, m.cfg.ProbeTimeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, pinger.Ping(ctx) })
				m.locked(func() {
					if delete(m.unreachable, name); err != nil && ctx.Err() == nil {
						m.unreachable[name] = fmt.Sprintf("driver %q is not ready: %v", name, err)
					}
				})
			})
		}
	}
}

func (j *job) reconcile() error {
	m, v := j.m, j.v
	if v.asset != nil {
		return j.advance(false)
	}
	now := m.cfg.now()
	var idle bool
	m.locked(func() {
		for _, h := range v.holders {
			if h.Phase == StateAcquiring && h.waiting == 0 && !now.Before(h.Since.Add(m.cfg.GracePeriod)) {
				m.dismiss(h)
			}
		}
	})
	errs := []error{j.drain()}
	if j.use.Plugin != "" {
		var err error
		for _, h := range j.holders(StateReady) {
			// One timeout is enough for all the holders of a volume.
			if !v.Stage.Mounted || !errors.Is(err, mount.ErrHung) {
				err = j.raise(h)
			}
			if j.report(h, err); unanswered(err) {
				j.cancel(err)
			}
			errs = append(errs, err)
		}
	}
	if m.locked(func() { idle = v.idle() }); !idle { // otherwise drain has swept
		_, err := j.sweep()
		j.report(nil, err)
		errs = append(errs, err)
	}
	err := errors.Join(append(errs, j.grow())...)
	if err == nil {
		m.locked(func() {
			before := len(v.Former)
			v.Former = slices.DeleteFunc(v.Former, func(f former) bool { return now.After(f.Until) && (v.Down || !f.Miscounted) })
			v.dirty = v.dirty || len(v.Former) != before
		})
	}
	return err
}

// Prune releases the holders of every workload for which alive returns false; an error
// from alive means keep. It spares holders acquired since it began, so it is safe while
// workloads start, if each counts as alive from before its first Acquire. It also removes leftovers that are empty.
//
// alive is called once per workload, one at a time. The results are as for Reconcile.
func (m *Manager) Prune(ctx context.Context, alive func(ctx context.Context, workload string) (bool, error)) (Report, error) {
	if alive == nil {
		return Report{}, failure("prune", "", refusef(volume.ErrInvalid, "alive is nil: pass a function that says which workloads exist"))
	}
	p := &pass{m: m, turnWait: m.cfg.ProbeTimeout}
	var began uint64
	var workloads []string
	m.locked(func() { began, workloads = m.tick, slices.Collect(maps.Keys(m.workloads)) })
	slices.Sort(workloads)
	for _, workload := range workloads {
		if m.usable(ctx) != nil {
			break
		}
		if ok, err := alive(ctx, workload); err != nil {
			p.fail(fmt.Errorf("keeping workload %q: %w", workload, err))
		} else if !ok {
			m.locked(func() {
				for h := range m.workloads[workload].all {
					if h.touched <= began && h.waiting == 0 {
						m.dismiss(h)
					}
				}
			})
		}
	}
	if m.usable(ctx) == nil {
		p.orphans(ctx, true)
		p.start(ctx, func(v *vol) bool { return !v.absent() }, (*job).prune)
	}
	return p.finish(ctx, "prune")
}

func (j *job) prune() error {
	j.tidy = true
	v := j.v
	strays, err := j.sweep()
	if err != nil {
		return err
	}
	// A damaged volume is given up once the kernel shows that its unknown holders have gone.
	var damaged bool
	if j.m.locked(func() { damaged = v.Damaged && v.idle() }); damaged && !slices.ContainsFunc(strays, func(s stray) bool { return s.mounted }) {
		staging, err := j.m.inspect(v.Staging)
		if err != nil {
			return err
		}
		j.update(nil, func() {
			if v.Use.Plugin == "" && !staging.Mounted {
				v.Attach, v.Stage, v.Damaged = step{}, step{}, false
			}
			v.Damaged = v.Damaged && v.Use.Plugin == ""
		})
	}
	return j.drain()
}

// due says whether v needs work, and from when it is worth trying. It needs m.mu.
func (m *Manager) due(v *vol) (at time.Time, needed bool) {
	need := func(from time.Time) {
		if !needed || from.Before(at) {
			at, needed = from, true
		}
	}
	if a := v.asset; a != nil {
		return a.due()
	}
	if from, growing := v.sizeDue(); growing {
		need(from)
	}
	if v.Trouble != nil {
		need(v.Trouble.retryAt)
	} else if len(v.holders) == 0 && !v.Down {
		need(time.Time{})
	}
	for _, h := range v.holders {
		switch {
		case h.waiting > 0:
		case h.Phase == StateAcquiring:
			need(h.Since.Add(m.cfg.GracePeriod))
		case h.Trouble != nil:
			need(h.Trouble.retryAt)
		case h.Phase == StateReleasing:
			need(time.Time{})
		}
	}
	return at, needed
}
