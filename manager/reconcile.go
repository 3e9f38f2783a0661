package manager

import (
	"context"
	"errors"
	"time"

	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
)

// Reconcile compares every record with the kernel. It repairs holders whose mount is gone or
// dead, finishes the teardowns, creates, deletes and expansions that are owed, and undoes failed acquires past their grace period.
// It never ends a live holder, and makes no call for a volume that is intact.
//
// The error joins the attempts that failed. The report is valid with or without one.
func (m *Manager) Reconcile(ctx context.Context) (Report, error) {
	p := newPass(m, m.cfg.ProbeTimeout)
	if m.checkOpen(ctx) == nil {
		p.checkDrivers(ctx)
		p.sweepOrphans(ctx, false)
		p.reconcile(ctx, func(schedule) bool { return true })
		p.deleteExpired(ctx)
	}
	return p.finish(ctx, "reconcile")
}

// reconcileVolume does all that one volume is owed: first what takes mounts away, then what brings them back.
func (m *Manager) reconcileVolume(op *operation) error {
	v := op.volume
	now := m.cfg.now()
	op.clearSuspicion()
	m.volumes.releaseExpired(v, now.Add(-m.cfg.GracePeriod))
	errs := []error{teardown{op}.finishReleases()}
	if op.usage.Plugin != "" { // otherwise the record is lost, and only an Acquire can say what to mount
		errs = append(errs, op.eachReadyHolder(op.ensureMounted, func(h *holder, err error) {
			op.recordResult(h, err)
			if noAnswer(err) { // the other holders would only wait for the driver too
				op.owner.Cancel(err)
			}
		}))
	}
	if !m.volumes.readVolume(v).idle { // otherwise the teardown has swept
		_, err := sweep{teardown: teardown{op}}.run()
		op.recordResult(nil, err)
		errs = append(errs, err)
	}
	errs = append(errs, expansion{op: op, assets: m.assets}.resume())
	err := errors.Join(errs...)
	if err == nil {
		m.volumes.expireFormer(v, now)
	}
	return err
}

// eachReadyHolder calls do and then result for each. When a mount that they all share hangs, one timeout serves for the rest.
func (op *operation) eachReadyHolder(do func(*holder) error, result func(*holder, error)) error {
	var errs []error
	var err error
	for _, h := range op.table.holdersOf(op.volume, isReady) {
		if !op.volume.Stage.Mounted || !errors.Is(err, mount.ErrHung) {
			err = do(h)
		}
		result(h, err)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// releaseExpired begins the release of v's failed acquires that nobody has repeated since cutoff.
func (t *volumeTable) releaseExpired(v *volumeEntry, cutoff time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range v.holders {
		if h.Phase == record.Acquiring && h.acquirers == 0 && !h.Since.After(cutoff) {
			t.beginReleaseLocked(h)
		}
	}
}
