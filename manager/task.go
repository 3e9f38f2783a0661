package manager

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// taskGroup lets Close cancel the work in flight, and wait for it.
type taskGroup struct {
	lifetime context.Context
	cancel   context.CancelCauseFunc
	mu       sync.Mutex // orders add against close, so that no task starts after the wait has
	running  sync.WaitGroup
}

func newTaskGroup() *taskGroup {
	lifetime, cancel := context.WithCancelCause(context.Background())
	return &taskGroup{lifetime: lifetime, cancel: cancel}
}

func (g *taskGroup) add() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lifetime.Err() != nil {
		return ErrClosed
	}
	g.running.Add(1)
	return nil
}

// closeGrace is how long Close lets cancelled calls return. Any that ignore their
// context are left behind, which is safe as the state on disk has them in doubt.
const closeGrace = time.Second

// close reports whether every task has ended.
func (g *taskGroup) close() bool {
	g.mu.Lock()
	g.cancel(ErrClosed)
	g.mu.Unlock()
	idle := make(chan struct{})
	go func() {
		g.running.Wait()
		close(idle)
	}()
	select {
	case <-idle:
		return true
	case <-time.After(closeGrace):
		return false
	}
}

// task is work that calls one plugin under one lock. It runs on a goroutine of its own, so that its
// caller can leave while a call goes on and its outcome is learnt. operation and assetOperation build on it.
type task struct {
	*env
	// caller is the context of whoever asked. It has no say over a call to the plugin: that is the owner's.
	caller context.Context
	owner  *oplock.Owner
	lock   *oplock.Lock
	calls  plugincall.Caller

	pluginName string
	plugin     volume.VolumePlugin // found on first use: what is intact needs none
}

// withValuesOf returns a context that has caller's values, such as its trace, and that ends only when the manager closes.
func (e *env) withValuesOf(caller context.Context) context.Context {
	return valuesContext{Context: e.lifetime, values: context.WithoutCancel(caller)}
}

type valuesContext struct {
	context.Context
	values context.Context
}

func (d valuesContext) Value(key any) any {
	if value := d.values.Value(key); value != nil {
		return value
	}
	return d.Context.Value(key) // package context finds the cancellation this way
}

// startTask waits for lock until wait ends. If it succeeds, the task must be run.
func (e *env) startTask(caller, wait context.Context, lock *oplock.Lock, claim oplock.Claim) (*task, error) {
	owner := oplock.NewOwner(e.withValuesOf(caller))
	if err := owner.Lock(wait, lock, claim); err != nil {
		owner.Cancel(nil)
		return nil, err
	}
	if err := e.tasks.add(); err != nil {
		owner.Unlock(lock)
		return nil, err
	}
	t := &task{env: e, caller: caller, owner: owner, lock: lock}
	t.calls = plugincall.Caller{
		Context:      owner.Context(),
		Timeout:      e.cfg.StepTimeout,
		ScrubTimeout: e.cfg.ProbeTimeout,
		Logger:       e.log,
		Secrets:      e.scope(caller).Secrets,
		Overrun:      owner.Stall,
		Around:       e.cfg.around,
		Done:         t.callEnded,
	}
	if claim.Priority == oplock.Forced {
		t.calls.Timeout = forcedTimeout(caller, t.calls.Timeout)
	}
	return t, nil
}

// run does work and frees the lock. work returns the ticket of what it has saved, or zero. run returns
// when that is on disk, or as soon as the caller leaves or the plugin stalls; the work then goes on.
// ended, if not nil, follows the work once the lock is free.
func (t *task) run(work func() (record.Ticket, error), ended func()) error {
	var saved record.Ticket
	done := make(chan error, 1)
	go func() {
		defer t.tasks.running.Done()
		var err error
		saved, err = work()
		t.owner.Unlock(t.lock)
		t.owner.Cancel(nil)
		if ended != nil {
			ended()
		}
		done <- err
	}()
	select {
	case err := <-done:
		// Outside the lock, so that the next task's calls overlap this commit.
		saveErr := t.db.Wait(t.caller, saved)
		return cmp.Or(err, saveErr)
	case <-t.owner.Stalled():
		return oplock.ErrStalled
	case <-t.caller.Done():
		return t.caller.Err()
	case <-t.lifetime.Done():
		return ErrClosed
	}
}

// answerGrace is how long a question goes on without its caller. A driver that is still at work on it would refuse the next call.
const answerGrace = time.Second

// endWithCaller cancels the task soon after its caller leaves, if that is before stop. It is for questions, which have no outcome to learn.
func (t *task) endWithCaller() (stop func() bool) {
	return context.AfterFunc(t.caller, func() {
		select {
		case <-time.After(answerGrace):
			t.owner.Cancel(nil)
		case <-t.owner.Context().Done():
		}
	})
}

func (t *task) callEnded(step string, took time.Duration, err error) {
	if err == nil {
		t.drivers.set(t.pluginName, nil)
	}
	t.events.callEnded(Call{Driver: t.pluginName, Step: step, Duration: took, Err: err})
}

// call takes one step with the secret that ref names.
func (t *task) call(step Step, ref volume.SecretRef, f plugincall.Func) error {
	start := time.Now()
	err := t.calls.Step(step.Name, ref, func(ctx context.Context, secret volume.Secret) error {
		return t.intercept(ctx, step, func(ctx context.Context) error { return f(ctx, secret) })
	})
	about := Event{Driver: step.Driver, Workload: step.Holder.Workload, Name: step.Holder.Name}
	if step.Spec != nil {
		about.Handle = step.Spec.Handle
	}
	about.log(t.log, slog.LevelDebug, step.Name, slog.Duration("took", time.Since(start)), logging.Error(err))
	return err
}

// findPlugin goes by the recorded name, so that a change in the registry never sends a teardown elsewhere.
func (t *task) findPlugin() (volume.VolumePlugin, error) {
	if t.plugin != nil {
		return t.plugin, nil
	}
	if t.pluginName == "" {
		return nil, errVolumeDamaged
	}
	plugin, err := t.plugins.FindPluginByName(t.pluginName)
	t.plugin = plugin
	return plugin, err
}

// pluginAs returns a task's plugin as one of the optional interfaces.
func pluginAs[P volume.VolumePlugin](t *task) (P, error) {
	plugin, err := t.findPlugin()
	p, ok := plugin.(P)
	if err == nil && !ok {
		err = verdict.Refusef(errors.ErrUnsupported, "plugin %q does not offer that: use one that does", t.pluginName)
	}
	return p, err
}
