package node

import (
	"context"
	"time"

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
		return c.withDriversRefusals(ctx, c.catalog.Tables(ctx)...), nil
	}
	table, err := c.catalog.Table(ctx, q.Class)
	if err != nil {
		return nil, volume.Refuse(err)
	}
	return c.withDriversRefusals(ctx, table), nil
})

// secondOpinion bounds the wait for a driver that can change only the reason of an answer.
const secondOpinion = time.Second

// withDriversRefusals gives the driver's reason for each no that would stand whatever the class allowed.
// The catalog gives the class's, with advice that would then be of no use.
func (c *call) withDriversRefusals(ctx context.Context, tables ...capability.Table) []capability.Table {
	lenient := capability.Classes{Provisioners: c.classes().Provisioners}
	for _, t := range tables {
		class, err := c.catalog.StorageClass(t.Name)
		if err != nil {
			return tables
		}
		class.AllowVolumeExpansion, class.Annotations = true, nil
		lenient.Storage = append(lenient.Storage, class)
		lenient.Snapshots = append(lenient.Snapshots, capability.SnapshotClass{Name: class.Name, Driver: class.Driver()})
	}
	lenient.GroupSnapshots = lenient.Snapshots
	catalog, err := capability.NewCatalog(c.source, lenient)
	if err != nil {
		return tables
	}
	ctx, cancel := context.WithTimeout(ctx, secondOpinion)
	defer cancel()
	for i, offered := range catalog.Tables(ctx) { // sorted by name, as tables is
		for f, answer := range tables[i].Features {
			if answer.Verdict == capability.No && offered.Features[f].Verdict == capability.No {
				tables[i].Features[f] = offered.Features[f]
			}
		}
	}
	return tables
}

// Can is capability.Catalog.Can. It does not take the root.
func (c *Client) Can(ctx context.Context, class string, f capability.Feature) (capability.Answer, error) {
	return can.send(ctx, c, query{class, string(f)})
}

var can = define("can", asks, func(c *call, ctx context.Context, q query) (answer capability.Answer, _ error) {
	f, err := capability.ParseFeature(q.Feature)
	if err == nil {
		answer, err = c.catalog.Can(ctx, q.Class, f)
	}
	if answer.Verdict == capability.No {
		only := capability.Table{Name: q.Class, Features: map[capability.Feature]capability.Answer{f: answer}}
		answer = c.withDriversRefusals(ctx, only)[0].Features[f]
	}
	return answer, volume.Refuse(err)
})
