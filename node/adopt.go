package node

import (
	"cmp"
	"context"
	"errors"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// AdoptRequest is manager.AdoptRequest with a name that may be a claim's.
type AdoptRequest struct {
	// Volume is the name to give it. If that names a PersistentVolumeClaim in the files, alone or as "namespace/name",
	// it becomes the claim's volume, and the claim gives the class and the modes that are not set here.
	Volume string `json:"volume"`
	Class  string `json:"class,omitempty"`
	Handle string `json:"handle"`
	// Size, Block, AccessMode and Attributes describe a volume that was made elsewhere, where its driver cannot.
	Size       int64             `json:"size,omitempty"`
	Block      bool              `json:"block,omitempty"`
	AccessMode volume.AccessMode `json:"accessMode,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	// Labels are added to those that it had when it was retained.
	Labels map[string]string `json:"labels,omitempty"`
}

// Adopt is manager.Manager.Adopt. It refuses a name that the files give to another volume.
func (c *Client) Adopt(ctx context.Context, req AdoptRequest) (manager.Asset, error) {
	return adopt.send(ctx, c, req)
}

var adopt = define("adopt", owns, func(c *call, ctx context.Context, req AdoptRequest) (manager.Asset, error) {
	if req.Size < 0 {
		return manager.Asset{}, verdict.Invalidf("the size is negative")
	}
	r := manager.AdoptRequest{
		Name:       req.Volume,
		Class:      req.Class,
		Handle:     req.Handle,
		Size:       req.Size,
		Block:      req.Block,
		AccessMode: req.AccessMode,
		Attributes: req.Attributes,
		Labels:     req.Labels,
	}
	if err := c.nameAdoption(&r); err != nil {
		return manager.Asset{}, err
	}
	if err := checkUnreserved(r.Name); err != nil {
		return manager.Asset{}, err
	}
	return c.m.Adopt(ctx, r)
})

// nameAdoption holds r's name against the files, and takes in the claim of that name if there is one.
func (c *call) nameAdoption(r *manager.AdoptRequest) error {
	if defined, _ := c.defined(r.Name); defined != nil {
		return verdict.Refusef(volume.ErrConflict, "the files define a volume %q already: leave its file out, or choose another name", r.Name)
	}
	claim, err := c.claim(r.Name)
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return c.checkNotQualified(r.Name)
	case err != nil:
		return err
	}
	r.Name = claim.Name
	r.Namespace = claim.Namespace
	r.Class = cmp.Or(r.Class, claim.Class)
	r.Block = r.Block || claim.Block
	r.AccessMode = cmp.Or(r.AccessMode, claim.AccessMode)
	return c.checkOwner(claim)
}

// adoptCommand is the command that takes a deleted volume back.
func (c *call) adoptCommand(deleted manager.Asset, handle string) string {
	return c.commandLine("adopt --class "+shell(deleted.Class)+" --handle "+shell(handle), deleted.Name)
}
