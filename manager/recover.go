package manager

import (
	"context"
	"math"
)

// Recover is the part of Reconcile that workloads wait for when a node starts: it tries once to put every holder's volume in place.
// Unlike Reconcile it waits its turn at a volume that is busy, and leaves unfinished creates and deletes alone, as a copy can take hours.
//
// The error joins the attempts that failed. The report is valid with or without one.
func (m *Manager) Recover(ctx context.Context) (Report, error) {
	p := newPass(m, math.MaxInt64)
	if m.checkOpen(ctx) == nil {
		p.start(p.volumeVisits(ctx, hasReadyHolder, m.reconcileVolume))
	}
	return p.finish(ctx, "recover")
}

func hasReadyHolder(v *volumeEntry) bool {
	for _, h := range v.holders {
		if isReady(h) {
			return true
		}
	}
	return false
}
