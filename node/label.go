package node

import (
	"context"

	"github.com/volkit/volkit/manager"
)

// Labelled gives labels to what a request makes. Requests embed a pointer to it, and so stay comparable.
type Labelled struct {
	// Labels are as in manager.Manager.Label. A repeat of the request adds its own.
	Labels map[string]string `json:"labels,omitempty"`
}

func (l *Labelled) labels() map[string]string {
	if l == nil {
		return nil
	}
	return l.Labels
}

// LabelRequest sets some labels of a volume, and then removes some.
type LabelRequest struct {
	Name string `json:"name"`
	// Snapshot says that Name is a snapshot's or a group's.
	Snapshot bool              `json:"snapshot,omitempty"`
	Set      map[string]string `json:"set,omitempty"`
	Remove   []string          `json:"remove,omitempty"`
}

// Label is manager.Manager.Label.
func (c *Client) Label(ctx context.Context, req LabelRequest) (manager.Asset, error) {
	return label.send(ctx, c, req)
}

var label = define("label", owns, func(c *call, ctx context.Context, req LabelRequest) (manager.Asset, error) {
	kind := kindOf(req.Snapshot)
	name, err := c.inventoryName(kind, req.Name)
	if err != nil {
		return manager.Asset{}, err
	}
	return c.m.Label(ctx, manager.LabelRequest{Kind: kind, Name: name, Set: req.Set, Remove: req.Remove})
})
