package node

import (
	"context"
	"strings"

	"github.com/volkit/volkit/manager"
)

// RollbackRequest names a volume, and one of its snapshots or a group that it is in.
type RollbackRequest struct {
	Volume   string `json:"volume"`
	Snapshot string `json:"snapshot"`
}

func (req RollbackRequest) copyTarget() CopiesRequest { return CopiesRequest{Of: req.Volume} }

// Rollback is manager.Manager.Rollback. It waits for a snapshot that is not ready to be restored yet.
func (c *Client) Rollback(ctx context.Context, req RollbackRequest) (manager.Asset, error) {
	return rollback.send(ctx, c, req)
}

var rollback = define("rollback", owns, func(c *call, ctx context.Context, req RollbackRequest) (manager.Asset, error) {
	name, err := c.inventoryName(manager.KindVolume, req.Volume)
	if err != nil {
		return manager.Asset{}, err
	}
	if _, err := c.volume(req.Volume); err != nil { // the files may give the name to another
		return manager.Asset{}, err
	}
	whole, _, _ := strings.Cut(req.Snapshot, "/")
	if !c.listed(manager.KindSnapshot, whole) {
		return manager.Asset{}, c.noSnapshot(whole)
	}
	if _, err := c.m.WaitSnapshot(ctx, whole); err != nil {
		return manager.Asset{}, err
	}
	return c.m.Rollback(ctx, name, req.Snapshot)
})
