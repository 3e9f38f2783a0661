package node

import (
	"context"

	"github.com/volkit/volkit/volume"
)

// CapacityRequest names a storage class, or for "" the default one.
type CapacityRequest struct {
	Class string `json:"class,omitempty"`
}

// Capacity is the room that a class has for new volumes on this node.
type Capacity struct {
	Class string `json:"class"`
	// Available is in bytes.
	Available int64 `json:"available"`
}

// Capacity is manager.Manager.Capacity. Like Status it takes the root.
func (c *Client) Capacity(ctx context.Context, req CapacityRequest) (Capacity, error) {
	return capacity.send(ctx, c, req)
}

var capacity = define("capacity", reads, func(c *call, ctx context.Context, req CapacityRequest) (Capacity, error) {
	class, err := c.catalog.StorageClass(req.Class)
	if err != nil {
		return Capacity{}, volume.Refuse(err)
	}
	available, err := c.m.Capacity(ctx, class.Name)
	if err != nil {
		return Capacity{}, err
	}
	return Capacity{Class: class.Name, Available: available}, nil
})
