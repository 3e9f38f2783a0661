package manager

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// operation is a task on one volume, under that volume's lock. Its work is in setup.go, check.go,
// repair.go, access.go, release.go and teardown.go. What it changes is saved in one commit when it ends.
type operation struct {
	*task
	table  *volumeTable
	volume *volumeEntry
	usage  *record.Usage
	boot   string
	// intent is the ticket that must be on disk before anything is built.
	intent record.Ticket
	// madeDir spares a second mkdir, which would wait for those of all other volumes.
	madeDir bool

	// remounted lists the holders whose path has been mounted anew, until ensureMounted announces them.
	remounted []*holder
	// taken names the plugin's steps that have succeeded.
	taken []string
	// report and abandoned are what Reconcile and Prune tell their caller. The latter is a detach that was given up.
	report    Report
	abandoned error
}

// operate waits for the lock of v, which the caller has pinned, and does work under it. It
// returns when the outcome is on disk, or as soon as ctx ends; work that has begun then goes on.
func (m *Manager) operate(ctx context.Context, v *volumeEntry, claim oplock.Claim, work func(*operation) error) error {
	t, err := m.startTask(ctx, ctx, &v.lock, claim)
	if err != nil {
		return err
	}
	return m.runOperation(t, v, work)
}

// runOperation is operate for a task that has v's lock.
func (m *Manager) runOperation(t *task, v *volumeEntry, work func(*operation) error) error {
	m.volumes.pin(v.key) // the operation may outlive its caller's pin
	unpin := func() { m.volumes.unpin(v) }
	before := m.volumes.readVolume(v)
	op := &operation{task: t, table: m.volumes, volume: v}
	op.setUsage(before.usage)
	op.calls.Sensitive = op.sensitive
	return t.run(func() (saved record.Ticket, err error) {
		op.boot, err = m.cfg.Mounter.BootID()
		if err == nil {
			err = work(op)
		}
		saved = m.volumes.save(v)
		if saved == before.ticket {
			return 0, err // nothing was written, so a full disk is no concern
		}
		return saved, err
	}, unpin)
}

func (op *operation) setUsage(usage *record.Usage) {
	op.usage = usage
	op.pluginName = usage.Plugin
}

func (op *operation) dir() string { return path.Dir(op.volume.Staging) }

// makeDir makes the parent of the staging path and the targets.
func (op *operation) makeDir() error {
	if op.madeDir {
		return nil
	}
	err := op.root.Mkdir(op.dir())
	op.madeDir = err == nil
	return err
}

// update changes the volume's record and, if h is not nil, that holder's.
func (op *operation) update(h *holder, change func()) { op.table.update(op.volume, h, change) }

// setProgress changes one of the volume's steps, or of h's. What the kernel showed when it was last done stays on record.
func (op *operation) setProgress(h *holder, step *record.Step, progress record.Progress) {
	op.update(h, func() { step.State = progress })
}

// setStep replaces one of the volume's steps, or of h's.
func (op *operation) setStep(h *holder, step *record.Step, next record.Step) {
	if *step != next {
		op.update(h, func() { *step = next })
	}
}

// flush puts the changes so far on disk without giving up the lock.
func (op *operation) flush() error {
	return volume.Postpone(op.db.Wait(op.lifetime, op.table.save(op.volume)))
}

// options returns h's present options; a repeated Acquire may change its secret and workload information.
func (op *operation) options(h *holder) record.Options { return op.table.readHolder(h).Options }

func (op *operation) attachment() volume.Attachment { return op.table.readVolume(op.volume).attachment }

// stagingPath is empty for a volume that is not staged.
func (op *operation) stagingPath() string {
	if op.volume.Stage.State != record.Done {
		return ""
	}
	return op.root.Abs(op.volume.Staging)
}

// callPlugin calls the plugin on behalf of h, or of the volume if h is nil.
func (op *operation) callPlugin(name string, h *holder, secret volume.SecretRef, f plugincall.Func) error {
	err := op.call(op.describeStep(name, h), secret, f)
	if err == nil {
		op.taken = append(op.taken, name)
	}
	return err
}

// can asks the plugin whether the volume needs a step.
func (op *operation) can(name string, h *holder, question func(context.Context, *volume.Spec) (bool, error)) (yes bool, err error) {
	err = op.calls.Question(func(ctx context.Context) error {
		return op.intercept(ctx, op.describeStep(name, h), func(ctx context.Context) (err error) {
			yes, err = question(ctx, op.usage.Spec)
			return err
		})
	})
	return yes, err
}

func (op *operation) describeStep(name string, h *holder) Step {
	step := Step{Name: name, Driver: op.usage.Plugin, Spec: op.usage.Spec}
	if h != nil {
		step.Holder = Holder(h.HolderID)
	}
	return step
}

// changeMounts makes a change of our own to the kernel's mounts. Its outcome is known unless it timed out.
func (op *operation) changeMounts(f func(context.Context, mount.Mounter) error) error {
	err := op.calls.Run(func(ctx context.Context) error { return f(ctx, op.cfg.Mounter) })
	if noAnswer(err) {
		return err
	}
	return verdict.NoEffect(err)
}

// sensitive is all that the plugin has been told about the volume, for any of its holders.
func (op *operation) sensitive() plugincall.Sensitive {
	secrets := map[volume.SecretRef]bool{}
	for _, h := range op.table.holdersOf(op.volume, anyHolder) {
		secrets[op.options(h).Secret] = true
	}
	return plugincall.Sensitive{Spec: op.usage.Spec, PublishContext: op.attachment().PublishContext, Secrets: slices.Collect(maps.Keys(secrets))}
}

// about names h, or the volume if h is nil, for events and the log.
func (op *operation) about(h *holder) Event {
	e := Event{Driver: op.usage.Plugin, Handle: op.usage.Spec.Handle}
	if h != nil {
		e.Workload = h.Workload
		e.Name = h.Name
	}
	return e
}

// aboutPath is about with the holder's path.
func (op *operation) aboutPath(h *holder) Event {
	e := op.about(h)
	if h != nil {
		now := op.table.readHolder(h)
		e.Path = op.root.Abs(now.Path())
	}
	return e
}

func (op *operation) warn(message string, h *holder, attrs ...slog.Attr) {
	op.about(h).log(op.log, slog.LevelWarn, message, attrs...)
}

func (op *operation) announce(kind EventKind, h *holder, err error) {
	op.events.announce(kind, op.aboutPath(h), err)
}

// callerLeftError is the end of a caller's context, as opposed to a timeout of the plugin's.
type callerLeftError struct{ error }

func (e callerLeftError) Unwrap() error { return e.error }

// recordResult records how an attempt on h, or on the volume if h is nil, ended.
// Only a change is announced or written, so a fault that lasts makes no noise.
func (op *operation) recordResult(h *holder, err error) {
	_, callerLeft := errors.AsType[callerLeftError](err)
	if callerLeft || err != nil && op.closed() {
		return // we stopped; the volume is not at fault
	}
	failure := retry.Failure{Err: err, Time: op.cfg.now(), Intact: errors.Is(err, errRepublish)}
	if errors.Is(err, errDetachOwed) { // it is announced when it is given up
		failure.NeverStuck = true
		failure.RetryAt = op.volume.DetachTriedAt.Add(detachSpacing)
	}
	before, after, phase := op.table.setResult(op.volume, h, failure)
	if err == nil {
		return
	}
	if phase == record.Ready && after.IsBroken() && !before.IsBroken() {
		op.announce(EventBroken, h, err)
	}
	op.events.failed(op.aboutPath(h), before, after)
}

// setResult moves on the retry state of h, or of v if h is nil. An attempt that succeeded has no Err.
func (t *volumeTable) setResult(v *volumeEntry, h *holder, attempt retry.Failure) (before, after *retry.State, phase record.Phase) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := &v.Retry
	if h != nil {
		state = &h.Retry
		phase = h.Phase
	}
	before = *state
	if phase == record.Acquiring { // nothing retries it: its grace period ends it
		attempt.NeverStuck = true
	}
	if attempt.Err != nil {
		after = before.After(attempt)
	}
	*state = after
	onlyCountChanged := after != nil && after.Failures > retry.StuckAfter && after.Repeats(before)
	if after != before && !onlyCountChanged {
		v.markUnsavedLocked(h)
	}
	return before, after, phase
}
