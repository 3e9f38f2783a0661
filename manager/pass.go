package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Report is what Reconcile or Prune did, and what is left to do.
type Report struct {
	// Repaired lists the holders whose path was mounted anew. A running container keeps its old mount.
	Repaired []Holder `json:"repaired,omitempty"`
	// Released lists the holders that are gone.
	Released []Holder `json:"released,omitempty"`
	// Deleted names the volumes that have gone with their workloads.
	Deleted []string `json:"deleted,omitempty"`
	// Finished lists the other work that was owed, and is done.
	Finished []Finished `json:"finished,omitempty"`
	// Remaining lists the volumes that still need work.
	Remaining []VolumeStatus `json:"remaining,omitempty"`
	// Unfinished lists the assets that are not ready.
	Unfinished []Asset `json:"unfinished,omitempty"`
	// Leftovers lists unknown content that was found for the first time. Status has all of it.
	Leftovers []string `json:"leftovers,omitempty"`
}

const (
	// passWidth is how many volumes of one plugin a pass works on at once.
	passWidth = 32
	// slotTimeout is how long a volume counts against passWidth, so that hung ones hold up no others.
	slotTimeout = 250 * time.Millisecond
	// maxReportedErrors keeps a pass's error readable. Report.Remaining has the rest.
	maxReportedErrors = 8
)

// pass is one walk over the volumes and the unfinished assets, by Reconcile, Prune, Audit or Run.
type pass struct {
	m *Manager
	// lockWait is how long to wait for a volume that is busy, before leaving it to its present operation.
	lockWait time.Duration
	// ifBusy, if set, stands in for the work on such a volume.
	ifBusy  func(*volumeEntry)
	running sync.WaitGroup

	mu     sync.Mutex
	report Report
	errs   []error
}

func newPass(m *Manager, lockWait time.Duration) *pass { return &pass{m: m, lockWait: lockWait} }

// visits is the work of a pass, by plugin.
type visits map[string][]func()

// start runs the visits, and returns when the last has begun.
func (p *pass) start(all visits) {
	var starting sync.WaitGroup
	for _, ofPlugin := range all {
		starting.Go(func() {
			slots := make(chan struct{}, passWidth)
			for _, visit := range ofPlugin {
				slots <- struct{}{}
				free := sync.OnceFunc(func() { <-slots })
				p.running.Go(func() {
					timeout := time.AfterFunc(slotTimeout, free)
					visit()
					timeout.Stop()
					free()
				})
			}
		})
	}
	starting.Wait()
}

// reconcile starts work on the volumes and the unfinished assets whose schedule matches.
func (p *pass) reconcile(ctx context.Context, match func(schedule) bool) {
	m := p.m
	all := p.volumeVisits(ctx, func(v *volumeEntry) bool {
		return hasRecord(v) && match(v.scheduleLocked(m.cfg.GracePeriod))
	}, m.reconcileVolume)
	for a, s := range m.assets.schedules() {
		if match(s) && !s.expires {
			all[a.Plugin] = append(all[a.Plugin], func() { p.visitAsset(ctx, a) })
		}
	}
	p.start(all)
}

// deleteExpired deletes what has expired, once the rest of the pass has taken its holders away.
func (p *pass) deleteExpired(ctx context.Context) {
	p.running.Wait()
	now := p.m.cfg.now()
	p.startDeletes(ctx, func(s schedule) bool { return !s.inGrace || s.isDue(now) })
}

// startDeletes starts deleting the assets that expire, and whose schedule matches.
func (p *pass) startDeletes(ctx context.Context, match func(schedule) bool) {
	all := visits{}
	for a, s := range p.m.assets.schedules() {
		if s.expires && !s.busy && match(s) {
			all[a.Plugin] = append(all[a.Plugin], func() { p.visitExpired(ctx, a) })
		}
	}
	p.start(all)
}

func (p *pass) visitExpired(ctx context.Context, a *asset) {
	deleted, err := p.m.deleteExpired(ctx, a)
	rec := p.m.assets.read(a)
	if err != nil {
		p.fail(fmt.Errorf("%s %q: %w", rec.Plugin, rec.Name, err))
	}
	if deleted && rec.Replaces == "" {
		p.add(Report{Deleted: []string{rec.Name}})
	} else if deleted {
		p.add(Report{Finished: rec.finished()})
	}
}

func hasRecord(v *volumeEntry) bool { return v.stateLocked() != volumeAbsent }

// volumeVisits pins each volume that matches, until its visit. match is called under the table's mutex.
func (p *pass) volumeVisits(ctx context.Context, match func(*volumeEntry) bool, work func(*operation) error) visits {
	all := visits{}
	for plugin, volumes := range p.m.volumes.pinMatching(match) {
		for _, v := range volumes {
			all[plugin] = append(all[plugin], func() { p.visitVolume(ctx, v, work) })
		}
	}
	return all
}

// tryTask returns nil if the lock stays busy. What needs work then shows as remaining.
func (p *pass) tryTask(ctx context.Context, lock *oplock.Lock) *task {
	if ctx.Err() != nil {
		return nil
	}
	wait, cancel := context.WithTimeout(ctx, p.lockWait)
	defer cancel()
	t, _ := p.m.startTask(ctx, wait, lock, oplock.Claim{})
	return t
}

func (p *pass) visitVolume(ctx context.Context, v *volumeEntry, work func(*operation) error) {
	defer p.m.volumes.unpin(v)
	t := p.tryTask(ctx, &v.lock)
	if t == nil {
		if p.ifBusy != nil && ctx.Err() == nil {
			p.ifBusy(v)
		}
		return
	}
	usage := p.m.volumes.readVolume(v).usage
	err := p.m.runOperation(t, v, func(op *operation) error {
		err := work(op)
		if err == nil {
			op.report.Finished = op.finished()
		}
		p.add(op.report)
		return cmp.Or(err, op.abandoned)
	})
	if err != nil {
		p.fail(fmt.Errorf("%s %q: %w", usage.Plugin, usage.Spec.Handle, err))
	}
}

func (p *pass) visitAsset(ctx context.Context, a *asset) {
	t := p.tryTask(ctx, &a.lock)
	if t == nil {
		return
	}
	err := p.m.provisioner.runOperation(t, a, false)
	rec := p.m.assets.read(a)
	if err != nil {
		p.fail(fmt.Errorf("%s %q: %w", a.Plugin, rec.Name, err))
		return
	}
	p.add(Report{Finished: rec.finished()})
}

func (p *pass) add(r Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Repaired = append(p.report.Repaired, r.Repaired...)
	p.report.Released = append(p.report.Released, r.Released...)
	p.report.Deleted = append(p.report.Deleted, r.Deleted...)
	p.report.Finished = append(p.report.Finished, r.Finished...)
	p.report.Leftovers = append(p.report.Leftovers, r.Leftovers...)
}

func (p *pass) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.errs = append(p.errs, err)
}

// checkDrivers starts a ping of each plugin that has a volume up.
func (p *pass) checkDrivers(ctx context.Context) {
	inUse := map[string]bool{}
	p.m.volumes.each(func(v *volumeEntry) {
		if !v.Down {
			inUse[v.Usage.Plugin] = true
		}
	})
	for plugin := range inUse {
		p.running.Go(func() { p.m.ping(ctx, plugin) })
	}
}

// sweepOrphans starts a sweep of each directory that belongs to no volume, and forgets the leftovers that have gone.
func (p *pass) sweepOrphans(ctx context.Context, removeEmpty bool) {
	m := p.m
	dirs, err := m.root.List(record.VolumesDir)
	if err != nil {
		p.fail(err)
	}
	var orphans []func()
	for _, dir := range dirs {
		v := m.volumes.pin(path.Base(dir))
		if m.volumes.readVolume(v).state != volumeAbsent {
			m.volumes.unpin(v)
			continue
		}
		orphans = append(orphans, func() {
			p.visitVolume(ctx, v, func(op *operation) error { return sweep{teardown: teardown{op}, removeEmpty: removeEmpty}.orphan() })
		})
	}
	known := m.volumes.leftoverPaths()
	p.start(visits{"": orphans})
	for _, leftover := range known {
		info, err := m.root.Inspect(leftover)
		if err == nil && info.Kind == mount.Missing {
			m.volumes.setLeftover(leftover, false)
		}
	}
}

// finish waits for the visits, which end with ctx, and sums up.
func (p *pass) finish(ctx context.Context, op string) (Report, error) {
	p.running.Wait()
	p.mu.Lock()
	defer p.mu.Unlock() // an operation that outlives its visit may still add to the report
	r := Report{
		Repaired:   slices.SortedFunc(slices.Values(p.report.Repaired), compareHolders),
		Released:   slices.SortedFunc(slices.Values(p.report.Released), compareHolders),
		Deleted:    slices.Sorted(slices.Values(p.report.Deleted)),
		Finished:   slices.SortedFunc(slices.Values(p.report.Finished), compareFinished),
		Leftovers:  slices.Sorted(slices.Values(p.report.Leftovers)),
		Unfinished: p.m.assets.list(func(a *asset) bool { return a.Phase != record.Ready && a.callers == 0 }),
		Remaining: p.m.volumeStatuses(nil, func(v *volumeEntry) bool {
			return v.Damaged || v.scheduleLocked(p.m.cfg.GracePeriod).needed
		}),
	}
	errs := slices.SortedFunc(slices.Values(p.errs), func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	if more := len(errs) - maxReportedErrors; more > 0 {
		errs = append(errs[:maxReportedErrors], fmt.Errorf("and %d more", more))
	}
	err := errors.Join(append(errs, p.m.checkOpen(ctx))...)
	if err == nil {
		return r, nil
	}
	return r, &volume.Error{Op: op, Err: err}
}
