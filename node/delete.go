package node

import (
	"context"

	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
)

// DeleteRequest names a volume or snapshot that was created here.
type DeleteRequest struct {
	Name string `json:"name"`
	// Force forgets it even if its driver fails to delete it.
	Force bool `json:"force,omitempty"`
}

// Delete is manager.Manager.Delete. A volume that the files define is not the node's to delete.
// If the volume's data stays, the Removal's Hint is the command that adopts it again.
func (c *Client) Delete(ctx context.Context, req DeleteRequest) (Removal, error) {
	return remove.send(ctx, c, req)
}

var remove = define("delete", owns, func(c *call, ctx context.Context, req DeleteRequest) (Removal, error) {
	name, err := c.createdName(req.Name)
	if err != nil {
		return Removal{}, err
	}
	r := c.assetRemoval(manager.KindVolume, name)
	if spec, _ := c.defined(req.Name); spec != nil && !r.Existed {
		return Removal{}, verdict.Invalidf("volume %q comes from the files and was not created here: delete it where it was made", req.Name)
	}
	before, _ := c.m.Asset(manager.KindVolume, name)
	err = c.m.Delete(ctx, name, r.deleteOptions(req.Force)...)
	if r.Kept.Handle != "" {
		r.Hint = c.adoptCommand(before, r.Kept.Handle)
	}
	return r, err
})

// assetRemoval starts the outcome of a delete. Only a name that does not exist costs a list of the others.
func (c *call) assetRemoval(kind manager.AssetKind, name string) Removal {
	if c.exists(kind, name) {
		return Removal{Existed: true}
	}
	return Removal{Hint: suggest.Hint(name, c.assets(kind), "")}
}

// deleteOptions has a delete fill in r.Kept.
func (r *Removal) deleteOptions(force bool) []manager.ReleaseOption {
	return append(forceIf(force), manager.OnKept(func(kept manager.Kept) { r.Kept = kept }))
}

// DeleteSnapshot is manager.Manager.DeleteSnapshot, which also deletes a whole group.
func (c *Client) DeleteSnapshot(ctx context.Context, req DeleteRequest) (Removal, error) {
	return removeSnapshot.send(ctx, c, req)
}

var removeSnapshot = define("snapshot/delete", owns, func(c *call, ctx context.Context, req DeleteRequest) (Removal, error) {
	r := c.assetRemoval(manager.KindSnapshot, req.Name)
	err := c.m.DeleteSnapshot(ctx, req.Name, r.deleteOptions(req.Force)...)
	return r, err
})
