package volumetest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

var errInjected = errors.New("failure injected by volumetest")

// life returns every step of a holder that has its volume to itself.
func (h *holder) life() []step { return append(h.up(), h.down()...) }

// upTo returns the holder of a fresh volume that has been taken up to step i of its life.
func (r *rig) upTo(i int) *holder {
	r.scene = ""
	h := r.newHolder()
	r.do(h.life()[:i]...)
	return h
}

// eachStep calls f for each step in a life, on a fresh volume that has been taken up to that step.
// It goes on calling it for the same step, with n counting from 1, for as long as f asks.
func (r *rig) eachStep(f func(h *holder, i int, n int32) (again bool)) {
	for i, n, steps := 0, int32(1), 1; i < steps; n++ {
		h := r.upTo(i)
		steps = len(h.life())
		if !f(h, i, n) {
			i, n = i+1, 0
		}
	}
}

// eachFailure fails each call to the Mounter in each step in turn, before it acts and after.
// carryOn must take the holder down from step i, which may have failed.
func (r *rig) eachFailure(carryOn func(h *holder, i int)) {
	fail := func(h *holder, i int, n int32, when string) (op string) {
		s := h.life()[i]
		disarm := r.faulty.arm(n, func(_ context.Context, act func() error) error {
			if when == "after" {
				_ = act() // its outcome is lost
			}
			return errInjected
		})
		r.scene = fmt.Sprintf("when call %d to the Mounter in %s failed %s acting", n, s.name, when)
		_ = r.try(r.ctx, s) // a plugin may get over the failure, and try has then checked its work
		op = disarm()
		r.scene = fmt.Sprintf("after call %d to the Mounter in %s (%s) failed %s acting", n, s.name, op, when)
		if op == "" {
			r.scene = "after " + s.name
		}
		carryOn(h, i)
		r.nothingLeft()
		return op
	}
	r.eachStep(func(h *holder, i int, n int32) bool {
		switch fail(h, i, n, "before") {
		case "":
			return false
		case "Inspect", "List", "Probe": // these change nothing, so after is the same as before
		default:
			fail(r.upTo(i), i, n, "after")
		}
		return true
	})
}

// undo takes the inverses that are owed once step i of a life has been tried.
func (h *holder) undo(i int) {
	life := h.life()
	h.r.do(life[max(i, len(life)-1-i):]...)
}

func checkHalfFinished(r *rig) { r.eachFailure((*holder).undo) }

func checkRetry(r *rig) {
	r.eachFailure(func(h *holder, i int) {
		if up := h.up(); i < len(up) {
			r.do(up[i:]...)
			h.reads("the holder", h.write("the holder", "hello"))
			i = len(up)
		}
		h.undo(i)
	})
}

func checkCancelled(r *rig) {
	h := r.newHolder()
	for _, s := range h.life() {
		r.cancelled(s)
		r.do(s)
	}
	r.nothingLeft()
}

// checkInterrupted hangs each call to the Mounter in turn, and cancels the step meanwhile.
func checkInterrupted(r *rig) {
	r.eachStep(func(h *holder, i int, n int32) bool {
		s := h.life()[i]
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		returned := make(chan struct{})
		var ignored atomic.Bool
		disarm := r.faulty.arm(n, func(inner context.Context, _ func() error) error {
			cancel()
			select {
			case <-inner.Done():
			case <-returned: // the work is another goroutine's or process's, and the step did not wait
			case <-time.After(r.patience):
				ignored.Store(true)
			}
			return context.Canceled
		})
		r.scene = fmt.Sprintf("when %s was cancelled during call %d to the Mounter", s.name, n)
		spec := r.prepare(s)
		err := s.run(ctx, spec)
		close(returned)
		op := disarm()
		if ignored.Load() {
			r.failf("it was still waiting for %s after %v", op, r.patience)
		}
		r.judge(s, spec, err)
		h.undo(i)
		r.nothingLeft()
		return op != ""
	})
}
