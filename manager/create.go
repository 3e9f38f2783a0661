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
	// Class defaults to the default class.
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
	class, err := catalog.StorageClass(req.Class)
	if err != nil {
		return rec, volume.Refuse(err)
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
	p, err := params.ForVolume(class.Provisioner, class.Parameters, m.names(rec.Key, req.Name, req.Namespace, req.Annotations))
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
	if req.AttributesClass != "" {
		attributes, err := catalog.AttributesClass(req.AttributesClass, spec.Driver)
		if err != nil {
			return rec, volume.Refuse(err)
		}
		rec.Mutable = attributes.Parameters
	}
	if err := m.planContent(ctx, &rec, req); err != nil {
		return rec, err
	}
	if spec.Capacity <= 0 {
		return rec, refusef(volume.ErrInvalid, "the size must be more than zero")
	}
	node, err := m.nodeInfo(ctx, rec.Plugin)
	if err != nil {
		return rec, err
	}
	if rec.Topology = node.Topology; !allowedHere(class, p.Zones, node.Topology) {
		return rec, refusef(volume.ErrConflict, "class %q does not allow volumes where this node is (%v); use another class, or widen its allowedTopologies", class.Name, node.Topology)
	}
	return rec, spec.Validate()
}

func (m *Manager) names(key, name, namespace string, annotations map[string]string) params.Names {
	return params.Names{Object: key, Name: name, Namespace: cmp.Or(namespace, "default"), Annotations: annotations, Metadata: m.cfg.CreateMetadata}
}

// allowedHere judges a class by the keys that the driver reports for this node. Others it cannot act on.
func allowedHere(class capability.StorageClass, zones []string, node map[string]string) bool {
	for key, value := range node {
		if len(zones) > 0 && strings.HasSuffix(key, "/zone") && !slices.Contains(zones, value) {
			return false
		}
	}
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term map[string][]string) bool {
		for key, values := range term {
			if value, known := node[key]; known && !slices.Contains(values, value) {
				return false
			}
		}
		return true
	})
}

// planContent checks a clone or a restore against its source.
func (m *Manager) planContent(ctx context.Context, rec *assetRecord, req CreateRequest) error {
	var source *volume.Spec
	var plugin string
	switch {
	case req.FromVolume != nil:
		key, u, err := m.identify(req.FromVolume)
		if err != nil {
			return err
		}
		source, plugin = m.sized(key, u.Spec), u.Plugin
		rec.Content.Volume, rec.ContentSize = source.Handle, source.Capacity
		rec.Sources, rec.SourceKeys = []*volume.Spec{source}, []string{key}
	case req.FromSnapshot != "":
		from, i, err := m.restorable(ctx, req.FromSnapshot)
		if err != nil {
			return err
		}
		source, plugin = from.Sources[i], from.Plugin
		rec.Content.Snapshot, rec.ContentSize, rec.FromSnapshot = from.Snapshots[i].ID, from.restoreSize(i), from.Name
		rec.Unfilled = from.Unfilled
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
	case spec.Capacity < rec.ContentSize:
		return refusef(volume.ErrInvalid, "the source has %d bytes; ask for at least that", rec.ContentSize)
	}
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
	err = j.call("create", nil, rec.Secret, func(ctx context.Context, secret volume.Secret) (err error) {
		made, err = p.CreateVolume(ctx, volume.CreateVolumeRequest{
			Name: rec.Key, Spec: rec.Spec, Parameters: rec.Parameters, MutableParameters: rec.Mutable,
			Source: rec.Content, Topology: rec.Topology, Secret: secret,
		})
		if err == nil && checkText("handle", volume.MaxHandleSize, made.Handle) != nil || err == nil && made.Handle == "" {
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
