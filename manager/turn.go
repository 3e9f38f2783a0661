package manager

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/volume"
)

// gate admits one job at a time to a volume.
type gate struct {
	turn chan struct{}
	// stalled is closed while a plugin overruns its step timeout, which frees everyone who waits for it.
	stalled chan struct{}
	job     *job // has the turn
}

// job is the work done in one turn. It runs in a goroutine of its
// own, so that its caller can leave while a call goes on.
type job struct {
	m      *Manager
	v      *vol
	use    *use
	caller context.Context
	boot   string
	intent uint64 // the ticket that must be on disk before anything is built
	// ctx is the parent of each call to the plugin, which gets timeout.
	ctx       context.Context
	cancel    context.CancelCauseFunc
	timeout   time.Duration
	alarm     *time.Timer   // runs during a call, and marks the gate as stalled
	rang      chan struct{} // the alarm has done that
	sent      scrub.List    // what must be hidden in errors
	forced    bool
	observing bool                // it only asks, so it yields to any job that has waited for ProbeTimeout
	owner     *job                // holds this turn beside its own
	held      []*job              // the turns that it so holds
	givenUp   error               // a detach
	tidy      bool                // remove strays that are empty
	plugin    volume.VolumePlugin // found on first use: what is intact needs none

	republished []*holder // since the last raise
	repaired    []Holder
	released    []Holder
	answered    bool     // a call has succeeded
	leftovers   []string // newly found
}

// pin keeps v, and so its turn, in memory until unpin. Both need m.mu.
func (m *Manager) pin(v *vol) {
	if v.pins++; v.gate == nil {
		v.gate = &gate{turn: make(chan struct{}, 1), stalled: make(chan struct{})}
	}
}

func (m *Manager) unpin(v *vol) {
	if v.pins--; v.pins > 0 {
		return
	}
	if v.gate = nil; v.absent() && m.volumes[v.key] == v {
		delete(m.volumes, v.key)
	}
}

// volume returns the entry for key, which must be pinned before m.mu is let go.
func (m *Manager) volume(key string) *vol {
	if m.volumes[key] == nil {
		m.volumes[key] = newVol(key)
	}
	return m.volumes[key]
}

func (m *Manager) pinKey(key string) *vol {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.volume(key)
	m.pin(v)
	return v
}

var errStalled = fmt.Errorf("%w: the plugin has overrun its step timeout", volume.ErrPending)

// run waits for the turn of v, which the caller has pinned, and does work in it. It returns
// when the outcome is on disk, or as soon as ctx ends; work that has begun then goes on.
func (m *Manager) run(ctx context.Context, v *vol, work func(*job) error) error {
	j, err := m.takeTurn(ctx, v)
	if err != nil {
		return err
	}
	return j.run(work)
}

func (m *Manager) takeTurn(ctx context.Context, v *vol) (*job, error) {
	m.mu.Lock()
	g := *v.gate
	m.mu.Unlock()
	if len(g.turn) > 0 {
		defer m.preempt(v)()
	}
	select {
	case g.turn <- struct{}{}:
	case <-g.stalled:
		return nil, errStalled
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", volume.ErrPending, ctx.Err())
	case <-m.ctx.Done():
		return nil, ErrClosed
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		<-g.turn
		return nil, ErrClosed
	}
	m.pin(v)
	m.jobs.Add(1)
	j := &job{m: m, v: v, use: v.Use, caller: ctx, timeout: m.cfg.StepTimeout}
	j.ctx, j.cancel = context.WithCancelCause(m.ctx)
	v.gate.job = j
	return j, nil
}

// preempt cancels each job that observes v for too long, until stop is called.
func (m *Manager) preempt(v *vol) (stop func()) {
	ctx, stop := context.WithCancel(m.ctx)
	go func() {
		ticks := time.NewTicker(m.cfg.ProbeTimeout)
		defer ticks.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticks.C:
			}
			m.locked(func() {
				if v.gate != nil && v.gate.job != nil && v.gate.job.observing && ctx.Err() == nil {
					v.gate.job.cancel(nil)
				}
			})
		}
	}()
	return stop
}

func (j *job) run(work func(*job) error) error {
	m, v := j.m, j.v
	m.mu.Lock()
	g, before := *v.gate, v.ticket
	m.mu.Unlock()
	var (
		done   = make(chan struct{})
		ticket uint64
		err    error
	)
	go func() {
		growStack()
		if j.boot, err = m.cfg.Mounter.BootID(); err == nil {
			err = work(j)
		}
		ticket = j.end()
		close(done)
	}()
	select {
	case <-done:
	case <-g.stalled:
		return errStalled
	case <-j.caller.Done():
		return j.caller.Err()
	case <-m.ctx.Done():
		return ErrClosed
	}
	if ticket == before {
		return err // nothing was written, so a full disk is no concern
	}
	// Outside the turn, so that the next job's calls overlap this commit.
	if saveErr := m.store.Wait(j.caller, ticket); err == nil {
		return saveErr
	}
	return err
}

// growStack takes at once the stack that a gRPC call needs. Growing by halves, from deep inside one, costs a tenth of an Acquire's CPU.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}

// end saves the job's changes, gives up the turn, and returns the ticket to wait for.
func (j *job) end() uint64 {
	m, v := j.m, j.v
	defer m.jobs.Done()
	j.cancel(nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	if j.answered {
		delete(m.unreachable, j.use.Plugin)
	}
	v.gate.job = nil
	<-v.gate.turn
	defer m.unpin(v)
	return m.save(v)
}

// update is Manager.update for the job's volume.
func (j *job) update(h *holder, f func()) { j.m.update(j.v, h, f) }

// flush puts the changes so far on disk without giving up the turn. Only repairs need it.
func (j *job) flush() error {
	var ticket uint64
	j.m.locked(func() { ticket = j.m.save(j.v) })
	return volume.Postpone(j.m.store.Wait(j.m.ctx, ticket))
}

// holders returns the holders in the given phase.
func (j *job) holders(phase State) (list []*holder) {
	j.m.locked(func() {
		for _, h := range j.v.holders {
			if h.Phase == phase {
				list = append(list, h)
			}
		}
	})
	return list
}

// is reports whether h is still in the given phase.
func (j *job) is(h *holder, phase State) bool {
	j.m.mu.Lock()
	defer j.m.mu.Unlock()
	return !h.gone && h.Phase == phase
}

// terms returns h's present terms; a repeated Acquire may change them.
func (j *job) terms(h *holder) terms {
	j.m.mu.Lock()
	defer j.m.mu.Unlock()
	return h.Terms
}
