package manager

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
)

// Prune releases the holders of every workload for which alive returns false; an error
// from alive means keep. It spares holders acquired since it began, so it is safe while
// workloads start, if each counts as alive from before its first Acquire. It deletes the volumes that were created
// for such a workload, about which it asks even if it holds nothing. It also removes leftovers that are empty.
//
// alive is called once per workload, one at a time. The results are as for Reconcile.
func (m *Manager) Prune(ctx context.Context, alive func(ctx context.Context, workload string) (bool, error)) (Report, error) {
	if alive == nil {
		return Report{}, opError("prune", "", verdict.Invalidf("alive is nil: pass a function that says which workloads exist"))
	}
	p := newPass(m, m.cfg.ProbeTimeout)
	workloads, began := m.volumes.workloads()
	workloads = append(workloads, m.assets.workloads()...)
	slices.Sort(workloads)
	for _, workload := range slices.Compact(workloads) {
		if m.checkOpen(ctx) != nil {
			break
		}
		isAlive, err := alive(ctx, workload)
		switch {
		case err != nil:
			p.fail(fmt.Errorf("keeping workload %q: %w", workload, err))
		case !isAlive:
			if !m.volumes.acquiredSince(workload, began) {
				m.assets.orphan(workload, began)
			}
			m.volumes.releaseDead(workload, began)
		}
	}
	if m.checkOpen(ctx) == nil {
		p.sweepOrphans(ctx, true)
		p.start(p.volumeVisits(ctx, hasRecord, pruneVolume))
		p.deleteExpired(ctx)
	}
	return p.finish(ctx, "prune")
}

// workloads returns those that have holders, and the table's clock.
func (t *volumeTable) workloads() (names []string, clock uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.holders)), t.clock
}

// releaseDead begins the release of a workload's holders. It spares those that an
// Acquire has touched since the clock read asked, as the workload may have started again.
func (t *volumeTable) releaseDead(workload string, asked uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.holders[workload] {
		if !h.acquiredSinceLocked(asked) {
			t.beginReleaseLocked(h)
		}
	}
}

// acquiredSince reports whether releaseDead would spare any holder of a workload.
func (t *volumeTable) acquiredSince(workload string, asked uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.holders[workload] {
		if h.acquiredSinceLocked(asked) {
			return true
		}
	}
	return false
}

func (h *holder) acquiredSinceLocked(asked uint64) bool {
	return h.lastAcquire > asked || h.acquirers > 0
}

// tick advances the table's clock, and returns it.
func (t *volumeTable) tick() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock++
	return t.clock
}

func pruneVolume(op *operation) error {
	strays, err := sweep{teardown: teardown{op}, removeEmpty: true}.run()
	if err != nil {
		return err
	}
	// A damaged volume is given up once the kernel shows that its unknown holders have gone.
	now := op.table.readVolume(op.volume)
	if now.state == volumeDamaged && now.idle && strays.mounted == "" {
		staging, err := op.root.Inspect(op.volume.Staging)
		if err != nil {
			return err
		}
		pluginKnown := now.usage.Plugin != ""
		if pluginKnown || !staging.Mounted {
			op.table.clearDamage(op.volume, !pluginKnown)
		}
	}
	return teardown{op}.finishReleases()
}
