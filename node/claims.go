package node

import (
	"errors"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

// claimNamespace returns the namespace of the claim from which a volume was made, or "" if there is none.
// The volume has only the claim's name, so this keeps a namesake in another namespace from getting its data.
func (c *call) claimNamespace(name string) string {
	asset, err := c.m.Asset(manager.KindVolume, name)
	if err != nil {
		return ""
	}
	return asset.Namespace
}

// claim returns the claim of that name in the files.
func (c *call) claim(name string) (claim manifest.Claim, err error) {
	for _, set := range c.sets {
		claim, err = set.Claim(name)
		if !errors.Is(err, volume.ErrNotFound) {
			break
		}
	}
	return claim, err
}

// checkOwner refuses a claim whose name is that of another namespace's volume.
func (c *call) checkOwner(claim manifest.Claim) error {
	owner := c.claimNamespace(claim.Name)
	if owner == "" || owner == claim.Namespace {
		return nil
	}
	return verdict.Refusef(volume.ErrConflict, "volume %q was made for claim %q, not for %q: name the first to use it, or rename the volume or the second claim",
		claim.Name, owner+"/"+claim.Name, claim.Namespace+"/"+claim.Name)
}

// checkNameIsFree refuses a claim that has no volume, and cannot be given one as another volume has its name.
func (c *call) checkNameIsFree(name string) error {
	claim, _ := c.claim(name)
	if claim.Name == "" || claim.Static != "" || !c.exists(manager.KindVolume, claim.Name) {
		return nil
	}
	if c.claimNamespace(claim.Name) != "" {
		return c.checkOwner(claim)
	}
	return verdict.Refusef(volume.ErrConflict, "volume %q was made without a claim, not for %q: name it without the namespace to use it, or rename it",
		claim.Name, claim.Namespace+"/"+claim.Name)
}

// createdName returns the name under which to look for a created volume, given its own or its claim's.
func (c *call) createdName(name string) (string, error) {
	namespace, bare, qualified := strings.Cut(name, "/")
	if qualified && !c.exists(manager.KindVolume, name) {
		if namespace != "" && namespace == c.claimNamespace(bare) {
			return bare, nil
		}
		return name, nil
	}
	if c.claimNamespace(name) == "" {
		return name, nil
	}
	claim, err := c.claim(name)
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return name, nil
	case err != nil:
		return "", err
	}
	return name, c.checkOwner(claim)
}
