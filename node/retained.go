package node

import (
	"context"

	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
)

// Retained is manager.Manager.Retained.
func (c *Client) Retained(ctx context.Context) ([]manager.Retained, error) {
	return retained.send(ctx, c, struct{}{})
}

var retained = define("retained", reads, func(c *call, _ context.Context, _ struct{}) ([]manager.Retained, error) {
	return c.m.Retained(), nil
})

// DismissRequest names something that Retained lists.
type DismissRequest struct {
	Handle string `json:"handle"`
	// Driver is needed only if several drivers have that handle.
	Driver string `json:"driver,omitempty"`
}

// Dismiss is manager.Manager.Dismiss. It deletes no data.
func (c *Client) Dismiss(ctx context.Context, req DismissRequest) (Removal, error) {
	return dismiss.send(ctx, c, req)
}

var dismiss = define("dismiss", owns, func(c *call, ctx context.Context, req DismissRequest) (Removal, error) {
	if req.Handle == "" {
		return Removal{}, verdict.Invalidf("give the handle to dismiss")
	}
	var handles []string
	drivers := map[string]bool{}
	hint := ""
	for _, kept := range c.m.Retained() {
		if req.Driver != "" && req.Driver != kept.Driver {
			continue
		}
		handles = append(handles, kept.Handle)
		if kept.Handle == req.Handle {
			drivers[kept.Driver] = true
		}
		if kept.Name == req.Handle {
			hint = "that is a name; its handle is " + kept.Handle
		}
	}
	if len(drivers) > 1 {
		return Removal{}, verdict.Invalidf("several drivers have the handle %.128q: name the driver too", req.Handle)
	}
	existed, err := c.m.Dismiss(ctx, req.Driver, req.Handle)
	if existed || err != nil {
		return Removal{Existed: existed}, err
	}
	return Removal{Hint: suggest.Hint(req.Handle, handles, hint)}, nil
})
