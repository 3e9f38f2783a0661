package node

import (
	"context"

	"github.com/volkit/volkit/internal/verdict"
)

// ModifyRequest asks for a volume to have the parameters of an attributes class.
type ModifyRequest struct {
	Volume string `json:"volume"`
	// AttributesClass names a VolumeAttributesClass of the volume's driver.
	AttributesClass string `json:"attributesClass"`
}

// Modification is the outcome of a modify.
type Modification struct {
	Volume          string `json:"volume"`
	AttributesClass string `json:"attributesClass"`
}

// Modify is manager.Manager.Modify.
func (c *Client) Modify(ctx context.Context, req ModifyRequest) (Modification, error) {
	return modify.send(ctx, c, req)
}

var modify = define("modify", owns, func(c *call, ctx context.Context, req ModifyRequest) (Modification, error) {
	if req.AttributesClass == "" {
		return Modification{}, verdict.Invalidf("name an attributes class")
	}
	spec, err := c.volume(req.Volume)
	if err != nil {
		return Modification{}, err
	}
	if err := c.m.Modify(ctx, spec, req.AttributesClass); err != nil {
		return Modification{}, err
	}
	return Modification(req), nil
})
