package manager

import (
	"context"
	"fmt"
	"slices"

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
	// The driver's word comes first. A key that nobody gives this node a value for cannot be judged.
	labels := []map[string]string{node.Topology, m.cfg.NodeLabels, {hostnameKey: m.cfg.NodeName}}
	var why string
	reachable := slices.ContainsFunc(places, func(place map[string]string) bool {
		for key, want := range place {
			i := slices.IndexFunc(labels, func(l map[string]string) bool { _, ok := l[key]; return ok })
			if i >= 0 && labels[i][key] != want {
				why = fmt.Sprintf("%s is %q here, and the volume is at %q", key, labels[i][key], want)
				return false
			}
		}
		return true
	})
	if !reachable {
		return refusef(volume.ErrConflict, "the volume is not reachable from this node: %s; run the workload where the volume is", why)
	}
	return nil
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
