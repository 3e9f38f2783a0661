package manager

import (
	"context"
	"errors"

	"github.com/volkit/volkit/manager/internal/members"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// resolve stands in for the create of an asset that is to be deleted: it stores the handle, and makes nothing.
// The handle is checked as a create's is, since another name may have adopted it. If the plugin cannot tell, it gives errors.ErrUnsupported.
func (op *assetOperation) resolve(rec *record.Asset) (unusable, _ error) {
	plugin, _ := op.findPlugin() // the create reports one that is missing
	resolver, ok := plugin.(volume.NameResolver)
	if !ok || rec.Kind == record.KindGroupSnapshot {
		return nil, errors.ErrUnsupported
	}
	if copier := op.copierOf(rec); copier != nil && op.cancelCopy(copier, rec) {
		return nil, errCopyCancelled
	}
	isSnapshot := rec.Kind == record.KindSnapshot
	var id string
	err := op.callPlugin("find", rec, func(ctx context.Context, secret volume.Secret) (err error) {
		id, err = resolver.ResolveName(ctx, volume.ResolveNameRequest{Name: rec.Key, Snapshot: isSnapshot, Parameters: rec.Parameters, Secret: secret})
		if err == nil && !members.UsableID(id) {
			return errors.New("the reply has no usable id")
		}
		return err
	})
	switch {
	case errors.Is(err, volume.ErrNotFound):
		op.assets.markDeleted(op.asset, "", false)
		return nil, nil
	case err != nil:
		return nil, err
	case isSnapshot:
		only := volume.Snapshot{ID: id, Volume: rec.Sources[0].Handle}
		return op.assets.snapshotCreated(op.asset, volume.GroupSnapshot{ID: id, Members: []volume.Snapshot{only}}), nil
	}
	found := op.checkCreated(rec, volume.Volume{Handle: id, Source: rec.Content})
	return op.assets.volumeCreated(op.asset, found), nil
}
