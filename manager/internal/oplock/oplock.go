// Package oplock is the lock that admits one operation at a time to a volume.
//
// An operation is an [Owner]. It takes the [Lock] of each volume that it works on, and makes its
// calls under [Owner.Context]. A mutex would not do, because a plugin's call can hang:
//
//   - A waiter leaves when its context ends.
//   - An owner whose call overruns its timeout says so with [Owner.Stall], which sends every waiter away.
//   - A forced operation cancels an owner of lower [Priority] with [Lock.Interrupt].
//   - An owner that only asks a question yields once it has kept someone waiting.
//
// None of these takes a lock from its owner: only [Owner.Unlock] frees it, so calls never overlap.
// Waiters are served in order. An idle Lock has no goroutine, timer or channel.
package oplock

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/volume"
)

// ErrStalled is the answer to whoever waits for an owner that has stalled.
var ErrStalled = fmt.Errorf("%w: the plugin has overrun its step timeout", volume.ErrPending)

// Priority says which calls of Interrupt an owner is safe from.
type Priority int

// The priorities, from the most readily interrupted.
const (
	// Low is for work that the volume's own holders do not depend on, such as stats or a snapshot.
	Low Priority = iota - 1
	// Normal is for work that changes the volume.
	Normal
	// Forced is never interrupted.
	Forced
)

// Claim says how an owner holds a lock. The zero value is an ordinary operation.
type Claim struct {
	Priority Priority
	// YieldAfter, if set, cancels the owner once it has kept another waiting for that long.
	YieldAfter time.Duration
}

// Lock guards one volume. The zero value is free.
type Lock struct {
	mu      sync.Mutex
	current *request
	queue   []*request
	stalled bool
}

// request is one owner's place at one lock.
type request struct {
	Claim
	owner  *Owner
	answer chan error  // nil when it is granted
	yield  *time.Timer // runs from when someone waits behind it
}

// Held reports whether the lock has an owner.
func (l *Lock) Held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current != nil
}

// Interrupt cancels the owner's context, if it holds the lock with the given priority or a lower one.
func (l *Lock) Interrupt(upTo Priority) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != nil && l.current.Priority <= upTo {
		l.current.owner.Cancel(nil)
	}
}

// join grants r the lock, refuses it, or queues it. r.answer says which.
func (l *Lock) join(r *request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stalled {
		r.answer <- ErrStalled
		return
	}
	l.queue = append(l.queue, r)
	l.serveLocked()
}

// leave takes r from the lock, whether it waits, holds it, or was refused.
func (l *Lock) leave(r *request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == r {
		r.stopYielding()
		l.current = nil
		l.stalled = false
	}
	l.queue = slices.DeleteFunc(l.queue, func(other *request) bool { return other == r })
	l.serveLocked()
}

// stopYielding accepts a nil r.
func (r *request) stopYielding() {
	if r != nil && r.yield != nil {
		r.yield.Stop()
		r.yield = nil
	}
}

// serveLocked gives a free lock to the first waiter, and starts the clock of an owner that is to yield.
func (l *Lock) serveLocked() {
	if l.current == nil && len(l.queue) > 0 {
		l.current = l.queue[0]
		l.queue = l.queue[1:]
		l.current.answer <- nil
	}
	if len(l.queue) == 0 {
		l.queue = nil
		l.current.stopYielding()
		return
	}
	if current := l.current; current.YieldAfter > 0 && current.yield == nil {
		current.yield = time.AfterFunc(current.YieldAfter, func() { current.owner.Cancel(nil) })
	}
}

func (l *Lock) setStalled(stalled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stalled = stalled
	if !stalled {
		return
	}
	for _, r := range l.queue {
		r.answer <- ErrStalled
	}
	l.queue = nil
}

// Owner is one operation. Its methods are safe for concurrent use.
type Owner struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu        sync.Mutex
	held      map[*Lock]*request
	stalled   chan struct{}
	stallOnce sync.Once
}

// NewOwner returns an owner whose context ends with parent at the latest. Cancel it when it is done.
func NewOwner(parent context.Context) *Owner {
	ctx, cancel := context.WithCancelCause(parent)
	return &Owner{ctx: ctx, cancel: cancel, held: map[*Lock]*request{}, stalled: make(chan struct{})}
}

// Context ends when the owner is interrupted or cancelled.
func (o *Owner) Context() context.Context { return o.ctx }

// Cancel ends the owner's context, with context.Canceled if cause is nil. It frees no lock.
func (o *Owner) Cancel(cause error) { o.cancel(cause) }

// Lock waits for l until ctx or the owner's own context ends. Owners that take several locks must agree on their order.
func (o *Owner) Lock(ctx context.Context, l *Lock, claim Claim) error {
	r := &request{Claim: claim, owner: o, answer: make(chan error, 1)}
	l.join(r)
	var err error
	select {
	case err = <-r.answer:
	case <-ctx.Done():
		err = fmt.Errorf("%w: %w", volume.ErrPending, ctx.Err())
	case <-o.ctx.Done():
		err = context.Cause(o.ctx)
	}
	if err != nil {
		l.leave(r)
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held[l] = r
	return nil
}

// Unlock frees a lock that the owner holds.
func (o *Owner) Unlock(l *Lock) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.leave(o.held[l])
	delete(o.held, l)
}

// Stall says that the owner is stuck in a call. Until resume, its locks answer ErrStalled instead of queueing.
func (o *Owner) Stall() (resume func()) {
	o.setStalled(true)
	o.stallOnce.Do(func() { close(o.stalled) })
	return func() { o.setStalled(false) }
}

// Stalled is closed at the owner's first stall, so that its own caller can leave too.
func (o *Owner) Stalled() <-chan struct{} { return o.stalled }

func (o *Owner) setStalled(stalled bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for l := range o.held {
		l.setStalled(stalled)
	}
}
