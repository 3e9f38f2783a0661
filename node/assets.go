package node

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// CreateRequest is manager.CreateRequest with a source that is given by name.
type CreateRequest struct {
	Volume string `json:"volume"`
	Class  string `json:"class,omitempty"`
	// Size is in bytes. With a source it defaults to the source's.
	Size         int64             `json:"size,omitempty"`
	Block        bool              `json:"block,omitempty"`
	AccessMode   volume.AccessMode `json:"accessMode,omitempty"`
	FromSnapshot string            `json:"fromSnapshot,omitempty"`
	FromVolume   string            `json:"fromVolume,omitempty"`
}

// Create is manager.Manager.Create. It waits for a snapshot that is not ready to be restored yet.
func (c *Client) Create(ctx context.Context, req CreateRequest) (manager.Asset, error) {
	return create.send(ctx, c, req)
}

var create = command[CreateRequest, manager.Asset]{"create", owns, func(c *call, ctx context.Context, req CreateRequest) (none manager.Asset, err error) {
	exists := slices.Contains(c.assets(manager.KindVolume), req.Volume)
	if spec, _ := c.defined(req.Volume); spec != nil && !exists {
		return none, refusef(volume.ErrConflict, "the files define a volume %q already: choose another name", req.Volume)
	}
	if err := checkUnreserved(req.Volume); err != nil {
		return none, err
	}
	r := manager.CreateRequest{Name: req.Volume, Class: req.Class, Size: req.Size, Block: req.Block, AccessMode: req.AccessMode, FromSnapshot: req.FromSnapshot}
	if req.FromVolume != "" {
		if r.FromVolume, err = c.volume(req.FromVolume); err != nil {
			return none, err
		}
	}
	if whole, _, _ := strings.Cut(req.FromSnapshot, "/"); whole != "" && !exists {
		if found := removal(whole, c.assets(manager.KindSnapshot)); !found.Existed {
			return none, volume.Refuse(fmt.Errorf("snapshot %.128q %w%s", whole, volume.ErrNotFound, hinted(found.Hint)))
		}
		if _, err := c.m.WaitSnapshot(ctx, whole); err != nil {
			return none, err
		}
	}
	if _, err := c.m.Create(ctx, r); err != nil {
		return none, err
	}
	for _, a := range c.m.Status().Assets {
		if a.Kind == manager.KindVolume && a.Name == req.Volume {
			return a, nil
		}
	}
	return none, volume.Postpone(fmt.Errorf("%w: volume %q was deleted meanwhile", volume.ErrConflict, req.Volume))
}}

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
	if err == nil {
		_, err = c.m.CreateSnapshot(ctx, manager.SnapshotRequest{Name: req.Snapshot, Class: req.Class, Volume: spec})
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
	r := removal(req.Name, c.assets(manager.KindVolume))
	if spec, _ := c.defined(req.Name); spec != nil && !r.Existed {
		return Removal{}, invalid("volume %q comes from the files and was not created here: delete it where it was made", req.Name)
	}
	return r, c.m.Delete(ctx, req.Name, forceIf(req.Force)...)
}}

// DeleteSnapshot is manager.Manager.DeleteSnapshot.
func (c *Client) DeleteSnapshot(ctx context.Context, req DeleteRequest) (Removal, error) {
	return removeSnapshot.send(ctx, c, req)
}

var removeSnapshot = command[DeleteRequest, Removal]{"snapshot/delete", owns, func(c *call, ctx context.Context, req DeleteRequest) (Removal, error) {
	return removal(req.Name, c.assets(manager.KindSnapshot)), c.m.DeleteSnapshot(ctx, req.Name, forceIf(req.Force)...)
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
