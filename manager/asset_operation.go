package manager

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// assetOperation is a task on one asset, under that asset's lock. Its calls are in create.go, snapshot.go, copy.go, resolve.go and delete.go.
type assetOperation struct {
	*task
	assets *assetTable
	asset  *asset
	force  bool
}

// runOperation makes the calls that a is owed, for a task that has its lock.
func (p *provisioner) runOperation(t *task, a *asset, force bool) error {
	before := p.table.read(a)
	op := &assetOperation{task: t, assets: p.table, asset: a, force: force}
	op.pluginName = a.Plugin
	if before.Spec != nil {
		op.calls.Sensitive = func() plugincall.Sensitive { return plugincall.Sensitive{Spec: before.Spec} }
	}
	return t.run(func() (record.Ticket, error) {
		err := op.createThenDelete()
		saved := p.table.read(a).ticket
		if saved == before.ticket {
			return 0, err // nothing was written, so a full disk is no concern
		}
		return saved, err
	}, nil)
}

// createThenDelete sends the create if it is owed, and then the delete if that is: by request, or as the reply was of no use.
func (op *assetOperation) createThenDelete() error {
	a := op.asset
	start := op.assets.read(a)
	send, first := op.assets.beginCreate(a)
	err := volume.Postpone(op.db.Wait(op.lifetime, start.ticket))
	var unusable error
	if send && err == nil {
		unusable, err = op.create()
	}
	nothingMade := first && err != nil && !volume.MayHaveHappened(err)
	if nothingMade || errors.Is(err, errCopyCancelled) {
		op.assets.markNotCreated(a, err)
		unusable = err
	}
	if now := op.assets.read(a); err == nil && !now.gone && now.Phase == record.Deleting {
		err = op.delete(&now.Asset)
	}

	gone := op.assets.read(a).gone
	switch {
	case gone && start.Phase == record.Deleting:
		return nil
	case gone:
		return unusable
	case err == nil:
		op.assets.markSucceeded(a)
		return nil
	case op.force && !op.closed():
		op.forget(err, false)
		return nil
	}
	before, after := op.assets.markFailed(a, err)
	if after == nil {
		return err
	}
	op.events.failed(op.about(), before, after)
	return verdict.HadEffect(errors.Join(unusable, err))
}

// create makes the call and stores the reply. unusable is why a reply that arrived is of no use.
func (op *assetOperation) create() (unusable, err error) {
	rec := op.assets.read(op.asset).Asset
	if rec.Phase == record.Deleting && rec.Handle == "" {
		unusable, err = op.resolve(&rec)
		if !errors.Is(err, errors.ErrUnsupported) {
			return unusable, err
		}
	}
	// No step of a source's own may overlap the call. A forced release of one interrupts it.
	unlock, err := op.lockVolumes(rec.SourceKeys...)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if rec.Kind == record.KindVolume {
		made, err := op.createVolume(&rec)
		if err != nil {
			return nil, err
		}
		return op.assets.volumeCreated(op.asset, made), nil
	}
	made, err := op.createSnapshot(&rec)
	if err != nil {
		return nil, err
	}
	return op.assets.snapshotCreated(op.asset, made), nil
}

// lockVolumes takes the locks of volumes as well, in the order of their keys, so that operations cannot deadlock.
func (op *assetOperation) lockVolumes(keys ...string) (unlock func(), _ error) {
	table := op.assets.volumes
	claim := oplock.Claim{Priority: oplock.Low}
	if op.force {
		claim.Priority = oplock.Forced
	}
	var locked []*volumeEntry
	unlock = func() {
		for _, v := range locked {
			op.owner.Unlock(&v.lock)
			table.unpin(v)
		}
	}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		v := table.pin(key)
		if err := op.owner.Lock(op.caller, &v.lock, claim); err != nil {
			table.unpin(v)
			unlock()
			return nil, volume.Postpone(fmt.Errorf("the volume is busy: %w", err))
		}
		locked = append(locked, v)
	}
	return unlock, nil
}

// callPlugin calls the plugin with the asset's secret.
func (op *assetOperation) callPlugin(name string, rec *record.Asset, f plugincall.Func) error {
	return op.call(describeAssetStep(name, rec), rec.Secret, f)
}

func describeAssetStep(name string, rec *record.Asset) Step {
	step := Step{Name: name, Driver: rec.Plugin, Spec: rec.Spec, Sources: rec.Sources, Asset: rec.Name}
	if step.Spec == nil {
		step.Spec = rec.Sources[0]
	}
	return step
}

// about names the asset, for events and the log.
func (op *assetOperation) about() Event {
	rec := op.assets.read(op.asset)
	return Event{Driver: rec.Plugin, Handle: rec.Handle, Asset: rec.Name, AssetKind: AssetKind(rec.Kind)}
}
