package manager

import (
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// Acquire gives a volume to a holder and returns where it is. Repeating it checks the mount,
// repairs it if need be, and returns the same path.
//
// It returns as soon as ctx ends, while the call in flight goes on so that its outcome is learnt.
// A failed Acquire needs no Release. A definite failure is undone at once. After one for which
// volume.MayHaveHappened holds, a repeat resumes the work; otherwise Release, Prune or, after
// Config.GracePeriod, Reconcile undoes it. A failed repeat never ends the holder, or removes a mount that works.
func (m *Manager) Acquire(ctx context.Context, req Request) (Mount, error) {
	mnt, err := m.acquire(ctx, req)
	if err != nil {
		return Mount{}, opError("acquire", req.Workload+"/"+req.Name, err)
	}
	return mnt, nil
}

func (m *Manager) acquire(ctx context.Context, request Request) (Mount, error) {
	// Validate. Nothing is recorded yet, so a refusal leaves nothing.
	if err := m.checkOpen(ctx); err != nil {
		return Mount{}, err
	}
	req, err := m.parseRequest(request)
	if err != nil {
		return Mount{}, err
	}
	checks := preflight{env: m.env, volumes: m.volumes, provisioner: m.provisioner}
	if err := checks.check(ctx, req); err != nil {
		return Mount{}, err
	}

	// Record the intent. From here on the holder exists, and a crash leaves it in doubt.
	call, err := m.admit(ctx, req)
	if err != nil {
		return Mount{}, err
	}
	defer m.volumes.unpin(call.holder.volume)

	// Attach, stage, publish and check, under the volume's lock, and record the outcome.
	if err := m.mountHolder(ctx, call); err != nil {
		return Mount{}, m.abandon(ctx, call, err)
	}
	h, usage := m.volumes.finishAcquire(call)
	if isReleasing(&h) { // Run has left that release alone while this call was in progress
		m.events.wakeRun()
	}
	return mountOf(m.root, &h, usage), nil
}

// mountHolder returns nil once the holder is ready and that is on disk.
func (m *Manager) mountHolder(ctx context.Context, call *acquireCall) error {
	h := call.holder
	// buildStep waits for the intent before any call, so a lone holder makes its directories while that is written.
	// One that shares the volume waits here, as it would otherwise keep the others from the lock.
	if m.volumes.readVolume(h.volume).holders > 1 {
		if err := m.db.Wait(ctx, m.volumes.readHolder(h).ticket); err != nil {
			return err
		}
	}
	err := m.operate(ctx, h.volume, oplock.Claim{}, func(op *operation) error { return op.acquire(call) })
	if err != nil {
		return err
	}
	// Another Acquire's operation may have made it ready, and not have its commit yet.
	return m.db.Wait(ctx, m.volumes.readHolder(h).ticket)
}

var errReleased = verdict.Postponef(volume.ErrConflict, "the holder was released meanwhile")

// acquire is one attempt to make a holder ready. It goes on if its caller leaves.
func (op *operation) acquire(call *acquireCall) error {
	h := call.holder
	first, err := op.table.beginAttempt(h)
	if err != nil {
		return err
	}
	op.intent = op.table.readHolder(h).ticket
	err = op.claimPaths(h, first)
	if err == nil {
		err = op.ensureMounted(h)
	}

	outcome := op.table.endAttempt(call, err)
	if outcome == attemptMustBeUndone {
		return op.undoAcquire(h, err)
	}
	if outcome == attemptOvertaken && err == nil {
		return errReleased
	}
	op.recordResult(h, err)
	if outcome == attemptMadeReady {
		op.forgetUnpublished() // they were waiting for a teardown that will not come now
		op.announce(EventAcquired, h, nil)
	}
	return err
}

// claimPaths makes a new holder's paths its own, with whatever was found there.
func (op *operation) claimPaths(h *holder, first bool) error {
	v := op.volume
	if first && h.adopted {
		inPlace, err := op.isInPlace(h.Target, h.ForkPath, op.usage)
		if err == nil && !inPlace {
			op.table.cancelAdoption(h)
		}
	}
	if h.adopted { // every step may have been taken, so each is owed its inverse
		for _, step := range []*record.Step{&v.Attach, &v.Stage} {
			if step.State == record.None {
				op.setProgress(h, step, record.InDoubt)
			}
		}
	}
	if !first {
		return nil
	}
	for _, path := range []string{v.Staging, h.Target, h.ViewPath} {
		op.table.setLeftover(path, false)
	}
	if isFork(h) {
		op.table.setLeftover(h.ForkPath, false)
		op.table.setLeftover(record.LayersPath(h.ForkPath), false)
	}
	return op.makeDir()
}

// undoAcquire releases a holder after a definite failure, which it returns.
func (op *operation) undoAcquire(h *holder, failure error) error {
	op.warn("acquire failed", h, logging.Error(failure))
	err := teardown{op}.release(h)
	if err == nil {
		return failure
	}
	err = fmt.Errorf("undoing it is still owed: %w", err)
	return &volume.Error{Err: errors.Join(failure, err), Permanent: !volume.Retryable(failure)}
}

// abandon ends a call of Acquire that failed with err, and returns what to tell its caller.
func (m *Manager) abandon(ctx context.Context, call *acquireCall, err error) error {
	forgotten, needsTeardown := m.volumes.abandonAcquire(call)
	m.events.wakeRun()
	if needsTeardown {
		v := m.volumes.pin(call.holder.volume.key)
		go func() {
			defer m.volumes.unpin(v)
			_ = m.finishReleases(m.withValuesOf(ctx), v) // a failure is recorded, and Reconcile takes it up
		}()
	}
	if forgotten {
		return verdict.NoEffect(err)
	}
	return err
}
