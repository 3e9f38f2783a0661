package csi

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// fact is an answer that holds for as long as a connection does. Concurrent callers share one
// inquiry, which goes on while any of them waits for it. A failure is not remembered.
type fact[T any] struct {
	known atomic.Pointer[T]

	mu      sync.Mutex
	pending *inquiry[T]
}

type inquiry[T any] struct {
	waiters int // under the fact's mu
	cancel  context.CancelFunc
	done    chan struct{}
	answer  T
	err     error
}

// withValues is a context that also has the values of another, whose end it ignores.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

func (f *fact[T]) get(ctx context.Context, s *session, ask func(*session, context.Context) (T, error)) (T, error) {
	if answer := f.known.Load(); answer != nil {
		return *answer, nil
	}
	f.mu.Lock()
	if answer := f.known.Load(); answer != nil {
		f.mu.Unlock()
		return *answer, nil
	}
	q := f.pending
	if q != nil {
		q.waiters++
		f.mu.Unlock()
	} else {
		askCtx, cancel := context.WithCancel(s.ctx)
		q = &inquiry[T]{waiters: 1, cancel: cancel, done: make(chan struct{})}
		f.pending = q
		f.mu.Unlock()
		s.link.spawn(askCtx, func() {
			q.answer, q.err = ask(s, withValues{askCtx, context.WithoutCancel(ctx)})
			f.finish(q)
		})
	}

	select {
	case <-q.done:
		return q.answer, q.err
	case <-ctx.Done():
		f.leave(q)
		var none T
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return none, s.link.unavailable(ctx.Err())
		}
		return none, ended(ctx.Err())
	}
}

func (f *fact[T]) finish(q *inquiry[T]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if q.err == nil {
		f.known.Store(&q.answer)
	}
	f.drop(q)
	close(q.done)
}

func (f *fact[T]) leave(q *inquiry[T]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if q.waiters--; q.waiters == 0 {
		f.drop(q)
	}
}

func (f *fact[T]) drop(q *inquiry[T]) {
	q.cancel()
	if f.pending == q {
		f.pending = nil
	}
}
