package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// provisioner creates and deletes assets. It is built like the node's side: a call plans an asset and records
// its intent in the table, and an assetOperation then calls the plugin under the asset's own lock.
type provisioner struct {
	*env
	volumes *volumeTable
	table   *assetTable
}

// assetRequest is what tells one create from another.
type assetRequest struct {
	kind        record.Kind
	name, class string
	digest      string
	// differs says why an existing asset of another digest does not serve, or "" if it does. It is called under mu.
	differs func(*record.Asset) string
	// labels are added, also by a repeat. workload is record.Asset.Workload, on which a repeat must agree.
	labels   map[string]string
	workload string
	// plan returns the record of a new asset. It may do I/O, and calls nothing that changes anything.
	plan func() (record.Asset, error)
}

// create returns the asset that req names once it is made, or for a snapshot cut. It plans and records it first, if there is none.
func (p *provisioner) create(ctx context.Context, req assetRequest) (record.Asset, error) {
	if err := cmp.Or(p.checkOpen(ctx), checkName("name", req.name)); err != nil {
		return record.Asset{}, err
	}
	if _, err := labels.Apply(nil, req.labels, nil); err != nil {
		return record.Asset{}, err
	}
	a, err := p.table.joinCreate(req, nil)
	if a == nil && err == nil {
		var planned record.Asset
		planned, err = req.plan()
		if err != nil {
			return record.Asset{}, err
		}
		a, err = p.table.joinCreate(req, &planned)
	}
	if err != nil {
		return record.Asset{}, err
	}
	return p.awaitCreate(ctx, a)
}

var errDeletedMeanwhile = verdict.Postponef(volume.ErrConflict, "it was deleted meanwhile")

// awaitCreate is advance for a caller that wants the asset to exist.
func (p *provisioner) awaitCreate(ctx context.Context, a *asset) (record.Asset, error) {
	if err := p.advance(ctx, a, false); err != nil {
		return record.Asset{}, err
	}
	now := p.table.read(a)
	if now.gone || now.Phase == record.Deleting {
		return record.Asset{}, cmp.Or(now.failure, errDeletedMeanwhile)
	}
	return now.Asset, nil
}

// advance takes a as far as its phase asks, for a caller that is counted in a.callers.
func (p *provisioner) advance(ctx context.Context, a *asset, force bool) error {
	now := p.table.read(a)
	err := p.db.Wait(ctx, now.ticket)
	if err == nil && now.Phase != record.Ready {
		var t *task
		t, err = p.startTask(ctx, ctx, &a.lock, claimFor(force))
		if err == nil {
			err = p.runOperation(t, a, force)
		}
	}
	forgotten := p.table.leave(a, err != nil)
	if forgotten {
		return verdict.NoEffect(err)
	}
	p.events.wakeRun()
	return err
}

func claimFor(force bool) oplock.Claim {
	if force {
		return oplock.Claim{Priority: oplock.Forced}
	}
	return oplock.Claim{}
}

// newKey makes the name that a driver is sent. It has the form of Kubernetes' names, which drivers are tested with.
func newKey(prefix string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}
