package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/volume"
)

// CreateRequest asks for a new volume.
type CreateRequest struct {
	// Name is unique among the volumes created under this root. The driver is sent another.
	Name string
	// Class defaults to the source's class, and otherwise to the default one.
	Class string
	// Size is the least size in bytes. With a source it defaults to the source's.
	Size       int64
	Block      bool
	AccessMode volume.AccessMode
	// FromSnapshot names a snapshot, or a member of a group, to restore.
	FromSnapshot string
	// FromVolume is a volume to clone.
	FromVolume *volume.Spec
	// AttributesClass names the mutable parameters to start with.
	AttributesClass string
	// Namespace and Annotations stand for the claim's in a class's secret templates. Namespace defaults to "default".
	Namespace   string
	Annotations map[string]string
}

// Create provisions a volume and returns the spec with which to acquire it. Repeating it returns the same volume.
//
// The class is asked first, and a "no" sends no call. After an error for which volume.MayHaveHappened
// holds, the volume is on record: a repeat or Reconcile finishes it, and Delete undoes it.
func (m *Manager) Create(ctx context.Context, req CreateRequest) (spec *volume.Spec, err error) {
	defer func() { err = failure("create", fmt.Sprintf("%.128s", req.Name), err) }()
	from := cmp.Or(req.FromVolume, &volume.Spec{})
	asked := digest(fmt.Sprint(req.Size, req.Block, req.AccessMode), req.FromSnapshot, from.Driver, from.Handle, req.AttributesClass, cmp.Or(req.Namespace, "default"))
	a, err := m.enrol(ctx, KindVolume, req.Name, req.Class, asked, func() (assetRecord, error) { return m.planVolume(ctx, req) })
	if err != nil {
		return nil, err
	}
	if err := m.drive(ctx, a, false); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := a.lost(); err != nil {
		return nil, err
	}
	return a.Spec.Clone(), nil
}

// lost says why an asset that was asked for is not there, if another call has ended it. It needs Manager.mu.
func (a *asset) lost() error {
	if a.gone || a.Phase == StateDeleting {
		return cmp.Or(a.why, volume.Postpone(fmt.Errorf("%w: it was deleted meanwhile", volume.ErrConflict)))
	}
	return nil
}

// Volume returns the spec of a volume made by Create, or an error that wraps volume.ErrNotFound.
func (m *Manager) Volume(name string) (*volume.Spec, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var err error
	switch a := m.assets[assetName(KindVolume, name)]; {
	case a == nil:
		err = volume.Refuse(volume.ErrNotFound)
	case a.Phase == StateDamaged:
		err = errAssetDamaged
	case a.Phase != StateReady:
		err = volume.Postpone(fmt.Errorf("%w: it is still %s; repeat that operation, or reconcile", volume.ErrConflict, a.Phase))
	default:
		return a.Spec.Clone(), nil
	}
	return nil, failure("volume", fmt.Sprintf("%.128s", name), err)
}

func (m *Manager) planVolume(ctx context.Context, req CreateRequest) (rec assetRecord, _ error) {
	switch {
	case req.FromSnapshot != "" && req.FromVolume != nil:
		return rec, refusef(volume.ErrInvalid, "give a snapshot or a volume as the source, not both")
	case req.AccessMode > volume.ReadWriteMany:
		return rec, refusef(volume.ErrInvalid, "%v is not an access mode", req.AccessMode)
	}
	catalog := m.scope(ctx).Catalog
	class, err := m.classFor(ctx, req)
	if err != nil {
		return rec, err
	}
	spec := &volume.Spec{Name: req.Name, Driver: class.Driver(), Class: class.Name, Capacity: req.Size, Block: req.Block, AccessMode: req.AccessMode}
	features := append(usage(spec), capability.Create)
	for f, wanted := range map[capability.Feature]bool{
		capability.Restore: req.FromSnapshot != "", capability.Clone: req.FromVolume != nil, capability.Modify: req.AttributesClass != "",
	} {
		if wanted {
			features = append(features, f)
		}
	}
	slices.Sort(features)
	if err := m.allow(ctx, applied(class, spec), features...); err != nil {
		return rec, err
	}

	rec = assetRecord{Key: newKey("pvc"), Plugin: spec.Driver, Spec: spec, Class: &class, ClassName: class.Name, Policy: class.ReclaimPolicy}
	if req.AttributesClass != "" {
		attributes, err := catalog.AttributesClass(req.AttributesClass, spec.Driver)
		if err != nil {
			return rec, volume.Refuse(err)
		}
		rec.Mutable = attributes.Parameters
	}
	settings, err := m.settings(rec.Plugin)
	if err != nil {
		return rec, harmless(err)
	}
	p, err := params.ForVolume(class.Provisioner, class.Parameters, params.Names{
		Object: rec.Key, Name: req.Name, Namespace: cmp.Or(req.Namespace, "default"), Annotations: req.Annotations,
		Metadata: settings.CreateMetadata || params.Templated(rec.Mutable) != "",
	})
	if err != nil {
		return rec, refusef(volume.ErrInvalid, "class %q: %v", class.Name, err)
	}
	rec.Parameters, rec.Secret = p.Parameters, volume.SecretRef(p.Provision)
	spec.Secrets = volume.SecretRefs{
		Attach: volume.SecretRef(p.Attach), Stage: volume.SecretRef(p.Stage), Publish: volume.SecretRef(p.Publish),
		Expand: volume.SecretRef(p.Expand), NodeExpand: volume.SecretRef(p.NodeExpand), Modify: volume.SecretRef(p.Modify),
	}
	if !req.Block {
		spec.FSType, spec.MountOptions = p.FSType, slices.Clone(class.MountOptions)
	}
	if err := m.planContent(ctx, &rec, req); err != nil {
		return rec, err
	}
	if !req.Block {
		spec.FSType = cmp.Or(spec.FSType, settings.DefaultFSType)
	}
	if spec.Capacity <= 0 {
		return rec, refusef(volume.ErrInvalid, "the size must be more than zero")
	}
	node, err := m.nodeInfo(ctx, rec.Plugin)
	if err != nil {
		return rec, err
	}
	rec.Topology = node.Topology
	if rec.Requisite, err = allowedPlaces(class, p.Zones, node.Topology); err != nil {
		return rec, err
	}
	return rec, spec.Validate()
}

// classFor returns the class that req names. A copy that names none takes its source's, as
// another might delete what the source's retains.
func (m *Manager) classFor(ctx context.Context, req CreateRequest) (capability.StorageClass, error) {
	name := req.Class
	var recorded capability.StorageClass
	switch {
	case name != "":
	case req.FromVolume != nil:
		key, _, err := m.identify(req.FromVolume)
		if err != nil {
			return recorded, err
		}
		recorded = m.recordedClass(key)
		name = cmp.Or(req.FromVolume.Class, recorded.Name)
	case req.FromSnapshot != "":
		from, i, err := m.restorable(ctx, req.FromSnapshot)
		if err != nil {
			return recorded, err
		}
		recorded = m.recordedClass(from.SourceKeys[i])
		if i < len(from.SourceClasses) {
			recorded = from.SourceClasses[i]
		}
		name = cmp.Or(from.Sources[i].Class, recorded.Name)
	}
	class, err := m.scope(ctx).Catalog.StorageClass(name)
	switch {
	case err == nil:
		return class, nil
	case recorded.Name != "":
		return recorded, nil
	case name != req.Class:
		err = fmt.Errorf("the source's class is needed, or name another: %w", err)
	}
	return class, volume.Refuse(err)
}

// recordedClass returns the class that a volume was created under, or the zero value if it was not created here.
func (m *Manager) recordedClass(volumeKey string) (class capability.StorageClass) {
	m.locked(func() {
		if a := m.owners[volumeKey]; a != nil {
			class = *a.Class
		}
	})
	return class
}

// planContent checks a clone or a restore against its source.
func (m *Manager) planContent(ctx context.Context, rec *assetRecord, req CreateRequest) error {
	var source *volume.Spec
	var plugin string
	var least int64 // of the sizes that may be asked for
	switch {
	case req.FromVolume != nil:
		key, u, err := m.identify(req.FromVolume)
		if err != nil {
			return err
		}
		source, plugin = m.sized(key, u.Spec), u.Plugin
		rec.Content.Volume, rec.ContentSize = source.Handle, source.Capacity
		least = source.Capacity
		rec.Sources, rec.SourceKeys = []*volume.Spec{source}, []string{key}
	case req.FromSnapshot != "":
		from, i, err := m.restorable(ctx, req.FromSnapshot)
		if err != nil {
			return err
		}
		source, plugin = from.Sources[i], from.Plugin
		rec.Content.Snapshot, rec.ContentSize, rec.FromSnapshot = from.Snapshots[i].ID, from.restoreSize(i), from.Name
		rec.Unfilled = from.Unfilled
		least = cmp.Or(from.Snapshots[i].Size, source.Capacity)
	default:
		return nil
	}
	spec := rec.Spec
	spec.Capacity, spec.FSType = cmp.Or(spec.Capacity, rec.ContentSize), cmp.Or(spec.FSType, source.FSType)
	switch {
	case plugin != rec.Plugin:
		return refusef(volume.ErrInvalid, "the source is on driver %q and class %q on %q; use a class of the source's driver", plugin, rec.ClassName, rec.Plugin)
	case source.Block != spec.Block:
		return refusef(volume.ErrInvalid, "the source and the new volume must both be block volumes, or both filesystems")
	case source.FSType != "" && !strings.EqualFold(source.FSType, spec.FSType):
		return refusef(volume.ErrInvalid, "the source holds %s and class %q asks for %s; use a class with the source's filesystem type", source.FSType, rec.ClassName, spec.FSType)
	case spec.Capacity < least:
		return refusef(volume.ErrInvalid, "the source has %d bytes; ask for at least that", rec.ContentSize)
	}
	spec.Capacity = max(spec.Capacity, rec.ContentSize)
	return nil
}

// createVolume makes the call. A reply that is of no use gives a verdict, and turns the asset to deleting.
func (j *job) createVolume(rec assetRecord) (verdict, err error) {
	m := j.m
	p, err := pluginAs[volume.Provisioner](j)
	if err != nil {
		return nil, err
	}
	var made volume.Volume
	err = j.callCreate("create", rec, func(ctx context.Context, secret volume.Secret) (err error) {
		made, err = p.CreateVolume(ctx, volume.CreateVolumeRequest{
			Name: rec.Key, Spec: rec.Spec, Parameters: rec.Parameters, MutableParameters: rec.Mutable,
			Source: rec.Content, Topology: rec.Topology, AllowedTopologies: rec.Requisite, Secret: secret,
		})
		if err == nil && !usableID(made.Handle) {
			return errors.New("the reply has no usable handle")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	spec := rec.Spec.Clone()
	spec.Handle, spec.Capacity = made.Handle, cmp.Or(made.Size, spec.Capacity)
	whole := spec.Clone()
	whole.Attributes, whole.Topology = maps.Clone(made.Attributes), made.Topology
	key, u, err := m.identify(whole)
	switch {
	case err != nil:
		key, verdict = volumeKey(rec.Plugin, made.Handle), fmt.Errorf("the driver made a volume that cannot be used: %w", err)
	case spec.Capacity < rec.Spec.Capacity:
		verdict = fmt.Errorf("the driver made a volume of %d bytes, and %d were asked for", spec.Capacity, rec.Spec.Capacity)
	case rec.Content != (volume.Source{}) && made.Source != rec.Content:
		verdict = errors.New("the driver does not confirm that the volume holds the source's content")
	default:
		spec = whole.Clone()
		verdict = m.unreachableFrom(made.Topology, rec.Topology)
	}

	v := m.pinKey(key)
	defer m.locked(func() { m.unpin(v) })
	j.updateAsset(v, func(a *asset) {
		if other := m.owners[key]; other != nil || slices.Contains(rec.SourceKeys, key) {
			// Deleting it would delete the other.
			a.gone, verdict = true, fmt.Errorf("the driver answered with %q, which is another volume", made.Handle)
			return
		}
		a.Spec, a.Handle, a.VolumeKey = spec, made.Handle, key
		_, expands := p.(volume.Expandable)
		switch {
		case verdict != nil:
			a.Phase, a.Policy = StateDeleting, capability.Delete
		case a.Phase == StateCreating:
			if a.Phase = StateReady; expands && rec.Content != (volume.Source{}) && (rec.Unfilled || spec.Capacity > rec.ContentSize) {
				v.resize(u, size{Requested: rec.Spec.Capacity, Confirmed: spec.Capacity, NodeOwed: true})
			}
		}
	})
	return volume.Refuse(verdict), nil
}
