package manager

import (
	"context"
	"fmt"

	"github.com/volkit/volkit/volume"
)

// hostnameKey is the label by which Kubernetes ties a local volume to a node.
const hostnameKey = "kubernetes.io/hostname"

// place checks that w's volume can be reached from this node, and notes the node's limit for admission.
func (m *Manager) place(ctx context.Context, w *wish) error {
	var up bool
	if m.locked(func() { v := m.volumes[w.key]; up = v != nil && !v.Down }); up || w.use.Traits.Ephemeral {
		return nil
	}
	node, err := m.nodeInfo(ctx, w.use.Plugin)
	places := w.use.Spec.Topology
	if err != nil && (volume.Retryable(err) || len(places) > 0) {
		return err
	}
	if w.limit = node.MaxVolumes; len(places) == 0 {
		return nil
	}
	if err := m.unreachableFrom(places, node.Topology); err != nil {
		return refusef(volume.ErrConflict, "%v; run the workload where the volume is", err)
	}
	return nil
}

// unreachableFrom says why this node is in none of a volume's places. The driver's word on where it is comes first.
func (m *Manager) unreachableFrom(places []map[string]string, reported map[string]string) error {
	return unreachable(places, reported, m.cfg.NodeLabels, map[string]string{hostnameKey: m.cfg.NodeName})
}

// full refuses one volume more than the plugin's limit for a node. It needs m.mu.
func (m *Manager) full(w *wish) error {
	if v := m.volumes[w.key]; w.limit <= 0 || int64(len(m.volumes)) < w.limit || v != nil && !v.Down {
		return nil
	}
	if n := m.count(w.use.Plugin); n >= w.limit {
		return volume.Postpone(fmt.Errorf("%w: driver %q allows %d volumes on this node, which has %d; release one first", volume.ErrExhausted, w.use.Plugin, w.limit, n))
	}
	return nil
}

// count needs m.mu.
func (m *Manager) count(plugin string) (n int64) {
	for _, v := range m.volumes {
		if v.Use.Plugin == plugin && !v.Down && !v.Use.Traits.Ephemeral {
			n++
		}
	}
	return n
}

// explainFull adds our own count to a driver's word that the node is full.
func (j *job) explainFull(err error) error {
	var n int64
	j.m.locked(func() { n = j.m.count(j.use.Plugin) - 1 })
	return fmt.Errorf("%w; the driver finds this node full with %d of its volumes under this root, "+
		"so disks that were attached some other way may be using its slots: release or detach one", err, n)
}
