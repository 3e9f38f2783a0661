package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// Release ends a holder. The volume is unpublished for it, and unstaged and detached if it was
// the last. Releasing a holder that does not exist succeeds.
//
// The intent is recorded first and stands whatever follows. After an error the
// teardown is still owed: repeat Release, or let Reconcile finish it.
//
// A volume whose workload has ended is deleted with its last holder. With Force, or if the delete fails, that is left to Reconcile.
func (m *Manager) Release(ctx context.Context, workload, name string, opts ...ReleaseOption) error {
	err := cmp.Or(checkName("workload", workload), checkName("name", name))
	if err == nil {
		err = m.release(ctx, record.HolderID{Workload: workload, Name: name}, applyOptions(opts), nil)
	}
	return opError("release", workload+"/"+name, err)
}

// ReleaseWorkload is Release for every holder of a workload. One failure does not stop the others.
// It then deletes the volumes that were created for the workload. One that another holds goes with the release of its last holder.
// With Force it deletes none: they stay until a plain ReleaseWorkload or a Prune.
func (m *Manager) ReleaseWorkload(ctx context.Context, workload string, opts ...ReleaseOption) error {
	return opError("release", workload, m.releaseWorkload(ctx, workload, applyOptions(opts)))
}

func (m *Manager) releaseWorkload(ctx context.Context, workload string, opts releaseOptions) error {
	if err := checkName("workload", workload); err != nil {
		return err
	}
	if m.closed() {
		return volume.Refuse(ErrClosed)
	}
	var orphans []*asset
	if !opts.force {
		orphans = m.assets.orphan(workload, math.MaxUint64)
	}
	if err := m.release(ctx, record.HolderID{Workload: workload}, opts, orphans); err != nil {
		return err
	}
	return m.deleteOrphans(ctx, orphans, opts)
}

// ReleaseOption adjusts a release or a delete.
type ReleaseOption func(*releaseOptions)

type releaseOptions struct {
	force   bool
	discard bool
	kept    func(Kept)
	deleted func(name string)
	waiting func(name string)
}

func applyOptions(opts []ReleaseOption) (o releaseOptions) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// release takes every holder of the workload if id has no name. It then deletes the orphans
// that waited for those holders, except the workload's own, which are the caller's to delete.
func (m *Manager) release(ctx context.Context, id record.HolderID, opts releaseOptions, own []*asset) error {
	if m.closed() {
		return volume.Refuse(ErrClosed)
	}
	holders, lastIntent := m.volumes.beginRelease(id, opts.force)
	if err := m.releaseHolders(ctx, holders, lastIntent, opts.force); err != nil || opts.force {
		return err
	}
	for _, a := range m.assets.orphansHeldBy(holders) {
		if slices.Contains(own, a) {
			continue
		}
		// The volume is another workload's, so its failure is not this release's.
		if _, err := m.deleteOrphan(ctx, a, opts); err != nil {
			m.log.Warn("a volume whose workload has ended is yet to be deleted", logging.Error(err))
			m.events.wakeRun()
		}
	}
	return nil
}

// releaseHolders is finishRelease for all that beginRelease has returned.
func (m *Manager) releaseHolders(ctx context.Context, holders []*holder, lastIntent record.Ticket, force bool) error {
	switch len(holders) {
	case 0: // it may be gone from memory only, if the disk is full
		return verdict.HadEffect(m.db.Wait(context.WithoutCancel(ctx), lastIntent))
	case 1:
		return m.finishRelease(ctx, holders[0], force)
	}
	errs := make([]error, len(holders))
	var wg sync.WaitGroup
	for i, h := range holders {
		wg.Go(func() {
			if err := m.finishRelease(ctx, h, force); err != nil {
				errs[i] = fmt.Errorf("%q: %w", h.Name, err)
			}
		})
	}
	wg.Wait()
	return verdict.HadEffect(errors.Join(errs...))
}

// beginRelease queues the intent to release the holders that id names, and returns them with their volumes pinned.
func (t *volumeTable) beginRelease(id record.HolderID, force bool) (holders []*holder, lastIntent record.Ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	named := func(other record.HolderID) bool {
		return other.Workload == id.Workload && (id.Name == "" || other.Name == id.Name)
	}
	if force {
		t.reviveLocked(named)
	}
	if id.Name == "" {
		holders = sortedHolders(maps.Values(t.holders[id.Workload]))
	} else if h := t.holderLocked(id); h != nil {
		holders = []*holder{h}
	}
	for _, h := range holders {
		t.beginReleaseLocked(h)
		h.volume.pins++
	}
	for _, h := range holders {
		if force || h.volume.interruptible {
			h.volume.interruptLocked()
		}
	}
	return holders, t.lastRelease
}

func (t *volumeTable) setInterruptible(v *volumeEntry, interruptible bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v.interruptible = interruptible
}

// finishRelease tears a holder down after beginRelease, and unpins its volume.
func (m *Manager) finishRelease(ctx context.Context, h *holder, force bool) (err error) {
	defer func() {
		m.volumes.unpin(h.volume)
		if err != nil {
			m.events.wakeRun()
		}
	}()
	m.awaitReleaseIntent(ctx, m.volumes, h)
	if err := ctx.Err(); err != nil {
		return err
	}
	if force {
		err = m.operate(ctx, h.volume, oplock.Claim{Priority: oplock.Forced}, func(op *operation) error {
			forced := &forcedRelease{teardown: teardown{op}, holder: h}
			return forced.run()
		})
	} else {
		err = m.operate(ctx, h.volume, oplock.Claim{}, func(op *operation) error { return teardown{op}.release(h) })
	}
	return verdict.HadEffect(err)
}

// awaitReleaseIntent waits until the intent to release h is on disk. A full disk must not stop an unmount,
// so if that fails the record is marked instead, lest the next Open take h for a live holder.
func (e *env) awaitReleaseIntent(ctx context.Context, table *volumeTable, h *holder) {
	ticket := table.readHolder(h).ticket
	if e.db.Wait(ctx, ticket) == nil || ctx.Err() != nil {
		return
	}
	if table.readHolder(h).Phase != record.Releasing {
		return
	}
	if err := e.db.MarkReleasing(ticket, table.readVolume(h.volume).name, h.OwnPath()); err != nil {
		e.log.Warn("the release cannot be recorded: repeat it once the root can be written", slog.String("holder", h.String()), logging.Error(err))
	}
}

// finishReleases does all the teardown that v is owed. The caller has pinned it.
func (m *Manager) finishReleases(ctx context.Context, v *volumeEntry) error {
	return m.operate(ctx, v, oplock.Claim{}, func(op *operation) error { return teardown{op}.finishReleases() })
}
