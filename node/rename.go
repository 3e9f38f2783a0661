package node

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// RenameRequest gives a volume another name.
type RenameRequest struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Snapshot says that From is a snapshot or a group.
	Snapshot bool `json:"snapshot,omitempty"`
}

// Rename is manager.Manager.Rename. A volume cannot take the name of a volume or a claim in the files.
// It gives volume.ErrConflict while package docker holds the volume.
func (c *Client) Rename(ctx context.Context, req RenameRequest) (manager.Asset, error) {
	return rename.send(ctx, c, req)
}

var rename = define("rename", owns, func(c *call, ctx context.Context, req RenameRequest) (manager.Asset, error) {
	if err := cmp.Or(checkUnreserved(req.From), checkUnreserved(req.To)); err != nil {
		return manager.Asset{}, err
	}
	kind := kindOf(req.Snapshot)
	from, unknown := c.inventoryName(kind, req.From)
	switch {
	case errors.Is(unknown, volume.ErrNotFound): // the manager knows whether this is a repeat
		from = strings.TrimPrefix(req.From, c.claimNamespace(req.To)+"/")
	case unknown != nil:
		return manager.Asset{}, unknown
	case kind == manager.KindVolume && !c.exists(kind, req.To):
		if err := c.checkUndefined(req.To); err != nil {
			return manager.Asset{}, err
		}
	}
	if unknown != nil && c.exists(kind, from) { // a namesake of the claim, not its volume
		return manager.Asset{}, unknown
	}
	if unknown == nil && kind == manager.KindVolume {
		if err := c.checkEnginesAllowRename(from, req.To); err != nil {
			return manager.Asset{}, err
		}
	}
	renamed, err := c.m.Rename(ctx, kind, from, req.To)
	if errors.Is(err, volume.ErrNotFound) {
		err = cmp.Or(unknown, err)
	}
	return renamed, err
})

// checkUndefined refuses a name that stands for a volume or a claim in the files.
func (c *call) checkUndefined(name string) error {
	_, volumeErr := c.defined(name)
	_, claimErr := c.claim(name)
	if !errors.Is(volumeErr, volume.ErrNotFound) || !errors.Is(claimErr, volume.ErrNotFound) {
		return verdict.Refusef(volume.ErrConflict, "the files define %q already: choose another name", name)
	}
	return c.checkNotQualified(name)
}

// CheckNameRequest has a name that a volume is to get.
type CheckNameRequest struct {
	Volume string `json:"volume"`
}

// CheckName gives the error with which Rename would refuse that name now, if any. It reserves nothing.
func (c *Client) CheckName(ctx context.Context, req CheckNameRequest) error {
	_, err := checkName.send(ctx, c, req)
	return err
}

var checkName = define("check-name", reads, func(c *call, _ context.Context, req CheckNameRequest) (struct{}, error) {
	switch err := limit.Text("name", volume.MaxNameSize, req.Volume); {
	case req.Volume == "":
		return struct{}{}, verdict.Invalidf("the name is empty")
	case err != nil:
		return struct{}{}, verdict.Invalidf("%w", err)
	case c.exists(manager.KindVolume, req.Volume):
		return struct{}{}, verdict.Refusef(volume.ErrConflict, "a volume named %q exists; choose another name, or delete that first", req.Volume)
	}
	return struct{}{}, cmp.Or(checkUnreserved(req.Volume), c.checkUndefined(req.Volume))
})
