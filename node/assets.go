package node

import (
	"context"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

func hinted(hint string) string {
	if hint == "" {
		return ""
	}
	return ": " + hint
}

// ExpandRequest asks for a volume to have at least Size bytes.
type ExpandRequest struct {
	Volume string `json:"volume"`
	Size   int64  `json:"size"`
}

// Expand is manager.Manager.Expand.
func (c *Client) Expand(ctx context.Context, req ExpandRequest) (manager.Expansion, error) {
	return expand.send(ctx, c, req)
}

var expand = command[ExpandRequest, manager.Expansion]{"expand", owns, func(c *call, ctx context.Context, req ExpandRequest) (manager.Expansion, error) {
	spec, err := c.volume(req.Volume)
	if err != nil {
		return manager.Expansion{}, err
	}
	return c.m.Expand(ctx, spec, req.Size)
}}

// SnapshotRequest asks for a snapshot of a volume. Class defaults to the driver's snapshot class.
type SnapshotRequest struct {
	Volume   string `json:"volume"`
	Snapshot string `json:"snapshot"`
	Class    string `json:"class,omitempty"`
}

// CreateSnapshot is manager.Manager.CreateSnapshot, and then waits until the snapshot can be restored.
func (c *Client) CreateSnapshot(ctx context.Context, req SnapshotRequest) (manager.Asset, error) {
	return snapshot.send(ctx, c, req)
}

var snapshot = command[SnapshotRequest, manager.Asset]{"snapshot/create", owns, func(c *call, ctx context.Context, req SnapshotRequest) (manager.Asset, error) {
	spec, err := c.volume(req.Volume)
	if err == nil {
		err = checkUnreserved(req.Snapshot)
	}
	var namespace string
	if err == nil {
		namespace, err = c.claimNamespace(spec.Name)
	}
	if err == nil {
		_, err = c.m.CreateSnapshot(ctx, manager.SnapshotRequest{Name: req.Snapshot, Class: req.Class, Volume: spec, Namespace: namespace})
	}
	if err != nil {
		return manager.Asset{}, err
	}
	return c.m.WaitSnapshot(ctx, req.Snapshot)
}}

// DeleteRequest names a volume or snapshot that was created here.
type DeleteRequest struct {
	Name string `json:"name"`
	// Force forgets it even if its driver fails to delete it.
	Force bool `json:"force,omitempty"`
}

// Delete is manager.Manager.Delete. A volume that the files define is not the node's to delete.
func (c *Client) Delete(ctx context.Context, req DeleteRequest) (Removal, error) {
	return remove.send(ctx, c, req)
}

var remove = command[DeleteRequest, Removal]{"delete", owns, func(c *call, ctx context.Context, req DeleteRequest) (Removal, error) {
	name, err := c.createdName(req.Name)
	if err != nil {
		return Removal{}, err
	}
	r := c.assetRemoval(manager.KindVolume, name)
	if spec, _ := c.defined(req.Name); spec != nil && !r.Existed {
		return Removal{}, invalid("volume %q comes from the files and was not created here: delete it where it was made", req.Name)
	}
	err = c.m.Delete(ctx, name, r.deleteOptions(req.Force)...)
	if err == nil {
		_ = c.noteClaim(name, "") // a note that stays is replaced by the next create
	}
	return r, err
}}

// assetRemoval starts the outcome of a delete. Only a name that does not exist costs a list of the others.
func (c *call) assetRemoval(kind manager.AssetKind, name string) Removal {
	if c.exists(kind, name) {
		return Removal{Existed: true}
	}
	return Removal{Hint: near(name, c.assets(kind))}
}

// deleteOptions has a delete fill in r.Kept.
func (r *Removal) deleteOptions(force bool) []manager.ReleaseOption {
	return append(forceIf(force), manager.OnKept(func(kept manager.Kept) { r.Kept = kept }))
}

// DeleteSnapshot is manager.Manager.DeleteSnapshot.
func (c *Client) DeleteSnapshot(ctx context.Context, req DeleteRequest) (Removal, error) {
	return removeSnapshot.send(ctx, c, req)
}

var removeSnapshot = command[DeleteRequest, Removal]{"snapshot/delete", owns, func(c *call, ctx context.Context, req DeleteRequest) (Removal, error) {
	r := c.assetRemoval(manager.KindSnapshot, req.Name)
	err := c.m.DeleteSnapshot(ctx, req.Name, r.deleteOptions(req.Force)...)
	return r, err
}}

// query names a class, or for "" the default one.
type query struct {
	Class   string `json:"class,omitempty"`
	Feature string `json:"feature,omitempty"`
}

// Classes returns every answer about one class or, for "", about each. It does not take the root.
func (c *Client) Classes(ctx context.Context, class string) ([]capability.Table, error) {
	return classes.send(ctx, c, query{Class: class})
}

var classes = command[query, []capability.Table]{"classes", asks, func(c *call, ctx context.Context, q query) ([]capability.Table, error) {
	if q.Class == "" {
		return c.catalog.Tables(ctx), nil
	}
	table, err := c.catalog.Table(ctx, q.Class)
	if err != nil {
		return nil, volume.Refuse(err)
	}
	return []capability.Table{table}, nil
}}

// Can is capability.Catalog.Can. It does not take the root.
func (c *Client) Can(ctx context.Context, class string, f capability.Feature) (capability.Answer, error) {
	return can.send(ctx, c, query{class, string(f)})
}

var can = command[query, capability.Answer]{"can", asks, func(c *call, ctx context.Context, q query) (answer capability.Answer, _ error) {
	f, err := capability.ParseFeature(q.Feature)
	if err == nil {
		answer, err = c.catalog.Can(ctx, q.Class, f)
	}
	return answer, volume.Refuse(err)
}}
