package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/volume"
)

// Acquire gives a volume to a holder and returns where it is. Repeating it checks the mount,
// repairs it if need be, and returns the same path.
//
// It returns as soon as ctx ends, while the call in flight goes on so that its outcome is learnt.
// A failed Acquire needs no Release. A definite failure is undone at once. After one for which
// volume.MayHaveHappened holds, a repeat resumes the work; otherwise Release, Prune or, after
// Config.GracePeriod, Reconcile undoes it. A failed repeat undoes nothing.
func (m *Manager) Acquire(ctx context.Context, req Request) (Mount, error) {
	mnt, err := m.acquire(ctx, req)
	if err != nil {
		return Mount{}, failure("acquire", fmt.Sprintf("%.128s/%.128s", req.Workload, req.Name), err)
	}
	return mnt, nil
}

// attempt is one call of Acquire. Its fields are guarded by Manager.mu.
type attempt struct {
	h    *holder
	left bool // the caller has returned
}

func (m *Manager) acquire(ctx context.Context, req Request) (Mount, error) {
	if err := m.usable(ctx); err != nil {
		return Mount{}, err
	}
	w, err := m.prepare(req)
	if err == nil {
		err = m.vet(ctx, w)
	}
	if err != nil {
		return Mount{}, err
	}
	h, ticket, err := m.enter(ctx, w)
	if err != nil {
		return Mount{}, err
	}
	a := &attempt{h: h}
	// A lone holder keeps nobody from the turn, so its directories are made while its intent is written.
	var shared bool
	if m.locked(func() { shared = len(h.v.holders) > 1 }); shared {
		err = m.store.Wait(ctx, ticket)
	}
	if err == nil {
		err = m.run(ctx, h.v, func(j *job) error { return j.acquire(a) })
	}
	if err == nil { // another Acquire's job may have made it ready
		m.locked(func() { ticket = h.ticket })
		err = m.store.Wait(ctx, ticket)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.unpin(h.v)
	m.tick++
	a.left, h.waiting, h.touched = true, h.waiting-1, m.tick
	if err != nil {
		m.nudge()
		return Mount{}, m.giveUp(h, err)
	}
	h.inUse = true
	return m.mountOf(h), nil
}

// giveUp makes sure that a holder whose path nobody got does not stay for good. It needs m.mu.
func (m *Manager) giveUp(h *holder, err error) error {
	v := h.v
	switch {
	case h.gone || h.waiting > 0 || h.inUse || h.Phase == StateReleasing:
		return err
	case h.started:
		h.Phase, h.Since = StateAcquiring, m.cfg.now()
		v.touch(h)
		m.save(v)
		return err
	}
	m.forget(h)
	switch {
	case !v.idle():
	case len(v.holders) == 0 && len(v.gate.turn) == 0 && v.Attach.State == stepNone && v.Stage.State == stepNone:
		v.Down, v.Given = true, nil
	default:
		// A release may have left the volume up for this holder's sake.
		m.pin(v)
		go func() {
			_ = m.run(m.ctx, v, (*job).drain) // a failure is recorded, and Reconcile takes it up
			m.locked(func() { m.unpin(v) })
		}()
	}
	m.save(v)
	return harmless(err)
}

var errReleased = volume.Postpone(fmt.Errorf("%w: the holder was released meanwhile", volume.ErrConflict))

func (j *job) acquire(a *attempt) error {
	m, h := j.m, a.h
	var first, wanted bool
	m.locked(func() {
		if wanted = !h.gone && h.Phase != StateReleasing; wanted {
			first, h.started, j.intent = !h.started, true, h.ticket
		}
	})
	if !wanted {
		return errReleased
	}
	var err error
	if first {
		err = j.adopt(h)
	}
	if err == nil {
		err = j.raise(h)
	}

	undo, became := false, false
	m.locked(func() {
		others := h.waiting
		if !a.left {
			others--
		}
		switch {
		case h.Phase == StateReleasing:
			if err == nil {
				err = errReleased
			}
		case h.Phase == StateReady:
		case err == nil && h.waiting > 0:
			h.Phase, h.Since, became = StateReady, time.Time{}, true
			j.v.touch(h)
		case err == nil || volume.MayHaveHappened(err):
			h.kept, h.Since = true, m.cfg.now()
			j.v.touch(h)
		case !h.kept && others == 0:
			h.Phase, h.Trouble, undo = StateReleasing, &trouble{Cause: err.Error()}, true
			j.v.touch(h)
		}
	})
	if undo {
		m.log.Warn("acquire failed", append(j.fields(h), zap.Error(err))...)
		if undoErr := j.release(h); undoErr != nil {
			return &volume.Error{Err: errors.Join(err, fmt.Errorf("undoing it is still owed: %w", undoErr)), Permanent: !volume.Retryable(err)}
		}
		return err
	}
	if !errors.Is(err, errReleased) {
		j.report(h, err)
	}
	if became {
		j.forgetSpent()
		j.announce(EventAcquired, h, nil)
	}
	return err
}
