package manager

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/volume"
)

// stallGrace is how long past its deadline a plugin may take to return before its callers stop waiting.
const stallGrace = time.Second

// findPlugin goes by the recorded name, so that a change in the registry never sends a teardown elsewhere.
func (j *job) findPlugin() (_ volume.VolumePlugin, err error) {
	switch {
	case j.plugin != nil:
	case j.use.Plugin == "":
		err = errRecordDamaged
	default:
		j.plugin, err = j.m.plugins.FindPluginByName(j.use.Plugin)
	}
	return j.plugin, err
}

var errRecordDamaged = refusef(ErrDamaged, "the volume's records are incomplete: acquire it again to adopt its mounts, or force the release")

// guard runs a plugin's code under the step timeout. The caller's context has no say,
// as cutting a call short would only lose its outcome.
func (j *job) guard(f func(context.Context) error) (err error) {
	m := j.m
	if m.ctx.Err() != nil {
		return volume.Postpone(ErrClosed)
	}
	if err := context.Cause(j.ctx); err != nil {
		return volume.Postpone(err)
	}
	ctx, cancel := context.WithTimeout(j.ctx, j.timeout)
	defer cancel()
	if j.alarm == nil {
		j.rang = make(chan struct{}, 1)
		j.alarm = time.AfterFunc(j.timeout+stallGrace, func() {
			m.locked(func() {
				for _, turn := range append(j.held, j) {
					close(turn.v.gate.stalled)
				}
			})
			j.rang <- struct{}{}
		})
	} else {
		j.alarm.Reset(j.timeout + stallGrace)
	}
	defer func() {
		if !j.alarm.Stop() {
			<-j.rang
			m.locked(func() {
				for _, turn := range append(j.held, j) {
					turn.v.gate.stalled = make(chan struct{})
				}
			})
		}
		if v := recover(); v != nil {
			m.log.Error("plugin panicked", zap.String("driver", j.use.Plugin), zap.ByteString("stack", debug.Stack()))
			err = fmt.Errorf("the plugin panicked: %v", v)
		}
	}()
	return f(ctx)
}

// catchPanic, when deferred, turns a plugin's panic into an error.
func catchPanic(err *error) {
	if v := recover(); v != nil {
		*err = fmt.Errorf("the plugin panicked: %v", v)
	}
}

// askPlugin runs a call that changes nothing, and so is left behind if it ignores its context.
func askPlugin[T any](ctx context.Context, timeout time.Duration, question func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var answer T
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() { done <- err }()
		defer catchPanic(&err)
		answer, err = question(ctx)
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// ask puts a question to the plugin. Asking changes nothing.
func (j *job) ask(question func(context.Context, *volume.Spec) (bool, error)) (yes bool, err error) {
	err = j.guard(func(ctx context.Context) (err error) {
		yes, err = question(ctx, j.use.Spec)
		return err
	})
	if err != nil {
		return false, &volume.Error{Err: j.scrub(err, nil), NoEffect: true, Permanent: !volume.Retryable(err)}
	}
	return yes, nil
}

// call takes one step with the secret that ref names. h is the holder concerned, if any.
func (j *job) call(op string, h *holder, ref volume.SecretRef, f func(context.Context, volume.Secret) error) error {
	var secret volume.Secret
	start := time.Now()
	err := j.guard(func(ctx context.Context) (err error) {
		if secret, err = j.resolve(ctx, ref); err != nil {
			return err
		}
		return j.m.cfg.around(op, func() error { return f(ctx, secret) })
	})
	if j.answered = err == nil; err != nil {
		err = &volume.Error{Op: op, Err: j.scrub(err, secret), NoEffect: !volume.MayHaveHappened(err), Permanent: !volume.Retryable(err)}
	}
	for _, o := range j.m.observing() {
		if o.Call != nil {
			o.Call(Call{Driver: j.use.Plugin, Step: op, Duration: time.Since(start), Err: err})
		}
	}
	if entry := j.m.log.Check(zap.DebugLevel, op); entry != nil {
		entry.Write(append(j.fields(h), zap.Duration("took", time.Since(start)), zap.Error(err))...)
	}
	return err
}

func (j *job) resolve(ctx context.Context, ref volume.SecretRef) (volume.Secret, error) {
	if ref == (volume.SecretRef{}) {
		return nil, nil
	}
	secrets := j.m.scope(j.caller).Secrets
	if secrets == nil {
		return nil, refusef(volume.ErrInvalid, "secret %q is needed, and Config.Secrets is not set", ref)
	}
	secret, err := secrets.Resolve(ctx, ref)
	if err != nil {
		return nil, volume.Postpone(fmt.Errorf("cannot get secret %q: %w", ref, err))
	}
	return secret, nil
}

func hidden(spec *volume.Spec) *scrub.List {
	var l scrub.List
	l.Values(spec.Attributes)
	l.Options(spec.MountOptions)
	return &l
}

// scrub cleans a plugin's error. A driver may echo what an earlier
// step sent it, so the secrets of the volume and all its holders are fetched to be hidden too.
func (j *job) scrub(err error, sent volume.Secret) error {
	l := &j.sent
	l.Secrets(sent)
	l.Values(j.use.Spec.Attributes)
	l.Options(j.use.Spec.MountOptions)
	l.Values(j.attachment().PublishContext)
	refs := j.use.Spec.Secrets.All()
	j.m.locked(func() {
		seen := map[volume.SecretRef]bool{}
		for _, h := range j.v.holders {
			if ref := h.Terms.Secret; !seen[ref] {
				seen[ref], refs = true, append(refs, ref)
			}
		}
	})
	_ = j.guard(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, j.m.cfg.ProbeTimeout)
		defer cancel()
		for _, ref := range refs {
			secret, _ := j.resolve(ctx, ref)
			l.Secrets(secret)
		}
		return nil
	})
	return l.Error(err)
}

func (j *job) attachment() volume.Attachment {
	j.m.mu.Lock()
	defer j.m.mu.Unlock()
	if j.v.Given != nil {
		return *j.v.Given
	}
	return j.v.Attachment
}

func (j *job) fields(h *holder) []zap.Field {
	fields := []zap.Field{zap.String("driver", j.use.Plugin), zap.String("handle", j.use.Spec.Handle)}
	if h != nil {
		fields = append(fields, zap.String("workload", h.Workload), zap.String("name", h.Name))
	}
	return fields
}
