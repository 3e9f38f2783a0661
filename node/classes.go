package node

import (
	"context"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// query names a class, or for "" the default one.
type query struct {
	Class   string `json:"class,omitempty"`
	Feature string `json:"feature,omitempty"`
}

// Classes returns every answer about one class or, for "", about each. It does not take the root.
func (c *Client) Classes(ctx context.Context, class string) ([]capability.Table, error) {
	return classes.send(ctx, c, query{Class: class})
}

var classes = define("classes", asks, func(c *call, ctx context.Context, q query) ([]capability.Table, error) {
	if q.Class == "" {
		return c.catalog.Tables(ctx), nil
	}
	table, err := c.catalog.Table(ctx, q.Class)
	if err != nil {
		return nil, volume.Refuse(err)
	}
	return []capability.Table{table}, nil
})

// Can is capability.Catalog.Can. It does not take the root.
func (c *Client) Can(ctx context.Context, class string, f capability.Feature) (capability.Answer, error) {
	return can.send(ctx, c, query{class, string(f)})
}

var can = define("can", asks, func(c *call, ctx context.Context, q query) (answer capability.Answer, _ error) {
	f, err := capability.ParseFeature(q.Feature)
	if err == nil {
		answer, err = c.catalog.Can(ctx, q.Class, f)
	}
	return answer, volume.Refuse(err)
})
