package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// HealthRequest names a holder, as a driver is asked about a volume where it is mounted.
type HealthRequest struct {
	Workload string `json:"workload"`
	Name     string `json:"name"`
}

// Health is manager.Manager.Health. An abnormal volume is no error.
func (c *Client) Health(ctx context.Context, req HealthRequest) (volume.Health, error) {
	return health.send(ctx, c, req)
}

var health = define("health", reads, func(c *call, ctx context.Context, req HealthRequest) (volume.Health, error) {
	if req.Workload == "" || req.Name == "" {
		return volume.Health{}, verdict.Invalidf("give a workload, and the name under which it holds the volume")
	}
	if err := limit.Each("workload or name", volume.MaxNameSize, req.Workload, req.Name); err != nil {
		return volume.Health{}, verdict.Invalidf("%w", err)
	}
	found := c.lookUpHolder(req.Workload, req.Name)
	if !found.Existed {
		holder := manager.Holder{Workload: req.Workload, Name: req.Name}
		hint := cmp.Or(found.Hint, "acquire the volume first")
		return volume.Health{}, volume.Refuse(fmt.Errorf("holder %.128q %w: %s", holder, volume.ErrNotFound, hint))
	}
	return c.m.Health(ctx, req.Workload, req.Name)
})
