package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Report is what Reconcile or Prune did, and what is left to do.
type Report struct {
	// Repaired lists the holders whose path was mounted anew. A running container keeps its old mount.
	Repaired []Holder `json:"repaired,omitempty"`
	// Released lists the holders that are gone.
	Released []Holder `json:"released,omitempty"`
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
	// passPatience is how long a volume counts against passWidth, so that hung ones hold up no others.
	passPatience = 250 * time.Millisecond
	// maxReportedErrors keeps a pass's error readable. Report.Remaining has the rest.
	maxReportedErrors = 8
)

// pass is one walk over the volumes.
type pass struct {
	m *Manager
	// turnWait is how long to wait for a volume that is busy, before leaving it to its present job.
	turnWait time.Duration
	running  sync.WaitGroup

	mu     sync.Mutex
	report Report
	errs   []error
}

// subjects yields what a pass can work on: the volumes, and the stand-ins of unfinished assets. It needs m.mu.
func (m *Manager) subjects(yield func(*vol) bool) {
	for _, v := range m.volumes {
		if !yield(v) {
			return
		}
	}
	for a := range m.unfinished {
		if a.Phase != StateDamaged && !yield(a.v) {
			return
		}
	}
}

// start runs work on each volume that matches, and returns when the last has begun. match runs under m.mu.
func (p *pass) start(ctx context.Context, match func(*vol) bool, work func(*job) error) {
	byPlugin := map[string][]*vol{}
	p.m.locked(func() {
		for v := range p.m.subjects {
			if match(v) {
				p.m.pin(v)
				byPlugin[v.Use.Plugin] = append(byPlugin[v.Use.Plugin], v)
			}
		}
	})
	var starting sync.WaitGroup
	for _, volumes := range byPlugin {
		starting.Go(func() {
			slots := make(chan struct{}, passWidth)
			for _, v := range volumes {
				slots <- struct{}{}
				p.running.Go(func() {
					patience := time.AfterFunc(passPatience, func() { <-slots })
					if p.visit(ctx, v, work); patience.Stop() {
						<-slots
					}
				})
			}
		})
	}
	starting.Wait()
}

// visit unpins v.
func (p *pass) visit(ctx context.Context, v *vol, work func(*job) error) {
	defer p.m.locked(func() { p.m.unpin(v) })
	if ctx.Err() != nil {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, p.turnWait)
	j, err := p.m.takeTurn(waiting, v)
	if cancel(); err != nil {
		return // if it needs work, it shows as remaining
	}
	j.caller = ctx
	err = j.run(func(j *job) error {
		err := work(j)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.report.Repaired = append(p.report.Repaired, j.repaired...)
		p.report.Released = append(p.report.Released, j.released...)
		p.report.Leftovers = append(p.report.Leftovers, j.leftovers...)
		return err
	})
	if err != nil {
		p.fail(fmt.Errorf("%s %q: %w", j.use.Plugin, j.use.Spec.Handle, err))
	}
}

func (p *pass) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.errs = append(p.errs, err)
}

// orphans starts a job on each directory that belongs to no volume. Only with tidy does it remove empty ones.
func (p *pass) orphans(ctx context.Context, tidy bool) {
	m := p.m
	entries, err := os.ReadDir(m.abs(volumesDir))
	if err != nil {
		p.fail(err)
	}
	orphans := map[*vol]bool{}
	var known []string
	m.locked(func() {
		for _, entry := range entries {
			if m.volumes[entry.Name()] == nil {
				v := m.volume(entry.Name())
				orphans[v] = true
				m.pin(v)
			}
		}
		for recorded := range m.leftovers {
			known = append(known, recorded)
		}
	})
	if len(orphans) > 0 {
		p.start(ctx, func(v *vol) bool { return orphans[v] }, func(j *job) error { j.tidy = tidy; return j.orphan() })
	}
	m.locked(func() {
		for v := range orphans {
			m.unpin(v)
		}
	})
	for _, recorded := range known {
		if info, err := m.inspect(recorded); err == nil && info.Kind == mount.Missing {
			m.locked(func() { m.setLeftover(recorded, false) })
		}
	}
}

// finish waits for the jobs, or for ctx, and sums up.
func (p *pass) finish(ctx context.Context, op string) (Report, error) {
	p.running.Wait()
	p.mu.Lock()
	r := Report{Repaired: slices.Clone(p.report.Repaired), Released: slices.Clone(p.report.Released), Leftovers: slices.Clone(p.report.Leftovers)}
	errs := slices.Clone(p.errs)
	p.mu.Unlock()
	p.m.locked(func() {
		for _, v := range p.m.volumes {
			if _, needed := p.m.due(v); needed || v.Damaged {
				r.Remaining = append(r.Remaining, p.m.volumeStatus(v, nil))
			}
		}
		for a := range p.m.unfinished {
			if a.waiting == 0 {
				r.Unfinished = append(r.Unfinished, a.status())
			}
		}
	})
	slices.SortFunc(r.Unfinished, compareAssets)
	slices.SortFunc(r.Repaired, compareHolders)
	slices.SortFunc(r.Released, compareHolders)
	slices.SortFunc(r.Remaining, compareVolumes)
	slices.Sort(r.Leftovers)
	slices.SortFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	if more := len(errs) - maxReportedErrors; more > 0 {
		errs = append(errs[:maxReportedErrors], fmt.Errorf("and %d more", more))
	}
	if err := p.m.usable(ctx); err != nil {
		errs = append(errs, err)
	}
	if len(errs) == 0 {
		return r, nil
	}
	return r, &volume.Error{Op: op, Err: errors.Join(errs...)}
}
