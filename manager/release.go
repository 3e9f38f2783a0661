package manager

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/volkit/volkit/internal/store"
)

// Release ends a holder. The volume is unpublished for it, and unstaged and detached if it was
// the last. Releasing a holder that does not exist succeeds.
//
// The intent is recorded first and stands whatever follows. After an error the
// teardown is still owed: repeat Release, or let Reconcile finish it.
func (m *Manager) Release(ctx context.Context, workload, name string, opts ...ReleaseOption) error {
	err := cmp.Or(checkName("workload", workload), checkName("name", name))
	if err == nil {
		err = m.release(ctx, workload, name, opts)
	}
	return failure("release", fmt.Sprintf("%.128s/%.128s", workload, name), err)
}

// ReleaseWorkload is Release for every holder of a workload. One failure does not stop the others.
func (m *Manager) ReleaseWorkload(ctx context.Context, workload string, opts ...ReleaseOption) error {
	err := checkName("workload", workload)
	if err == nil {
		err = m.release(ctx, workload, "", opts)
	}
	return failure("release", fmt.Sprintf("%.128s", workload), err)
}

// ReleaseOption adjusts a release or a delete.
type ReleaseOption func(*releaseOptions)

type releaseOptions struct {
	force bool
	kept  func(Kept)
}

func applyOptions(opts []ReleaseOption) (o releaseOptions) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// release takes every holder of the workload if name is empty.
func (m *Manager) release(ctx context.Context, workload, name string, opts []ReleaseOption) error {
	if m.ctx.Err() != nil {
		return m.usable(ctx)
	}
	o := applyOptions(opts)
	m.mu.Lock()
	if o.force {
		m.revive(func(h Holder) bool { return h.Workload == workload && (name == "" || h.Name == name) })
	}
	var holders []*holder
	if h := m.holder(Holder{workload, name}); h != nil {
		holders = []*holder{h}
	} else if name == "" {
		holders = sortedHolders(m.workloads[workload].all)
	}
	for _, h := range holders {
		m.dismiss(h)
		m.pin(h.v)
	}
	for _, h := range holders {
		if o.force {
			h.v.interrupt()
		}
	}
	dismissed := m.dismissed
	m.mu.Unlock()
	switch len(holders) {
	case 0: // it may be gone from memory only, if the disk is full
		return owing(m.store.Wait(context.WithoutCancel(ctx), dismissed))
	case 1:
		return m.finish(ctx, holders[0], o)
	}
	errs := make([]error, len(holders))
	var wg sync.WaitGroup
	for i, h := range holders {
		wg.Go(func() {
			if err := m.finish(ctx, h, o); err != nil {
				errs[i] = fmt.Errorf("%q: %w", h.Name, err)
			}
		})
	}
	wg.Wait()
	return owing(errors.Join(errs...))
}

// dismiss records that h is to go. It needs m.mu.
func (m *Manager) dismiss(h *holder) {
	if h.Phase != StateReleasing {
		if h.Trouble != nil {
			h.Trouble = &trouble{Cause: h.Trouble.Error}
		}
		h.Phase = StateReleasing
		h.v.touch(h)
		m.dismissed = m.save(h.v)
	}
}

// awaitDismissal waits until the intent to release h is on disk. A full disk must not stop an unmount,
// so if that fails the record is marked instead, lest the next Open take h for a live holder.
func (m *Manager) awaitDismissal(ctx context.Context, h *holder) {
	var ticket uint64
	m.locked(func() { ticket = h.ticket })
	if m.store.Wait(ctx, ticket) == nil || ctx.Err() != nil {
		return
	}
	key := store.Key{Bucket: volumesBucket}
	var releasing bool
	m.locked(func() {
		key.Name = m.recordName(h.v) + "/" + h.key()
		releasing = h.Phase == StateReleasing
	})
	if !releasing {
		return
	}
	if err := m.store.Mark(ticket, key); err != nil {
		m.log.Warn("the release cannot be recorded: repeat it once the root can be written", zap.Stringer("holder", h.Holder), zap.Error(err))
	}
}

// asReleasing amends the record of a holder that awaitDismissal has marked.
func asReleasing(c store.Change) []byte {
	var rec holderRecord
	if json.Unmarshal(c.Value, &rec) != nil {
		return c.Value
	}
	rec.Phase = StateReleasing
	return change(c.Bucket, c.Name, &rec, false).Value
}

// finish tears down a holder after dismiss, and unpins its volume.
func (m *Manager) finish(ctx context.Context, h *holder, o releaseOptions) (err error) {
	defer func() {
		if m.locked(func() { m.unpin(h.v) }); err != nil {
			m.nudge()
		}
	}()
	m.awaitDismissal(ctx, h)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return owing(m.run(ctx, h.v, func(j *job) error {
		if !o.force {
			return j.release(h)
		}
		m.locked(func() { j.forced = true })
		return j.force(h)
	}))
}

// release takes h as far down as the other holders allow.
func (j *job) release(h *holder) error {
	m, v := j.m, j.v
	var spent bool
	m.locked(func() { spent = slices.Contains(v.spent, h) })
	if !j.is(h, StateReleasing) {
		return nil // another call has finished it, or it has been acquired again
	}
	m.awaitDismissal(m.ctx, h)
	var err error
	if !spent {
		if err = j.unpublish(h); err == nil {
			j.spend(h)
		}
	}
	if err == nil {
		err = j.settle(h)
	}
	if err != nil {
		j.report(h, err)
	}
	return err
}

func (j *job) spend(h *holder) {
	j.m.locked(func() {
		if h.Phase == StateReleasing && !slices.Contains(j.v.spent, h) {
			j.v.spent = append(j.v.spent, h)
		}
	})
}

// drain does all the teardown that the volume is owed.
func (j *job) drain() error {
	releasing := j.holders(StateReleasing)
	var idle bool
	if j.m.locked(func() { idle = j.v.idle() }); idle && len(releasing) == 0 {
		err := j.settle(nil)
		if err != nil || !j.v.Attach.owed() {
			j.report(nil, err)
		}
		return cmp.Or(err, j.givenUp)
	}
	var errs []error
	for _, h := range releasing {
		errs = append(errs, j.release(h))
	}
	return errors.Join(errs...)
}

func (j *job) forgetSpent() {
	var spent []*holder
	j.m.locked(func() {
		spent = slices.Clone(j.v.spent)
		for _, h := range spent {
			j.m.forget(h)
			j.released = append(j.released, h.Holder)
		}
		spent = slices.DeleteFunc(spent, func(h *holder) bool { return !h.inUse })
	})
	for _, h := range spent {
		j.announce(EventReleased, h, nil)
	}
}
