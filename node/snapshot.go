package node

import (
	"context"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
)

// SnapshotRequest asks for a snapshot of a volume. Class defaults to the driver's snapshot class.
type SnapshotRequest struct {
	Volume   string `json:"volume"`
	Snapshot string `json:"snapshot"`
	Class    string `json:"class,omitempty"`
	// Labelled may be nil.
	*Labelled
}

func (req SnapshotRequest) copyTarget() CopiesRequest { return CopiesRequest{Snapshot: req.Snapshot} }

// CreateSnapshot is manager.Manager.CreateSnapshot, and then waits until the snapshot can be restored.
func (c *Client) CreateSnapshot(ctx context.Context, req SnapshotRequest) (manager.Asset, error) {
	return snapshot.send(ctx, c, req)
}

var snapshot = define("snapshot/create", owns, func(c *call, ctx context.Context, req SnapshotRequest) (manager.Asset, error) {
	spec, err := c.volume(req.Volume)
	if err != nil {
		return manager.Asset{}, err
	}
	if err := checkUnreserved(req.Snapshot); err != nil {
		return manager.Asset{}, err
	}
	_, err = c.m.CreateSnapshot(ctx, manager.SnapshotRequest{
		Name: req.Snapshot, Class: req.Class, Volume: spec, Namespace: c.claimNamespace(spec.Name), Labels: req.labels(),
	})
	if err != nil {
		return manager.Asset{}, err
	}
	return c.m.WaitSnapshot(ctx, req.Snapshot)
})

// WaitSnapshotRequest names a snapshot or a group snapshot.
type WaitSnapshotRequest struct {
	Name string `json:"name"`
}

func (req WaitSnapshotRequest) copyTarget() CopiesRequest { return CopiesRequest{Snapshot: req.Name} }

// WaitSnapshot is manager.Manager.WaitSnapshot.
func (c *Client) WaitSnapshot(ctx context.Context, req WaitSnapshotRequest) (manager.Asset, error) {
	return waitSnapshot.send(ctx, c, req)
}

var waitSnapshot = define("snapshot/wait", owns, func(c *call, ctx context.Context, req WaitSnapshotRequest) (manager.Asset, error) {
	group, _, isMember := strings.Cut(req.Name, "/")
	switch {
	case !c.exists(manager.KindSnapshot, group):
		return manager.Asset{}, c.noSnapshot(group)
	case isMember:
		return manager.Asset{}, verdict.Invalidf("a member is ready when its group is: wait for %.128q", group)
	}
	return c.m.WaitSnapshot(ctx, req.Name)
})

// noSnapshot is the error for a name that no snapshot or group has.
func (c *call) noSnapshot(name string) error {
	return notFound("snapshot", name, c.assets(manager.KindSnapshot))
}
