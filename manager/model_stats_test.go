package manager_test

import (
	"context"
	"time"

	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// releaseDelay is how long a hung Stats may hold up a release: a few of the default ProbeTimeout.
const releaseDelay = 10 * time.Second

// Stats may overlap other calls, as the manager leaves a hung one behind.
func (l *life) Stats(ctx context.Context, req volume.StatsRequest) (stats volume.Stats, err error) {
	w := l.w
	err = l.serve(ctx, "stats", "", func(fault string) {
		w.demandVolumeAt("stats", req.Path, req.Spec.Handle)
		if fault == hang { // as in a system call, which no context ends
			unhang := w.unhang
			w.mu.Unlock()
			<-unhang
			w.mu.Lock()
		}
	}, func(string) error {
		stats.Bytes.Total = w.object(req.Spec.Handle).filesystem
		return nil
	})
	return stats, err
}

func (w *world) stats(t *rapid.T, name string) {
	w.spoil(t, "", "", "stats")
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		stats, err := m.Stats(ctx, name, "data")
		w.locked(func() {
			w.demand(err != nil || stats.Bytes.Total > 0, "Stats of %s gives neither figures nor an error", name)
		})
	})
}

// releaseBehindHungStats releases a workload while a caller of endless patience waits for its stats.
func (w *world) releaseBehindHungStats(t *rapid.T, name string) {
	w.calm(t)
	w.locked(func() { w.unhang = make(chan struct{}) })
	defer close(w.unhang)
	w.setFaults(map[string][]string{"stats": {hang}})
	defer w.setFaults(map[string][]string{})
	m := w.m
	w.callers.Go(func() { _, _ = m.Stats(context.Background(), name, "data") })
	time.Sleep(callerPatience)

	w.dismiss(name)
	ctx, cancel := context.WithTimeout(context.Background(), releaseDelay)
	defer cancel()
	err := m.Release(ctx, name, "data")
	w.locked(func() { w.demand(ctx.Err() == nil, "a hung Stats blocks the release of %s: %v", name, err) })
}

// checkStats holds once all is settled: every live workload gets the plugin's figures.
func (w *world) checkStats() {
	for name, u := range w.users {
		if !u.live {
			continue
		}
		stats, err := w.m.Stats(context.Background(), name, "data")
		w.locked(func() {
			w.demand(err == nil && stats.Bytes.Total == w.object(u.handle).filesystem, "Stats of %s gives %+v: %v", name, stats, err)
		})
	}
}
