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
type preflight struct {
	*env
	volumes     *volumeTable
	provisioner *provisioner
}

// check passes a holder that exists, which keeps its place even if its class has changed.
func (p preflight) check(ctx context.Context, req *acquireRequest) error {
	if h := p.volumes.pinHolder(req.id); h != nil {
		p.volumes.unpin(h.volume)
		return nil
	}
	// A target that is there already belongs to a holder that lost its record, and whose workload may be running.
	var err error
	req.targetInPlace, err = p.isInPlace(req.target, req.forkPath, req.usage)
	switch {
	case err != nil:
		return verdict.NoEffect(err)
	case req.targetInPlace && req.options.Overlay:
		return p.checkEarlierFork(req)
	case req.targetInPlace:
		return nil
	}
	if rec, created := p.provisioner.table.createdVolume(req.key); created && rec.Orphaned {
		return verdict.Refusef(volume.ErrConflict, "volume %q has ended with workload %q, and is deleted once its holders have left; use another", rec.Name, rec.Workload)
	}
	if isExclusive(req.usage.Spec) {
		if err := p.checkNoUnknownHolder(req.key); err != nil {
			return err
		}
	}
	if err := p.checkNoUnknownRival(req); err != nil {
		return err
	}
	if err := p.checkClass(ctx, req); err != nil {
		return err
	}
	return p.checkNode(ctx, req)
}

// isInPlace reports whether a holder is there already. A fork shares its target, so it is known by its writes.
func (e *env) isInPlace(target, forkPath string, usage *record.Usage) (bool, error) {
	if forkPath != "" {
		layers, err := e.root.Inspect(record.LayersPath(forkPath))
		return layers.Kind != mount.Missing, err
	}
	info, err := e.root.Inspect(target)
	return kernel.ShowsVolume(info) || usage.Traits.Unmounted && info.Kind != mount.Missing, err
}

// checkNoUnknownHolder refuses a volume for one workload while a holder that lost its record may have it.
func (p preflight) checkNoUnknownHolder(key string) error {
	v := p.volumes.pin(key)
	defer p.volumes.unpin(v)
	entries, err := p.root.List(record.VolumeDir(key))
	if err != nil {
		return volume.Postpone(err)
	}
	known := p.volumes.paths(v)
	for _, path := range entries {
		_, isFormer := known.former[path]
		if isFormer || known.current[path] {
			continue
		}
		info, err := p.root.Inspect(path)
		if err != nil {
			return verdict.NoEffect(err)
		}
		admittedMeanwhile := p.volumes.paths(v).current[path]
		if kernel.ShowsVolume(info) && !admittedMeanwhile {
			return verdict.Refusef(volume.ErrConflict,
				"the volume admits one workload, and %q belongs to no known holder; acquire that holder again first, or unmount it", p.root.Abs(path))
		}
	}
	return nil
}

// checkClass refuses a new holder what its volume's class forbids.
func (p preflight) checkClass(ctx context.Context, req *acquireRequest) error {
	if req.usage.Spec.Class == "" {
		return nil
	}
	class, err := p.provisioner.classOf(ctx, req.key, req.usage)
	if errors.Is(err, capability.ErrUnknownClass) {
		return nil // static volumes often name a class that is defined nowhere
	}
	if err != nil {
		return err
	}
	return p.allow(ctx, class, featuresToUse(req.usage.Spec)...)
}

// checkNode checks that a volume can be reached from this node, and notes the node's limit for admission.
func (p preflight) checkNode(ctx context.Context, req *acquireRequest) error {
	if req.usage.Traits.Ephemeral || p.volumes.readKey(req.key).state.isUp() {
		return nil
	}
	places := req.usage.Spec.Topology
	node, err := p.nodeInfo(ctx, req.usage.Plugin)
	// A driver that never describes its node can still serve volumes that are reachable from everywhere.
	if err != nil && (volume.Retryable(err) || len(places) > 0) {
		return err
	}
	req.maxVolumes = node.MaxVolumes
	if err := p.checkReachable(places, node.Topology); err != nil {
		return verdict.Refusef(volume.ErrConflict, "%v; run the workload where the volume is", err)
	}
	return nil
}

// checkReachable says why this node is in none of a volume's places. The driver's word on where it is comes first.
func (e *env) checkReachable(places []map[string]string, reported map[string]string) error {
	return topology.Unreachable(places, reported, e.cfg.NodeLabels, map[string]string{topology.HostnameKey: e.cfg.NodeName})
}
