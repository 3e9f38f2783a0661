package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// Delete ends a volume made by Create. Under the reclaim policy Retain it only forgets it. A volume
// that is held, staged, attached or in doubt is refused with volume.ErrConflict. Deleting a name that
// does not exist succeeds. With Force, a volume that the plugin fails to delete is forgotten all the same.
//
// A volume that a driver made from a template in its parameters, without the create metadata, may share
// its data with others, as may one whose handle still holds a template. It is refused too, and with Force is deleted.
func (m *Manager) Delete(ctx context.Context, name string, opts ...ReleaseOption) error {
	return opError("delete", name, m.delete(ctx, record.KindVolume, name, applyOptions(opts)))
}

// DeleteSnapshot is Delete for a snapshot or a whole group, under its class's deletion policy.
func (m *Manager) DeleteSnapshot(ctx context.Context, name string, opts ...ReleaseOption) error {
	if group, _, isMember := strings.Cut(name, "/"); isMember {
		return opError("delete snapshot", name, verdict.Invalidf("a member goes only with its group; delete %.128q", group))
	}
	return opError("delete snapshot", name, m.delete(ctx, record.KindSnapshot, name, applyOptions(opts)))
}

// Kept is a volume or snapshot that a delete forgot, and that may still be in the storage system.
type Kept struct {
	Driver string `json:"driver,omitempty"`
	Handle string `json:"handle,omitempty"`
	// Key is the name that the driver was sent, by which to look for it if there is no handle.
	Key string `json:"key,omitempty"`
	// Reason says why it was not deleted.
	Reason string `json:"reason"`
}

// OnKept has a delete call f, before it returns, if it has only forgotten its subject.
func OnKept(f func(Kept)) ReleaseOption { return func(o *releaseOptions) { o.kept = f } }

// Discard has a delete remove the data even under the policy Retain. It is for a temporary copy.
func Discard() ReleaseOption { return func(o *releaseOptions) { o.discard = true } }

// OnDeleted has a release call f, before it returns, with the name of each volume that has gone with the workload or with its last holder.
func OnDeleted(f func(name string)) ReleaseOption { return func(o *releaseOptions) { o.deleted = f } }

// OnWaiting has ReleaseWorkload call f, before it returns, with the name of each volume that has ended with the workload and is still in use.
func OnWaiting(f func(name string)) ReleaseOption { return func(o *releaseOptions) { o.waiting = f } }

func (m *Manager) delete(ctx context.Context, kind record.Kind, name string, opts releaseOptions) error {
	if err := cmp.Or(m.checkOpen(ctx), checkName("name", name)); err != nil {
		return err
	}
	p := m.provisioner
	a := m.assets.lookUp(kind, name)
	if a == nil {
		return nil
	}
	if key := m.assets.read(a).VolumeKey; key != "" {
		m.finishReleasesBeforeDelete(ctx, key)
	}
	if opts.discard {
		m.assets.dropRetain(a)
	}
	mode := deleteRequested
	if opts.force {
		mode = deleteForced
	}
	err := p.delete(ctx, a, mode)
	if kept := m.assets.read(a).kept; kept != nil && opts.kept != nil {
		opts.kept(*kept)
	}
	return err
}

// dropRetain is stored with the delete that follows, or before it.
func (t *assetTable) dropRetain(a *asset) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.Policy == capability.Retain && !a.gone {
		a.Policy = capability.Delete
		t.saveLocked(a)
	}
}

// finishReleasesBeforeDelete does any teardown that a volume is owed, and looks for a mount that came late.
func (m *Manager) finishReleasesBeforeDelete(ctx context.Context, key string) {
	v := m.volumes.pin(key)
	defer m.volumes.unpin(v)
	if m.volumes.readVolume(v).state != volumeAbsent && len(m.volumes.holdersOf(v, isNotReleasing)) == 0 {
		_ = m.finishReleases(ctx, v) // what it leaves undone refuses the delete
	}
}

func (p *provisioner) delete(ctx context.Context, a *asset, mode deleteMode) error {
	for { // another caller's delete, refused meanwhile, makes the asset ready again
		joined, err := p.table.joinDelete(a, mode)
		if err != nil {
			return err
		}
		if !joined {
			return p.db.Wait(ctx, p.table.read(a).ticket)
		}
		if err := p.advance(ctx, a, mode == deleteForced); err != nil {
			return err
		}
	}
}

// unfilledTemplate says where rec has a template that its driver did not fill in, or returns "".
// The handle counts too, as the parameters of a volume that was made elsewhere are only its class's.
func unfilledTemplate(rec *record.Asset) string {
	if key := params.Unfilled(rec.Parameters); key != "" {
		return fmt.Sprintf("parameter %q", key)
	}
	if rec.Kind == record.KindVolume && params.HasTemplate(rec.Handle) {
		return "its handle"
	}
	return ""
}

// checkOwnsItsData refuses to delete what was made from a template that the driver could not fill in.
func checkOwnsItsData(rec *record.Asset) error {
	where := unfilledTemplate(rec)
	if where == "" || rec.Policy == capability.Retain && rec.Handle != "" {
		return nil
	}
	return verdict.Refusef(volume.ErrConflict, "it was created without the metadata that fills in the template of %s, so it may share its data "+
		"with the others of class %q, and deleting it would erase theirs; copy their data out, then force the delete", where, rec.ClassName)
}

// delete ends an asset whose handle is known, or that was never sent to the plugin.
func (op *assetOperation) delete(rec *record.Asset) error {
	if rec.Handle == "" {
		op.assets.markDeleted(op.asset, "", false)
		return nil
	}
	if !op.force {
		if err := checkOwnsItsData(rec); err != nil {
			return err
		}
	}
	isVolume := rec.Kind == record.KindVolume
	if isVolume {
		unlock, err := op.lockVolumes(rec.VolumeKey)
		if err != nil {
			return err
		}
		defer unlock()
		// A holder may have come between a create whose reply was lost and its repeat.
		if err := op.assets.volumes.reserveForDelete(rec.VolumeKey, rec.Name); err != nil {
			return err
		}
		if err := op.checkNoUnknownUse(rec.VolumeKey); err != nil {
			return err
		}
	}
	if rec.Policy == capability.Retain {
		op.about().log(op.log, slog.LevelInfo, "retained in the storage system")
		op.assets.markDeleted(op.asset, "its class's policy is Retain", isVolume)
		return nil
	}
	err := op.callPlugin("delete", rec, func(ctx context.Context, secret volume.Secret) error {
		err := op.sendDelete(ctx, rec, secret)
		if errors.Is(err, volume.ErrNotFound) {
			return nil
		}
		return err
	})
	switch {
	case err == nil:
		op.assets.markDeleted(op.asset, "", isVolume)
	case op.force && !op.closed():
		op.forget(err, isVolume)
	default:
		return err
	}
	return nil
}

// forget ends a forced delete that has failed with err.
func (op *assetOperation) forget(err error, hasVolumeLock bool) {
	op.about().log(op.log, slog.LevelWarn, "forgetting what could not be deleted", slog.String("key", op.asset.Key), logging.Error(err))
	op.assets.markDeleted(op.asset, err.Error(), hasVolumeLock)
}

func (op *assetOperation) sendDelete(ctx context.Context, rec *record.Asset, secret volume.Secret) error {
	switch rec.Kind {
	case record.KindVolume:
		plugin, err := pluginAs[volume.Provisioner](op.task)
		if err != nil {
			return err
		}
		return plugin.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: rec.Spec, Secret: secret})
	case record.KindSnapshot:
		plugin, err := pluginAs[volume.Snapshotter](op.task)
		if err != nil {
			return err
		}
		return plugin.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: rec.Handle, Secret: secret})
	}
	plugin, err := pluginAs[volume.GroupSnapshotter](op.task)
	if err != nil {
		return err
	}
	return plugin.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: rec.Handle, Members: rec.MemberIDs(), Secret: secret})
}
