package manager

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/volume"
)

// Interceptor runs around a call to a plugin, for an audit, a rate limit, a tenant check or a trace.
// The plugin keeps its optional interfaces, and so its capabilities, as it would not behind a wrapper.
//
// It calls next at most once, with ctx or a context derived from it, and returns next's error. To refuse the step it returns an
// error without calling next: that counts as having done nothing, and can be retried unless it comes from volume.Refuse.
// A refused teardown stays owed. It is called concurrently, within the step's timeout, and sees no secret.
type Interceptor func(ctx context.Context, step Step, next func(context.Context) error) error

// Step is a call to a plugin that is about to be made. Its specs must not be changed.
type Step struct {
	// Name is a word of Call.Step, or one of "can-attach", "can-stage", "node-info", "ping", "find", "usage" and "cancel-copy".
	Name   string
	Driver string
	// Spec is the volume concerned, if there is one. For a snapshot it is the source, and for a group the first.
	Spec *volume.Spec
	// Sources are the volumes that are cloned or snapshotted.
	Sources []*volume.Spec
	// Holder is on whose behalf the call is made, and Asset names what is being created or deleted. Either may be zero.
	Holder Holder
	Asset  string
}

// Chain returns an interceptor that runs each of the given ones, the first outermost.
func Chain(interceptors ...Interceptor) Interceptor {
	return func(ctx context.Context, step Step, next func(context.Context) error) error {
		for _, interceptor := range slices.Backward(interceptors) {
			inner := next
			next = func(ctx context.Context) error { return interceptor(ctx, step, inner) }
		}
		return next(ctx)
	}
}

// intercept makes a call through the interceptor, if there is one. Whatever that
// returns, the verdicts are those of what really happened, as the records go by them.
func (e *env) intercept(ctx context.Context, step Step, call func(context.Context) error) error {
	if e.cfg.Interceptor == nil {
		return call(ctx)
	}
	called := false
	var callErr error
	err := e.cfg.Interceptor(ctx, step, func(ctx context.Context) error {
		if called {
			return verdict.Invalidf("the interceptor called next twice: leave retries to the manager")
		}
		called = true
		callErr = errors.New("the interceptor recovered from a panic of the plugin's")
		callErr = call(ctx)
		return callErr
	})
	switch {
	case !called && err == nil:
		return verdict.Invalidf("the interceptor neither called next nor returned an error")
	case !called:
		return verdict.NoEffect(err)
	case callErr == nil:
		return verdict.HadEffect(err)
	case !errors.Is(err, callErr):
		err = errors.Join(callErr, err)
	}
	return &volume.Error{Err: err, NoEffect: !volume.MayHaveHappened(callErr), Permanent: !volume.Retryable(callErr)}
}

// ask is plugincall.Ask through the interceptor.
func ask[T any](ctx context.Context, e *env, step Step, timeout time.Duration, question func(context.Context) (T, error)) (T, error) {
	return plugincall.Ask(ctx, e.log, timeout, func(ctx context.Context) (answer T, err error) {
		err = e.intercept(ctx, step, func(ctx context.Context) (err error) {
			answer, err = question(ctx)
			return err
		})
		return answer, err
	})
}
