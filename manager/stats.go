package manager

import (
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// Stats asks a holder's plugin how full its volume is. Unlike Status it touches the volume, and waits for its lock.
func (m *Manager) Stats(ctx context.Context, workload, name string) (volume.Stats, error) {
	id := record.HolderID{Workload: workload, Name: name}
	stats, err := askAboutHolder(ctx, m, id, capability.Stats, volume.StatsReporter.Stats)
	return stats, opError(string(capability.Stats), id.String(), verdict.NoEffect(err))
}

// Health asks a holder's plugin whether its volume is well. The answer is advice: the manager never acts on it.
func (m *Manager) Health(ctx context.Context, workload, name string) (volume.Health, error) {
	id := record.HolderID{Workload: workload, Name: name}
	health, err := askAboutHolder(ctx, m, id, capability.Health, volume.HealthReporter.Health)
	return health, opError(string(capability.Health), id.String(), verdict.NoEffect(err))
}

// askAboutHolder puts a question about a holder's target to its plugin. One that hangs gives up the volume's lock.
func askAboutHolder[P volume.VolumePlugin, T any](ctx context.Context, m *Manager, id record.HolderID, feature capability.Feature,
	question func(P, context.Context, volume.StatsRequest) (T, error),
) (none T, _ error) {
	if err := m.checkOpen(ctx); err != nil {
		return none, err
	}
	h := m.volumes.pinHolder(id)
	if h == nil {
		return none, verdict.Refusef(volume.ErrNotFound, "there is no such holder")
	}
	defer m.volumes.unpin(h.volume)
	class := capability.StorageClass{Provisioner: m.volumes.readVolume(h.volume).usage.Plugin} // no policy of a class concerns these features
	if err := m.allow(ctx, class, feature); err != nil {
		return none, err
	}

	var answer T
	claim := oplock.Claim{Priority: oplock.Low, YieldAfter: m.cfg.ProbeTimeout}
	err := m.operate(ctx, h.volume, claim, func(op *operation) error {
		stop := op.endWithCaller()
		defer stop()
		// A plugin would describe the bare directory, or hang on a hung mount.
		_, err := op.check(h.Target, h.Publish)
		if op.table.readHolder(h).Phase != record.Ready || errors.Is(err, kernel.ErrGone) {
			return fmt.Errorf("%w: acquire it first", ErrNotMounted)
		}
		if err != nil {
			return err
		}
		plugin, err := pluginAs[P](op.task)
		if err != nil {
			return err
		}
		req := volume.StatsRequest{Spec: op.usage.Spec, Path: op.root.Abs(h.Target), StagingPath: op.stagingPath()}
		return op.callPlugin(string(feature), h, volume.SecretRef{}, func(ctx context.Context, _ volume.Secret) (err error) {
			answer, err = plugincall.Ask(ctx, op.log, op.calls.Timeout, func(ctx context.Context) (T, error) { return question(plugin, ctx, req) })
			return err
		})
	})
	if err != nil {
		return none, err
	}
	return answer, nil
}
