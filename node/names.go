package node

import (
	"fmt"
	"strings"

	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// isScratch reports whether a name is one of those that Verify keeps for itself.
func isScratch(name string) bool { return strings.HasPrefix(name, scratchPrefix) }

// listed is exists for what the inventory shows.
func (c *call) listed(kind manager.AssetKind, name string) bool {
	return !isScratch(name) && c.exists(kind, name)
}

// kindOf reads the field by which a request says that it is about a snapshot.
func kindOf(snapshot bool) manager.AssetKind {
	if snapshot {
		return manager.KindSnapshot
	}
	return manager.KindVolume
}

// inventoryName returns the name under which the inventory has a snapshot, or a volume that may be given by its claim.
func (c *call) inventoryName(kind manager.AssetKind, name string) (string, error) {
	if kind != manager.KindVolume {
		if !c.listed(kind, name) {
			return "", c.noSnapshot(name)
		}
		return name, nil
	}
	created, err := c.createdName(name)
	if err != nil {
		return "", err
	}
	if !c.listed(kind, created) {
		return "", c.noVolume(name)
	}
	return created, nil
}

// noVolume is the error for a name that no volume in the inventory has.
func (c *call) noVolume(name string) error {
	if spec, _ := c.defined(name); spec != nil {
		return verdict.Invalidf("volume %q comes from the files and is not in the inventory: adopt it first", name)
	}
	return notFound("volume", name, c.assets(manager.KindVolume))
}

// notFound is the error for an unknown name, with the nearest of the known ones.
func notFound(what, name string, known []string) error {
	hint := suggest.Hint(name, known, "")
	return volume.Refuse(fmt.Errorf("%s %.128q %w%s", what, name, volume.ErrNotFound, hinted(hint)))
}

// checkNotQualified refuses a new name that already leads to a volume, as the "namespace/name" of its claim.
func (c *call) checkNotQualified(name string) error {
	created, err := c.createdName(name)
	if err == nil && created != name {
		return verdict.Refusef(volume.ErrConflict, "%q is the claim of volume %q: choose another name", name, created)
	}
	return err
}
