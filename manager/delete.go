package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/volume"
)

// Delete ends a volume made by Create. Under the reclaim policy Retain it only forgets it. A volume
// that is held, staged, attached or in doubt is refused with volume.ErrConflict. Deleting a name that
// does not exist succeeds. With Force, a volume that the plugin fails to delete is forgotten all the same.
//
// A volume that a driver made from a template in its parameters, without the create metadata, may share
// its data with others. It is refused too, and with Force is deleted.
func (m *Manager) Delete(ctx context.Context, name string, opts ...ReleaseOption) error {
	return failure("delete", fmt.Sprintf("%.128s", name), m.delete(ctx, KindVolume, name, opts))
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

// keep notes that a's data stays. It needs Manager.mu.
func (a *asset) keep(reason string) {
	a.kept = &Kept{Driver: a.Plugin, Handle: a.Handle, Key: a.Key, Reason: reason}
}

// DeleteSnapshot is Delete for a snapshot or a whole group, under its class's deletion policy.
func (m *Manager) DeleteSnapshot(ctx context.Context, name string, opts ...ReleaseOption) error {
	var err error
	if group, _, member := strings.Cut(name, "/"); member {
		err = refusef(volume.ErrInvalid, "a member goes only with its group; delete %.128q", group)
	} else {
		err = m.delete(ctx, KindSnapshot, name, opts)
	}
	return failure("delete snapshot", fmt.Sprintf("%.128s", name), err)
}

func (m *Manager) delete(ctx context.Context, kind AssetKind, name string, opts []ReleaseOption) error {
	if err := cmp.Or(m.usable(ctx), checkName("name", name)); err != nil {
		return err
	}
	var a *asset
	var leaving *vol
	m.locked(func() {
		if a = m.assets[assetName(kind, name)]; a == nil {
			return
		}
		if v := m.volumes[a.VolumeKey]; v != nil && v.rival(func(h *holder) bool { return h.Phase != StateReleasing }) == nil {
			leaving = v
			m.pin(v)
		}
	})
	if a == nil {
		return nil
	}
	if leaving != nil { // a teardown may be owed, or a mount may have come late
		_ = m.run(ctx, leaving, (*job).drain) // what it leaves undone refuses the delete below
		m.locked(func() { m.unpin(leaving) })
	}
	o := applyOptions(opts)
	force := o.force
	defer func() {
		var kept *Kept
		m.locked(func() {
			if a.gone {
				kept = a.kept
			}
		})
		if kept != nil && o.kept != nil {
			o.kept(*kept)
		}
	}()
	for { // another caller's delete, refused meanwhile, makes the asset ready again
		var err error
		var gone bool
		var ticket uint64
		if m.locked(func() { gone, ticket = a.gone, a.ticket; err = m.condemn(a, force) }); gone {
			return m.store.Wait(ctx, ticket)
		} else if err == nil {
			err = m.drive(ctx, a, force)
		}
		if m.locked(func() { gone = a.gone }); err != nil || gone {
			return err
		}
	}
}

// condemn records that a is to go, unless something needs it. It needs m.mu.
func (m *Manager) condemn(a *asset, force bool) error {
	if a.gone {
		return nil
	}
	if err := m.unused(a.VolumeKey); err != nil {
		return err
	}
	if other := m.dependent(a); other != nil {
		return volume.Postpone(fmt.Errorf("%w: %s %q is still being made from it; finish or delete that first", volume.ErrConflict, other.Kind, other.Name))
	}
	if err := a.mayShareData(); err != nil && !force {
		return err
	}
	plugin, _ := m.plugins.FindPluginByName(a.Plugin)
	if _, copies := plugin.(volume.Copier); a.v.gate != nil && (force || copies && a.Phase == StateCreating && len(a.SourceKeys)+len(a.FromSnapshot) > 0) {
		a.v.interrupt()
	}
	switch {
	case a.Phase == StateDamaged && !force:
		return errAssetDamaged
	case a.Phase == StateDamaged:
		a.gone = true
		a.keep("its record was damaged")
	case a.Phase == StateDeleting:
	case a.Handle == "":
		a.Policy = capability.Delete // nobody has seen it, so there is nothing to retain
	default:
		a.undo = a.Phase
	}
	a.Phase, a.waiting = StateDeleting, a.waiting+1
	m.saveAsset(a, nil)
	return nil
}

// mayShareData refuses to delete what was made from a template that the driver could not fill in.
func (a *assetRecord) mayShareData() error {
	key := params.Unfilled(a.Parameters)
	if key == "" || a.Policy == capability.Retain && a.Handle != "" {
		return nil
	}
	return refusef(volume.ErrConflict, "it was created without the metadata that fills in the template of parameter %q, so it may share its data "+
		"with the others of class %q, and deleting it would erase theirs; copy their data out, then force the delete", key, a.ClassName)
}

// unused needs m.mu.
func (m *Manager) unused(volumeKey string) error {
	v := m.volumes[volumeKey]
	if v == nil {
		return nil
	}
	if h := v.rival(func(*holder) bool { return true }); h != nil {
		_, err := h.blocks("has the volume")
		return err
	}
	if !v.Down || v.Trouble != nil {
		return volume.Postpone(fmt.Errorf("%w: the volume may still be staged or attached; reconcile first", volume.ErrConflict))
	}
	return nil
}

// destroy deletes an asset whose handle is known, or that was never sent to the plugin.
func (j *job) destroy(rec assetRecord, force bool) error {
	m := j.m
	if err := rec.mayShareData(); err != nil && !force {
		return err
	}
	if rec.Handle == "" || rec.Kind != KindVolume {
		err := j.deleteCall(rec)
		if err == nil {
			j.updateAsset(nil, func(a *asset) { a.gone = true })
		}
		return err
	}
	return j.holding([]string{rec.VolumeKey}, func() (err error) {
		var v *vol
		if m.locked(func() { v, err = m.volumes[rec.VolumeKey], m.unused(rec.VolumeKey) }); err != nil {
			return err
		}
		if err = j.deleteCall(rec); err == nil || force { // what is forgotten is owed no growth
			j.updateAsset(v, func(a *asset) { a.gone, v.Size, v.dirty = err == nil, nil, true })
		}
		return err
	})
}

func (j *job) deleteCall(rec assetRecord) error {
	if rec.Handle == "" {
		return nil
	}
	if rec.Policy == capability.Retain {
		j.m.log.Info("retained in the storage system", zap.String("driver", rec.Plugin), zap.String("handle", rec.Handle))
		j.m.locked(func() { j.v.asset.keep("its class's policy is Retain") })
		return nil
	}
	var remove func(context.Context, volume.Secret) error
	switch rec.Kind {
	case KindVolume:
		p, err := pluginAs[volume.Provisioner](j)
		if err != nil {
			return err
		}
		remove = func(ctx context.Context, secret volume.Secret) error {
			return p.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: rec.Spec, Secret: secret})
		}
	case KindSnapshot:
		p, err := pluginAs[volume.Snapshotter](j)
		if err != nil {
			return err
		}
		remove = func(ctx context.Context, secret volume.Secret) error {
			return p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: rec.Handle, Secret: secret})
		}
	default:
		p, err := pluginAs[volume.GroupSnapshotter](j)
		if err != nil {
			return err
		}
		req := volume.DeleteGroupSnapshotRequest{ID: rec.Handle, Members: append(memberIDs(rec.Snapshots), rec.Unmatched...)}
		remove = func(ctx context.Context, secret volume.Secret) error {
			req.Secret = secret
			return p.DeleteGroupSnapshot(ctx, req)
		}
	}
	return j.call("delete", nil, rec.Secret, func(ctx context.Context, secret volume.Secret) error {
		if err := remove(ctx, secret); !errors.Is(err, volume.ErrNotFound) {
			return err
		}
		return nil
	})
}
