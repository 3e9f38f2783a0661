package node

import (
	"context"

	"github.com/volkit/volkit/volume"
)

// DescribeRequest names a volume as AcquireRequest does.
type DescribeRequest struct {
	Volume string `json:"volume"`
}

// Description is what a created volume and one in the files both tell of themselves.
type Description struct {
	Driver string `json:"driver"`
	// Size is in bytes, or 0 if none is stated.
	Size       int64             `json:"size"`
	Block      bool              `json:"block"`
	AccessMode volume.AccessMode `json:"accessMode"`
}

// Describe tells of any volume that Acquire takes by name, in the inventory or not. It asks no driver.
func (c *Client) Describe(ctx context.Context, req DescribeRequest) (Description, error) {
	return describeVolume.send(ctx, c, req)
}

var describeVolume = define("describe", reads, func(c *call, _ context.Context, req DescribeRequest) (Description, error) {
	spec, err := c.volume(req.Volume)
	if err != nil {
		return Description{}, err
	}
	return Description{Driver: spec.Driver, Size: spec.Capacity, Block: spec.Block, AccessMode: spec.AccessMode}, nil
})
