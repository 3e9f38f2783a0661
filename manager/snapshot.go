package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/volume"
)

const (
	// maxGroupSize bounds the turns that one job holds.
	maxGroupSize = 1000
	// The wait between two looks at a snapshot that is not ready grows from minPoll to maxPoll.
	minPoll = 20 * time.Millisecond
	maxPoll = 5 * time.Second
)

// SnapshotRequest asks for a snapshot of one volume, or for a group snapshot of several.
type SnapshotRequest struct {
	// Name is unique among the snapshots and groups created under this root, and holds no "/".
	Name string
	// Class names a snapshot class, or for a group a group snapshot class. It defaults to the driver's.
	Class string
	// Volume is the volume to snapshot.
	Volume *volume.Spec
	// Group, in place of Volume, lists volumes of one driver to snapshot at one instant.
	// The members are named Name/0, Name/1 and so on.
	Group []*volume.Spec
	// Namespace stands for the snapshot's in a class's secret templates. It defaults to "default".
	Namespace string
}

// CreateSnapshot returns once the snapshot has been cut, which may be before it is ready to be
// restored: see WaitSnapshot. Repeats and errors are as for Create.
func (m *Manager) CreateSnapshot(ctx context.Context, req SnapshotRequest) (_ Asset, err error) {
	defer func() { err = failure("snapshot", fmt.Sprintf("%.128s", req.Name), err) }()
	kind, specs := KindSnapshot, []*volume.Spec{req.Volume}
	if len(req.Group) > 0 {
		kind, specs = KindGroupSnapshot, req.Group
	}
	switch {
	case kind == KindGroupSnapshot && req.Volume != nil, slices.Contains(specs, nil):
		return Asset{}, refusef(volume.ErrInvalid, "give either a volume or a group of volumes")
	case len(specs) > maxGroupSize:
		return Asset{}, refusef(volume.ErrInvalid, "the limit for a group is %d volumes", maxGroupSize)
	case strings.Contains(req.Name, "/"):
		return Asset{}, refusef(volume.ErrInvalid, `a snapshot's name cannot hold "/", which marks a member of a group`)
	}
	var asked []string
	for _, spec := range specs {
		asked = append(asked, spec.Driver, spec.Handle)
	}
	a, err := m.enrol(ctx, kind, req.Name, req.Class, digest(asked...), func() (assetRecord, error) { return m.planSnapshot(ctx, kind, req, specs) })
	if err != nil {
		return Asset{}, err
	}
	return m.refresh(ctx, a)
}

// refresh is drive for a snapshot.
func (m *Manager) refresh(ctx context.Context, a *asset) (Asset, error) {
	if err := m.drive(ctx, a, false); err != nil {
		return Asset{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return a.status(), a.lost()
}

// poll asks the plugin about a snapshot, unless that is known to be ready.
func (m *Manager) poll(ctx context.Context, name string) (a *asset, s Asset, err error) {
	m.locked(func() {
		switch a = m.assets[assetName(KindSnapshot, name)]; {
		case a == nil:
			err = volume.Refuse(fmt.Errorf("snapshot %.128q: %w", name, volume.ErrNotFound))
		case a.Phase == StateDamaged:
			err = errAssetDamaged
		case a.Phase == StateDeleting:
			err = refusef(volume.ErrConflict, "snapshot %q is being deleted", name)
		default:
			a.waiting++
		}
	})
	if err == nil {
		s, err = m.refresh(ctx, a)
	}
	return a, s, err
}

// WaitSnapshot returns once a snapshot or group is ready to be restored. CSI offers no way but to keep asking.
func (m *Manager) WaitSnapshot(ctx context.Context, name string) (Asset, error) {
	for pause := minPoll; ; pause = min(2*pause, maxPoll) {
		err := m.usable(ctx)
		var s Asset
		if err == nil {
			_, s, err = m.poll(ctx, name)
		}
		if err != nil || s.State == StateReady {
			return s, failure("wait for snapshot", fmt.Sprintf("%.128s", name), err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		case <-m.ctx.Done():
		}
	}
}

// restorable returns the record of a snapshot that is ready, and the index of the member that name means.
func (m *Manager) restorable(ctx context.Context, name string) (rec assetRecord, i int, _ error) {
	whole, member, isMember := strings.Cut(name, "/")
	a, s, err := m.poll(ctx, whole)
	if err != nil {
		return rec, 0, harmless(err)
	}
	if s.State != StateReady {
		return rec, 0, volume.Postpone(fmt.Errorf("%w: snapshot %q is not ready yet; wait for it", volume.ErrPending, whole))
	}
	m.locked(func() { rec = a.assetRecord })
	if rec.Kind == KindSnapshot && !isMember {
		return rec, 0, nil
	}
	if i, err = strconv.Atoi(member); err != nil || i < 0 || i >= len(s.Members) {
		return rec, 0, refusef(volume.ErrNotFound, "%.128q names no single snapshot: %q has %d members, from %q on", name, whole, len(s.Members), whole+"/0")
	}
	return rec, i, nil
}

func (m *Manager) planSnapshot(ctx context.Context, kind AssetKind, req SnapshotRequest, specs []*volume.Spec) (rec assetRecord, _ error) {
	feature, find, prefix := capability.Snapshot, m.scope(ctx).Catalog.SnapshotClass, "snapshot"
	if kind == KindGroupSnapshot {
		feature, find, prefix = capability.GroupSnapshot, m.scope(ctx).Catalog.GroupSnapshotClass, "groupsnapshot"
	}
	for _, spec := range specs {
		s, err := m.subject(ctx, spec, feature)
		switch {
		case err != nil:
			return rec, err
		case rec.Plugin != "" && rec.Plugin != s.use.Plugin:
			return rec, refusef(volume.ErrInvalid, "a group's volumes must share a driver, and these are on %q and %q", rec.Plugin, s.use.Plugin)
		case slices.Contains(rec.SourceKeys, s.key):
			return rec, refusef(volume.ErrInvalid, "volume %q is in the group twice", spec.Handle)
		}
		rec.Plugin, rec.Sources, rec.SourceKeys = s.use.Plugin, append(rec.Sources, m.sized(s.key, s.use.Spec)), append(rec.SourceKeys, s.key)
		rec.SourceClasses = append(rec.SourceClasses, m.recordedClass(s.key))
	}
	class, err := find(req.Class, rec.Plugin)
	if err != nil {
		return rec, volume.Refuse(err)
	}
	rec.Key, rec.ClassName, rec.Policy = newKey(prefix), class.Name, class.DeletionPolicy
	settings, err := m.settings(rec.Plugin)
	if err != nil {
		return rec, harmless(err)
	}
	names := params.Names{Object: rec.Key, Name: req.Name, Namespace: cmp.Or(req.Namespace, "default"), Metadata: settings.CreateMetadata}
	p, err := params.ForSnapshot(kind == KindGroupSnapshot, class.Parameters, names)
	if err != nil {
		return rec, refusef(volume.ErrInvalid, "class %q: %v", class.Name, err)
	}
	rec.Parameters, rec.Secret = p.Parameters, volume.SecretRef(p.Secret)
	return rec, nil
}

// createSnapshot is createVolume for a snapshot or a group.
func (j *job) createSnapshot(rec assetRecord) (verdict, err error) {
	var made volume.GroupSnapshot
	var create func(context.Context, volume.Secret) error
	if rec.Kind == KindGroupSnapshot {
		p, err := pluginAs[volume.GroupSnapshotter](j)
		if err != nil {
			return nil, err
		}
		create = func(ctx context.Context, secret volume.Secret) (err error) {
			made, err = p.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: rec.Key, Specs: rec.Sources, Parameters: rec.Parameters, Secret: secret})
			return err
		}
	} else {
		p, err := pluginAs[volume.Snapshotter](j)
		if err != nil {
			return nil, err
		}
		create = func(ctx context.Context, secret volume.Secret) error {
			s, err := p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: rec.Key, Spec: rec.Sources[0], Parameters: rec.Parameters, Secret: secret})
			made = volume.GroupSnapshot{ID: s.ID, Members: []volume.Snapshot{s}, Ready: s.Ready}
			return err
		}
	}
	err = j.callCreate("snapshot", rec, func(ctx context.Context, secret volume.Secret) error {
		switch err := create(ctx, secret); {
		case err != nil:
			return err
		case !usableID(made.ID):
			return errors.New("the reply has no usable id")
		case rec.Handle != "" && made.ID != rec.Handle:
			return fmt.Errorf("the reply has the id %q, and an earlier one had %q", made.ID, rec.Handle)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	members, verdict := matchMembers(made.Members, rec.Sources)
	var unmatched []string
	if verdict != nil {
		unmatched = memberIDs(made.Members)
	}
	if !made.Ready && len(made.Members) < len(rec.Sources) { // the others are yet to be cut
		verdict = nil
	}
	j.updateAsset(nil, func(a *asset) {
		for _, other := range j.m.assets {
			if other != a && other.Kind == a.Kind && other.Plugin == a.Plugin && other.Handle == made.ID {
				// Deleting it would delete the other.
				a.gone, verdict = true, fmt.Errorf("the driver answered with %q, which is another snapshot", made.ID)
				return
			}
		}
		a.Handle, a.Snapshots, a.Unmatched, a.pollAt = made.ID, members, unmatched, j.m.cfg.now().Add(maxPoll)
		if verdict != nil {
			a.Phase, a.Policy = StateDeleting, capability.Delete
		} else if a.Phase == StateCreating && made.Ready {
			a.Phase = StateReady
		}
	})
	return volume.Refuse(verdict), nil
}
