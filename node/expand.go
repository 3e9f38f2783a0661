package node

import (
	"context"

	"github.com/volkit/volkit/manager"
)

// ExpandRequest asks for a volume to have at least Size bytes.
type ExpandRequest struct {
	Volume string `json:"volume"`
	Size   int64  `json:"size"`
}

// Expand is manager.Manager.Expand.
func (c *Client) Expand(ctx context.Context, req ExpandRequest) (manager.Expansion, error) {
	return expand.send(ctx, c, req)
}

var expand = define("expand", owns, func(c *call, ctx context.Context, req ExpandRequest) (manager.Expansion, error) {
	spec, err := c.volume(req.Volume)
	if err != nil {
		return manager.Expansion{}, err
	}
	return c.m.Expand(ctx, spec, req.Size)
})
