// Package script is what the fakes share to fail or hold a call on cue: a chain of
// hooks around each call, hooks that take one call only, and a gate to wait at.
package script

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Hook runs around a call, which a C describes. act does the rest of the call.
type Hook[C any] func(ctx context.Context, call C, act func() error) error

// Add appends h to a chain that mu guards, until remove is called.
// The chain is copied on write, so a call may keep the one it began with.
func Add[C any](mu sync.Locker, chain *[]*Hook[C], h Hook[C]) (remove func()) {
	mu.Lock()
	defer mu.Unlock()
	*chain = append(slices.Clip(*chain), &h)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		*chain = slices.DeleteFunc(slices.Clone(*chain), func(other *Hook[C]) bool { return other == &h })
	}
}

// Run runs act inside the chain, the oldest hook outermost.
func Run[C any](ctx context.Context, chain []*Hook[C], call C, act func() error) error {
	if len(chain) == 0 {
		return act()
	}
	return (*chain[0])(ctx, call, func() error { return Run(ctx, chain[1:], call, act) })
}

// Once is Add for a single call. flag returns nil for a call to pass over, and else that call's mark for this
// kind of script. h takes the first call that is not marked and marks it, so that scripts of one kind queue up.
func Once[C any](mu sync.Locker, chain *[]*Hook[C], flag func(context.Context, C) *bool, h Hook[C]) {
	var used atomic.Bool
	remove := make(chan func(), 1)
	remove <- Add(mu, chain, func(ctx context.Context, call C, act func() error) error {
		taken := flag(ctx, call)
		if taken == nil || *taken || used.Swap(true) {
			return act()
		}
		*taken = true
		(<-remove)()
		return h(ctx, call, act)
	})
}

// Gate holds one call back.
type Gate struct {
	// Arrived is closed by Wait, and Done by Finish.
	Arrived, Done chan struct{}
	// Release opens the gate. It may be called at any time, and more than once.
	Release func()

	open chan struct{}
}

// NewGate returns a gate that is shut.
func NewGate() *Gate {
	g := &Gate{Arrived: make(chan struct{}), Done: make(chan struct{}), open: make(chan struct{})}
	g.Release = sync.OnceFunc(func() { close(g.open) })
	return g
}

// Wait reports whether the gate was released. It gives up when closed or
// ended is closed, unless the gate is open by then. Either may be nil.
func (g *Gate) Wait(closed, ended <-chan struct{}) bool {
	close(g.Arrived)
	select {
	case <-g.open:
	case <-closed:
	case <-ended:
	}
	select {
	case <-g.open:
		return true
	default:
		return false
	}
}

// Finish says that the held call has ended.
func (g *Gate) Finish() { close(g.Done) }
