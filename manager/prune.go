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
// workloads start, if each counts as alive from before its first Acquire. It also removes leftovers that are empty.
//
// alive is called once per workload, one at a time. The results are as for Reconcile.
func (m *Manager) Prune(ctx context.Context, alive func(ctx context.Context, workload string) (bool, error)) (Report, error) {
	if alive == nil {
		return Report{}, opError("prune", "", verdict.Invalidf("alive is nil: pass a function that says which workloads exist"))
	}
	p := newPass(m, m.cfg.ProbeTimeout)
	workloads, began := m.volumes.workloads()
	for _, workload := range workloads {
		if m.checkOpen(ctx) != nil {
			break
		}
		isAlive, err := alive(ctx, workload)
		switch {
		case err != nil:
			p.fail(fmt.Errorf("keeping workload %q: %w", workload, err))
		case !isAlive:
			m.volumes.releaseDead(workload, began)
		}
	}
	if m.checkOpen(ctx) == nil {
		p.sweepOrphans(ctx, true)
		p.start(p.volumeVisits(ctx, hasRecord, pruneVolume))
	}
	return p.finish(ctx, "prune")
}

// workloads returns those that have holders, sorted, and the table's clock.
func (t *volumeTable) workloads() (names []string, clock uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.holders)), t.clock
}

// releaseDead begins the release of a workload's holders. It spares those that an
// Acquire has touched since the clock read asked, as the workload may have started again.
func (t *volumeTable) releaseDead(workload string, asked uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.holders[workload] {
		if h.lastAcquire <= asked && h.acquirers == 0 {
			t.beginReleaseLocked(h)
		}
	}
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
