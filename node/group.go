package node

import (
	"cmp"
	"context"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// GroupSnapshotRequest asks for a snapshot of several volumes of one driver at one instant.
type GroupSnapshotRequest struct {
	// Group is the new group's name. Its members are Group/0, Group/1 and so on, in the order of Volumes.
	Group   string   `json:"group"`
	Volumes []string `json:"volumes"`
	// Class defaults to the driver's group snapshot class.
	Class string `json:"class,omitempty"`
	// NoWait returns once the snapshots have been cut, which may be before they can be restored.
	NoWait bool `json:"noWait,omitempty"`
	// Labels are the group's.
	Labels map[string]string `json:"labels,omitempty"`
}

// CreateGroupSnapshot is manager.Manager.CreateSnapshot for a group, and then waits until that can be restored.
// WaitSnapshot and DeleteSnapshot take the group's name, and CreateRequest.FromSnapshot a member's.
func (c *Client) CreateGroupSnapshot(ctx context.Context, req GroupSnapshotRequest) (manager.Asset, error) {
	return groupSnapshot.send(ctx, c, req)
}

var groupSnapshot = define("snapshot/create-group", owns, func(c *call, ctx context.Context, req GroupSnapshotRequest) (manager.Asset, error) {
	if err := checkUnreserved(req.Group); err != nil {
		return manager.Asset{}, err
	}
	specs, err := c.groupVolumes(req.Volumes)
	if err != nil {
		return manager.Asset{}, err
	}
	namespace, err := c.groupNamespace(specs)
	if err != nil {
		return manager.Asset{}, err
	}
	group, err := c.m.CreateSnapshot(ctx, manager.SnapshotRequest{Name: req.Group, Class: req.Class, Group: specs, Namespace: namespace, Labels: req.Labels})
	if err != nil || req.NoWait {
		return group, err
	}
	return c.m.WaitSnapshot(ctx, req.Group)
})

// groupVolumes finds each volume. As no name may come twice, a long list costs no more than the volumes that exist.
func (c *call) groupVolumes(names []string) ([]*volume.Spec, error) {
	if len(names) == 0 {
		return nil, verdict.Invalidf("a group needs at least one volume")
	}
	var specs []*volume.Spec
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] {
			return nil, verdict.Invalidf("volume %.128q is in the group twice: name it once", name)
		}
		seen[name] = true
		spec, err := c.volume(name)
		if err != nil {
			return nil, err
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

// groupNamespace returns the namespace of the volumes' claims. There can be only one, as it may choose the group's secret.
func (c *call) groupNamespace(specs []*volume.Spec) (string, error) {
	shared := ""
	for _, spec := range specs {
		namespace := c.claimNamespace(spec.Name)
		if namespace != "" && shared != "" && namespace != shared {
			return "", verdict.Invalidf("the volumes' claims are in the namespaces %q and %q: take a group for each", shared, namespace)
		}
		shared = cmp.Or(shared, namespace)
	}
	return shared, nil
}
