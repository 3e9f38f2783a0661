package manager

import (
	"context"
	"errors"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/topology"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// preflight makes the checks on a newcomer that need I/O, before anything is recorded.
// A holder that exists has passed them, and keeps its place even if its class has changed.
func (m *Manager) preflight(ctx context.Context, req *acquireRequest) error {
	if h := m.volumes.pinHolder(req.id); h != nil {
		m.volumes.unpin(h.volume)
		return nil
	}
	// A target that is there already belongs to a holder that lost its record, and whose workload may be running.
	info, err := m.root.Inspect(req.target)
	if err != nil {
		return verdict.NoEffect(err)
	}
	req.targetInPlace = targetInPlace(info, req.usage)
	if req.targetInPlace {
		return nil
	}
	if isExclusive(req.usage.Spec) {
		if err := m.checkNoUnknownHolder(req.key); err != nil {
			return err
		}
	}
	if err := m.checkClass(ctx, req); err != nil {
		return err
	}
	return m.checkNode(ctx, req)
}

func targetInPlace(target mount.Info, usage *record.Usage) bool {
	return kernel.ShowsVolume(target) || usage.Traits.Unmounted && target.Kind != mount.Missing
}

// checkNoUnknownHolder refuses a volume for one workload while a holder that lost its record may have it.
func (m *Manager) checkNoUnknownHolder(key string) error {
	v := m.volumes.pin(key)
	defer m.volumes.unpin(v)
	entries, err := m.root.List(record.VolumeDir(key))
	if err != nil {
		return volume.Postpone(err)
	}
	known := m.volumes.paths(v)
	for _, path := range entries {
		_, isFormer := known.former[path]
		if isFormer || known.current[path] {
			continue
		}
		info, err := m.root.Inspect(path)
		if err != nil {
			return verdict.NoEffect(err)
		}
		admittedMeanwhile := m.volumes.paths(v).current[path]
		if kernel.ShowsVolume(info) && !admittedMeanwhile {
			return verdict.Refusef(volume.ErrConflict,
				"the volume admits one workload, and %q belongs to no known holder; acquire that holder again first, or unmount it", m.root.Abs(path))
		}
	}
	return nil
}

// checkClass refuses a new holder what its volume's class forbids.
func (m *Manager) checkClass(ctx context.Context, req *acquireRequest) error {
	if req.usage.Spec.Class == "" {
		return nil
	}
	class, err := m.provisioner.classOf(ctx, req.key, req.usage)
	if errors.Is(err, capability.ErrUnknownClass) {
		return nil // static volumes often name a class that is defined nowhere
	}
	if err != nil {
		return err
	}
	return m.allow(ctx, class, featuresToUse(req.usage.Spec)...)
}

// checkNode checks that a volume can be reached from this node, and notes the node's limit for admission.
func (m *Manager) checkNode(ctx context.Context, req *acquireRequest) error {
	if req.usage.Traits.Ephemeral || m.volumes.readKey(req.key).state.isUp() {
		return nil
	}
	places := req.usage.Spec.Topology
	node, err := m.nodeInfo(ctx, req.usage.Plugin)
	// A driver that never describes its node can still serve volumes that are reachable from everywhere.
	if err != nil && (volume.Retryable(err) || len(places) > 0) {
		return err
	}
	req.maxVolumes = node.MaxVolumes
	if err := m.checkReachable(places, node.Topology); err != nil {
		return verdict.Refusef(volume.ErrConflict, "%v; run the workload where the volume is", err)
	}
	return nil
}

// checkReachable says why this node is in none of a volume's places. The driver's word on where it is comes first.
func (e *env) checkReachable(places []map[string]string, reported map[string]string) error {
	return topology.Unreachable(places, reported, e.cfg.NodeLabels, map[string]string{topology.HostnameKey: e.cfg.NodeName})
}
