package node

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

// CreateRequest is manager.CreateRequest with a source that is given by name.
type CreateRequest struct {
	// Volume is the new volume's name. If it names a PersistentVolumeClaim in the files, alone or as
	// "namespace/name", the volume gets the claim's name, and the claim gives all that is not set here.
	Volume string `json:"volume"`
	Class  string `json:"class,omitempty"`
	// Size is in bytes. With a source it defaults to the source's.
	Size int64 `json:"size,omitempty"`
	// Block need not be set for a clone or a restore of a block volume.
	Block        bool              `json:"block,omitempty"`
	AccessMode   volume.AccessMode `json:"accessMode,omitempty"`
	FromSnapshot string            `json:"fromSnapshot,omitempty"`
	FromVolume   string            `json:"fromVolume,omitempty"`
	// Filesystem and ReadWriteOnce ask for the zero values of Block and AccessMode, whatever a claim says.
	Filesystem    bool `json:"filesystem,omitempty"`
	ReadWriteOnce bool `json:"readWriteOnce,omitempty"`
	// Workload, if set, has the volume deleted when that workload is released as a whole or pruned.
	Workload string `json:"workload,omitempty"`
	// Labelled may be nil.
	*Labelled
}

// ErrNeedsSize comes with volume.ErrInvalid when a create has no size, no source and no claim.
var ErrNeedsSize = errors.New("a new volume needs a size")

func (req CreateRequest) copyTarget() CopiesRequest { return CopiesRequest{Volume: req.Volume} }

func (req CreateRequest) hasSource() bool { return req.FromSnapshot != "" || req.FromVolume != "" }

// standsAlone reports whether req says enough to make a volume without a claim.
func (req CreateRequest) standsAlone() bool { return req.Size != 0 || req.hasSource() }

// Create is manager.Manager.Create. It waits for a snapshot that is not ready to be restored yet.
func (c *Client) Create(ctx context.Context, req CreateRequest) (manager.Asset, error) {
	return create.send(ctx, c, req)
}

var create = define("create", owns, func(c *call, ctx context.Context, req CreateRequest) (none manager.Asset, _ error) {
	if err := c.checkCreate(req); err != nil {
		return none, err
	}
	claim, err := c.claimFor(req)
	if err != nil {
		return none, err
	}
	if claim.Name != "" {
		req, err = c.withClaim(req, claim)
		if err != nil {
			return none, err
		}
	}
	r := manager.CreateRequest{
		Name: req.Volume, Class: req.Class, Size: req.Size, Block: req.Block, AccessMode: req.AccessMode, FromSnapshot: req.FromSnapshot,
		AttributesClass: claim.AttributesClass, Namespace: claim.Namespace, Annotations: claim.Annotations,
		Labels: req.labels(), Workload: req.Workload,
	}
	if err := c.prepareSource(ctx, req, &r); err != nil {
		return none, err
	}
	if _, err := c.m.Create(ctx, r); err != nil {
		return none, err
	}
	made, err := c.m.Asset(manager.KindVolume, r.Name)
	if err != nil {
		return none, verdict.Postponef(volume.ErrConflict, "volume %q was deleted meanwhile", r.Name)
	}
	return made, nil
})

func (c *call) checkCreate(req CreateRequest) error {
	defined, _ := c.defined(req.Volume)
	switch {
	case defined != nil && !c.exists(manager.KindVolume, req.Volume):
		return verdict.Refusef(volume.ErrConflict, "the files define a volume %q already: acquire it, or choose another name", req.Volume)
	case req.Block && req.Filesystem:
		return verdict.Invalidf("ask for a block volume or a filesystem, not both")
	case req.ReadWriteOnce && req.AccessMode != volume.ReadWriteOnce:
		return verdict.Invalidf("ask for ReadWriteOnce or %v, not both", req.AccessMode)
	}
	return cmp.Or(checkUnreserved(req.Volume), checkUnreserved(req.Workload))
}

// claimFor returns the claim that req is about, or the zero value if it is about none.
func (c *call) claimFor(req CreateRequest) (none manifest.Claim, _ error) {
	owner := c.claimNamespace(req.Volume)
	if req.standsAlone() && owner == "" && c.exists(manager.KindVolume, req.Volume) {
		return none, nil // a repeat, for a volume that was made without a claim
	}
	claim, err := c.claim(req.Volume)
	switch {
	case !errors.Is(err, volume.ErrNotFound):
		return claim, err
	case req.standsAlone():
		return none, nil
	}
	var claims []string
	for _, set := range c.sets {
		claims = append(claims, set.UnboundClaims()...)
	}
	return none, verdict.Invalidf("%w, and the files have no claim %.128q%s", ErrNeedsSize, req.Volume, hinted(suggest.Hint(req.Volume, claims, "")))
}

// withClaim fills in what req leaves open.
func (c *call) withClaim(req CreateRequest, claim manifest.Claim) (CreateRequest, error) {
	id := claim.Namespace + "/" + claim.Name
	switch {
	case claim.Static != "" && req.Class == "" && !req.standsAlone():
		return req, verdict.Invalidf("claim %q is for an existing PersistentVolume, as %s: add that volume to the files, or name a class to make a new one", id, claim.Static)
	case claim.Populator != "" && !req.hasSource():
		return req, verdict.Refusef(errors.ErrUnsupported, "claim %q is to be filled from a %.128q: only a claim or a VolumeSnapshot can be a source", id, claim.Populator)
	}
	if err := errors.Join(checkUnreserved(claim.Name), c.checkOwner(claim)); err != nil {
		return req, err
	}
	req.Volume = claim.Name
	req.Class = cmp.Or(req.Class, claim.Class)
	req.Size = cmp.Or(req.Size, claim.Size)
	if !req.Block && !req.Filesystem {
		req.Block = claim.Block
		req.Filesystem = !claim.Block
	}
	if !req.ReadWriteOnce {
		req.AccessMode = cmp.Or(req.AccessMode, claim.AccessMode)
	}
	if !req.hasSource() {
		req.FromSnapshot = claim.FromSnapshot
		req.FromVolume = c.sourceName(claim.FromClaim)
	}
	return req, nil
}

// sourceName lets a volume that was made without a claim be the source of a claim in any namespace.
func (c *call) sourceName(id string) string {
	_, name, _ := strings.Cut(id, "/")
	bound, _ := c.defined(id)
	if bound == nil && c.claimNamespace(name) == "" && c.exists(manager.KindVolume, name) {
		return name
	}
	return id
}

// prepareSource finds the volume to clone, or waits for the snapshot to restore.
func (c *call) prepareSource(ctx context.Context, req CreateRequest, r *manager.CreateRequest) (err error) {
	if req.FromVolume != "" {
		r.FromVolume, err = c.volume(req.FromVolume)
		if err != nil {
			return err
		}
		r.Block = r.Block || r.FromVolume.Block && !req.Filesystem
	}
	whole, _, _ := strings.Cut(req.FromSnapshot, "/")
	if whole == "" {
		return nil
	}
	if !c.exists(manager.KindVolume, r.Name) {
		if !c.exists(manager.KindSnapshot, whole) {
			return c.noSnapshot(whole)
		}
		if _, err := c.m.WaitSnapshot(ctx, whole); err != nil {
			return err
		}
	}
	// A repeat goes by the volume itself, as its snapshot may be gone. If neither is found, the manager says why.
	like, _ := c.m.Volume(r.Name)
	if like == nil {
		like, _ = c.m.SnapshotSource(ctx, req.FromSnapshot)
	}
	r.Block = r.Block || like != nil && like.Block && !req.Filesystem
	return nil
}
