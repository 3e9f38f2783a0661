package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// Stats asks a holder's plugin how full its volume is. Unlike Status it touches the volume, and waits for its turn.
func (m *Manager) Stats(ctx context.Context, workload, name string) (volume.Stats, error) {
	return observe(ctx, m, Holder{workload, name}, capability.Stats, volume.StatsReporter.Stats)
}

// Health asks a holder's plugin whether its volume is well. The answer is advice: the manager never acts on it.
func (m *Manager) Health(ctx context.Context, workload, name string) (volume.Health, error) {
	return observe(ctx, m, Holder{workload, name}, capability.Health, volume.HealthReporter.Health)
}

func observe[P volume.VolumePlugin, T any](ctx context.Context, m *Manager, id Holder, f capability.Feature,
	ask func(P, context.Context, volume.StatsRequest) (T, error),
) (none T, err error) {
	defer func() { err = failure(string(f), fmt.Sprintf("%.256s", id), harmless(err)) }()
	if err := m.usable(ctx); err != nil {
		return none, err
	}
	var h *holder
	var class capability.StorageClass // no policy of a class concerns these features
	m.locked(func() {
		if h = m.holder(id); h != nil {
			m.pin(h.v)
			class.Provisioner = h.v.Use.Plugin
		}
	})
	if h == nil {
		return none, refusef(volume.ErrNotFound, "there is no such holder")
	}
	defer m.locked(func() { m.unpin(h.v) })
	if err := m.allow(ctx, class, f); err != nil {
		return none, err
	}
	var answer T
	err = m.run(ctx, h.v, func(j *job) error {
		m.locked(func() { j.observing = true })
		defer context.AfterFunc(ctx, func() { j.cancel(nil) })() // there is no outcome to learn
		// A plugin would describe the bare directory, or hang on a hung mount.
		_, err := j.check(h.Target, h.Publish)
		if !j.is(h, StateReady) || errors.Is(err, errGone) {
			return fmt.Errorf("%w: acquire it first", ErrNotMounted)
		}
		p, lacking := pluginAs[P](j)
		if err := cmp.Or(err, lacking); err != nil {
			return err
		}
		req := volume.StatsRequest{Spec: j.use.Spec, Path: m.abs(h.Target), StagingPath: j.stagingPath()}
		return j.call(string(f), h, volume.SecretRef{}, func(ctx context.Context, _ volume.Secret) (err error) {
			answer, err = askPlugin(ctx, j.timeout, func(ctx context.Context) (T, error) { return ask(p, ctx, req) })
			return err
		})
	})
	if err != nil {
		return none, err
	}
	return answer, nil
}
