package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/members"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

const (
	// maxGroupSize bounds the locks that one operation holds.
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
	// Labels are as in Manager.Label. A repeat adds its own.
	Labels map[string]string
}

// CreateSnapshot returns once the snapshot has been cut, which may be before it is ready to be
// restored: see WaitSnapshot. Repeats and errors are as for Create.
func (m *Manager) CreateSnapshot(ctx context.Context, req SnapshotRequest) (Asset, error) {
	return m.createSnapshot(ctx, req, false)
}

func (m *Manager) createSnapshot(ctx context.Context, req SnapshotRequest, rotated bool) (Asset, error) {
	kind, specs, err := req.volumes()
	if err != nil {
		return Asset{}, opError("snapshot", req.Name, err)
	}
	var identities []string
	for _, spec := range specs {
		identities = append(identities, spec.Driver, spec.Handle)
	}
	rec, err := m.provisioner.create(ctx, assetRequest{
		kind:   kind,
		name:   req.Name,
		class:  req.Class,
		digest: record.Digest(identities...),
		differs: func(rec *record.Asset) string {
			if req.Volume != nil && m.assets.isOfLocked(rec, req.Volume) {
				return ""
			}
			return "for another request; choose another name"
		},
		labels: req.Labels,
		plan: func() (record.Asset, error) {
			rec, err := m.provisioner.planSnapshot(ctx, kind, req, specs)
			rec.Rotated = rotated
			return rec, err
		},
	})
	if err != nil {
		return Asset{}, opError("snapshot", req.Name, err)
	}
	return m.provisioner.describeSnapshot(rec), nil
}

// isOfLocked reports whether a snapshot is of the created volume that spec names, as it was before a rollback.
func (t *assetTable) isOfLocked(snapshot *record.Asset, spec *volume.Spec) bool {
	if snapshot.Kind != record.KindSnapshot {
		return false
	}
	source := t.byLineage[snapshot.SourceKeys[0]]
	return source != nil && source.Spec.Driver == spec.Driver && source.Handle == spec.Handle
}

// describeSnapshot describes rec, which was read a moment ago, with the present names of its sources.
func (p *provisioner) describeSnapshot(rec record.Asset) Asset {
	return p.table.describe(&asset{Asset: rec})
}

// volumes checks the request, and returns what is to be snapshotted.
func (req SnapshotRequest) volumes() (record.Kind, []*volume.Spec, error) {
	isGroup := len(req.Group) > 0
	switch {
	case isGroup == (req.Volume != nil), slices.Contains(req.Group, nil):
		return "", nil, verdict.Invalidf("give either a volume or a group of volumes")
	case len(req.Group) > maxGroupSize:
		return "", nil, verdict.Invalidf("the limit for a group is %d volumes", maxGroupSize)
	case strings.Contains(req.Name, "/"):
		return "", nil, checkAssetName(record.KindSnapshot, req.Name)
	case isGroup:
		return record.KindGroupSnapshot, req.Group, nil
	}
	return record.KindSnapshot, []*volume.Spec{req.Volume}, nil
}

// WaitSnapshot returns once a snapshot or group is ready to be restored. CSI offers no way but to keep asking.
func (m *Manager) WaitSnapshot(ctx context.Context, name string) (Asset, error) {
	for pause := minPoll; ; pause = min(2*pause, maxPoll) {
		rec, err := m.provisioner.pollSnapshot(ctx, name)
		if err != nil {
			return Asset{}, opError("wait for snapshot", name, err)
		}
		if rec.Phase == record.Ready {
			return m.provisioner.describeSnapshot(rec), nil
		}
		sleep(ctx, pause, m.lifetime.Done())
	}
}

// pollSnapshot asks the plugin about a snapshot, unless that is known to be ready.
func (p *provisioner) pollSnapshot(ctx context.Context, name string) (record.Asset, error) {
	if err := p.checkOpen(ctx); err != nil {
		return record.Asset{}, err
	}
	a, err := p.table.joinSnapshot(name)
	if err != nil {
		return record.Asset{}, err
	}
	return p.awaitCreate(ctx, a)
}

// planSnapshot checks a request against its volumes' classes and its own.
func (p *provisioner) planSnapshot(ctx context.Context, kind record.Kind, req SnapshotRequest, specs []*volume.Spec) (rec record.Asset, _ error) {
	isGroup := kind == record.KindGroupSnapshot
	feature := capability.Snapshot
	findClass := p.scope(ctx).Catalog.SnapshotClass
	rec.Key = newKey("snapshot")
	if isGroup {
		feature = capability.GroupSnapshot
		findClass = p.scope(ctx).Catalog.GroupSnapshotClass
		rec.Key = newKey("groupsnapshot")
	}
	for _, spec := range specs {
		source, err := p.authorize(ctx, spec, feature)
		switch {
		case err != nil:
			return rec, err
		case rec.Plugin != "" && rec.Plugin != source.usage.Plugin:
			return rec, verdict.Invalidf("a group's volumes must share a driver, and these are on %q and %q", rec.Plugin, source.usage.Plugin)
		case slices.Contains(rec.SourceKeys, source.key):
			return rec, verdict.Invalidf("volume %q is in the group twice", spec.Handle)
		}
		rec.Plugin = source.usage.Plugin
		rec.Sources = append(rec.Sources, p.table.withKnownSize(source.key, source.usage.Spec))
		rec.SourceKeys = append(rec.SourceKeys, source.key)
		rec.SourceClasses = append(rec.SourceClasses, p.table.recordedClass(source.key))
	}

	class, err := findClass(req.Class, rec.Plugin)
	if err != nil {
		return rec, volume.Refuse(err)
	}
	settings, err := p.settings(rec.Plugin)
	if err != nil {
		return rec, verdict.NoEffect(err)
	}
	names := params.Names{Object: rec.Key, Name: req.Name, Namespace: cmp.Or(req.Namespace, defaultNamespace), Metadata: settings.CreateMetadata}
	parsed, err := params.ForSnapshot(isGroup, class.Parameters, names)
	if err != nil {
		return rec, verdict.Invalidf("class %q: %v", class.Name, err)
	}
	rec.ClassName = class.Name
	rec.Policy = class.DeletionPolicy
	rec.Parameters = parsed.Parameters
	rec.Secret = volume.SecretRef(parsed.Secret)
	return rec, nil
}

// createSnapshot makes the call. A single snapshot comes back as a group of one.
func (op *assetOperation) createSnapshot(rec *record.Asset) (volume.GroupSnapshot, error) {
	var reply volume.GroupSnapshot
	err := op.callCreate("snapshot", rec, func(ctx context.Context, secret volume.Secret) (err error) {
		reply, err = op.sendSnapshot(ctx, rec, secret)
		switch {
		case err != nil:
			return err
		case !members.UsableID(reply.ID):
			return errors.New("the reply has no usable id")
		case rec.Handle != "" && reply.ID != rec.Handle:
			return fmt.Errorf("the reply has the id %q, and an earlier one had %q", reply.ID, rec.Handle)
		}
		return nil
	})
	return reply, err
}

func (op *assetOperation) sendSnapshot(ctx context.Context, rec *record.Asset, secret volume.Secret) (volume.GroupSnapshot, error) {
	if rec.Kind == record.KindGroupSnapshot {
		plugin, err := pluginAs[volume.GroupSnapshotter](op.task)
		if err != nil {
			return volume.GroupSnapshot{}, err
		}
		return plugin.CreateGroupSnapshot(ctx, volume.CreateGroupSnapshotRequest{Name: rec.Key, Specs: rec.Sources, Parameters: rec.Parameters, Secret: secret})
	}
	plugin, err := pluginAs[volume.Snapshotter](op.task)
	if err != nil {
		return volume.GroupSnapshot{}, err
	}
	s, err := plugin.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: rec.Key, Spec: rec.Sources[0], Parameters: rec.Parameters, Secret: secret})
	return volume.GroupSnapshot{ID: s.ID, Members: []volume.Snapshot{s}, Ready: s.Ready}, err
}
