// Package plugincall is the one way into a plugin's code, which may hang, panic, or echo a secret in its error.
//
// A call that changes something goes through [Caller.Step]. It gets the step timeout and its secret, and is
// waited for even past that timeout, since cutting it short would lose the outcome and not the effect.
// A call that changes nothing can go through [Ask], which leaves it behind if it ignores its context.
package plugincall

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// overrunGrace is how long past its deadline a plugin may take to return before it counts as having overrun.
const overrunGrace = time.Second

// Func is one call. Its secret is nil if none was named.
type Func func(ctx context.Context, secret volume.Secret) error

// Sensitive is what a plugin was told earlier, and may echo in any later error.
type Sensitive struct {
	Spec           *volume.Spec
	PublishContext map[string]string
	// Secrets are the references beside the spec's own.
	Secrets []volume.SecretRef
}

// Caller makes the calls of one operation, one at a time. Only Secrets and Sensitive may be left unset.
type Caller struct {
	// Context is the parent of each call's. Once it has ended no call begins.
	Context context.Context
	Timeout time.Duration
	Logger  *slog.Logger
	Secrets volume.SecretResolver
	// Sensitive is asked only after a failure, and ScrubTimeout bounds the fetching of its secrets.
	Sensitive    func() Sensitive
	ScrubTimeout time.Duration
	// Overrun is called when a plugin ignores its deadline, and what it returns once the plugin is back.
	Overrun func() (resume func())
	// Around wraps each step, and Done is told how it ended.
	Around func(step string, call func() error) error
	Done   func(step string, took time.Duration, err error)

	hidden scrub.List
}

// Run calls f under the timeout, and turns its panic into an error that may have happened.
func (c *Caller) Run(f func(context.Context) error) (err error) {
	if cause := context.Cause(c.Context); cause != nil {
		return volume.Postpone(cause)
	}
	ctx, cancel := context.WithTimeout(c.Context, c.Timeout)
	defer cancel()
	overran := make(chan func(), 1)
	alarm := time.AfterFunc(c.Timeout+overrunGrace, func() { overran <- c.Overrun() })
	defer func() {
		if !alarm.Stop() {
			resume := <-overran
			resume()
		}
	}()
	defer Recover(c.Logger, &err)
	return f(ctx)
}

// Step is Run for a named call, with the secret that ref names. Its error is scrubbed, and keeps the plugin's verdicts.
func (c *Caller) Step(name string, ref volume.SecretRef, f Func) error {
	start := time.Now()
	var secret volume.Secret
	err := c.Run(func(ctx context.Context) (err error) {
		secret, err = c.resolve(ctx, ref)
		if err != nil {
			return err
		}
		return c.Around(name, func() error { return f(ctx, secret) })
	})
	if err != nil {
		c.Hide(secret)
		err = &volume.Error{Op: name, Err: c.scrub(err), NoEffect: !volume.MayHaveHappened(err), Permanent: !volume.Retryable(err)}
	}
	c.Done(name, time.Since(start), err)
	return err
}

// Question is Run for a call that changes nothing, such as CanAttach. Its error is scrubbed, and had no effect.
func (c *Caller) Question(f func(context.Context) error) error {
	err := c.Run(f)
	if err != nil {
		return &volume.Error{Err: c.scrub(err), NoEffect: true, Permanent: !volume.Retryable(err)}
	}
	return nil
}

// Hide keeps the values of a secret out of the errors that follow.
func (c *Caller) Hide(secret volume.Secret) { c.hidden.Secrets(secret) }

func (c *Caller) resolve(ctx context.Context, ref volume.SecretRef) (volume.Secret, error) {
	if ref == (volume.SecretRef{}) {
		return nil, nil
	}
	if c.Secrets == nil {
		return nil, verdict.Invalidf("secret %q is needed, and Config.Secrets is not set", ref)
	}
	secret, err := c.Secrets.Resolve(ctx, ref)
	if err != nil {
		return nil, volume.Postpone(fmt.Errorf("cannot get secret %q: %w", ref, err))
	}
	return secret, nil
}

// scrub cleans a plugin's error. Secrets are never kept, so those that earlier operations sent are fetched again to be hidden.
func (c *Caller) scrub(err error) error {
	if c.Sensitive == nil {
		return c.hidden.Error(err)
	}
	s := c.Sensitive()
	c.hidden.Values(s.Spec.Attributes)
	c.hidden.Options(s.Spec.MountOptions)
	c.hidden.Values(s.PublishContext)
	_ = c.Run(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, c.ScrubTimeout)
		defer cancel()
		for _, ref := range append(s.Spec.Secrets.All(), s.Secrets...) {
			secret, _ := c.resolve(ctx, ref) // one that cannot be had cannot be hidden
			c.Hide(secret)
		}
		return nil
	})
	return c.hidden.Error(err)
}

// Ask runs a call that changes nothing. It returns when ctx ends or the timeout passes, whether or not the plugin has.
func Ask[T any](ctx context.Context, log *slog.Logger, timeout time.Duration, question func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var answer T
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() { done <- err }()
		defer Recover(log, &err)
		answer, err = question(ctx)
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// Recover turns a plugin's panic into an error, when deferred. It is all that a method without a context needs.
func Recover(log *slog.Logger, err *error) {
	if v := recover(); v != nil {
		log.Error("plugin panicked", slog.String("stack", string(debug.Stack())))
		*err = fmt.Errorf("the plugin panicked: %v", v)
	}
}
