package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/members"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/topology"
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
	// Labels are as in Manager.Label. A repeat adds its own.
	Labels map[string]string
	// Workload, if set, has the volume deleted when that workload is released as a whole or pruned, as soon as nobody holds it.
	Workload string
}

// Create provisions a volume and returns the spec with which to acquire it. Repeating it returns the same volume,
// also with another size that the volume has by now.
//
// The class is asked first, and a "no" sends no call. After an error for which volume.MayHaveHappened
// holds, the volume is on record: a repeat or Reconcile finishes it, and Delete undoes it.
func (m *Manager) Create(ctx context.Context, req CreateRequest) (*volume.Spec, error) {
	rec, err := m.provisioner.create(ctx, assetRequest{
		kind:     record.KindVolume,
		name:     req.Name,
		class:    req.Class,
		digest:   req.digest(),
		differs:  req.differsFrom,
		labels:   req.Labels,
		workload: req.Workload,
		plan:     func() (record.Asset, error) { return m.provisioner.planVolume(ctx, req) },
	})
	if err != nil {
		return nil, opError("create", req.Name, err)
	}
	return rec.Spec.Clone(), nil
}

// digest is stored, so what goes into it never changes.
func (req CreateRequest) digest() string {
	from := cmp.Or(req.FromVolume, &volume.Spec{})
	shape := fmt.Sprint(req.Size, req.Block, req.AccessMode)
	return record.Digest(shape, req.FromSnapshot, from.Driver, from.Handle, req.AttributesClass, cmp.Or(req.Namespace, defaultNamespace))
}

// differsFrom accepts a request for any size that the volume has by now, as it may have been expanded.
func (req CreateRequest) differsFrom(rec *record.Asset) string {
	from := cmp.Or(req.FromVolume, &volume.Spec{})
	var what string
	switch {
	case req.Block != rec.Spec.Block:
		what = "volume mode (block or filesystem)"
	case req.AccessMode != rec.Spec.AccessMode:
		what = "access mode"
	case *rec.OriginalSource() != record.Origin{Snapshot: req.FromSnapshot, Volume: from.Handle}:
		what = "source"
	case req.AttributesClass != rec.AttributesClass:
		what = "attributes class"
	case cmp.Or(req.Namespace, defaultNamespace) != cmp.Or(rec.Namespace, defaultNamespace):
		what = "namespace"
	case req.Size > rec.Spec.Capacity:
		return fmt.Sprintf("with %d bytes; expand it, or choose another name", rec.Spec.Capacity)
	default:
		return ""
	}
	return "with another " + what + "; choose another name"
}

const defaultNamespace = "default"

// features lists what the class must allow, in a fixed order.
func (req CreateRequest) features(spec *volume.Spec) []capability.Feature {
	features := append(featuresToUse(spec), capability.Create)
	if req.FromSnapshot != "" {
		features = append(features, capability.Restore)
	}
	if req.FromVolume != nil {
		features = append(features, capability.Clone)
	}
	if req.AttributesClass != "" {
		features = append(features, capability.Modify)
	}
	slices.Sort(features)
	return features
}

// planVolume checks a request against its class, its source and this node.
func (p *provisioner) planVolume(ctx context.Context, req CreateRequest) (rec record.Asset, _ error) {
	switch {
	case req.FromSnapshot != "" && req.FromVolume != nil:
		return rec, verdict.Invalidf("give a snapshot or a volume as the source, not both")
	case req.AccessMode > volume.ReadWriteMany:
		return rec, verdict.Invalidf("%v is not an access mode", req.AccessMode)
	}
	if err := cmp.Or(limit.Text("namespace", volume.MaxNameSize, req.Namespace), limit.Text("workload", volume.MaxNameSize, req.Workload)); err != nil {
		return rec, verdict.Invalidf("%w", err)
	}
	class, err := p.classForCreate(ctx, req)
	if err != nil {
		return rec, err
	}
	spec := &volume.Spec{Name: req.Name, Driver: class.Driver(), Class: class.Name, Capacity: req.Size, Block: req.Block, AccessMode: req.AccessMode}
	if err := p.allow(ctx, classAsApplied(class, spec), req.features(spec)...); err != nil {
		return rec, err
	}

	rec = record.Asset{Key: newKey("pvc"), Namespace: req.Namespace, Plugin: spec.Driver, Spec: spec, Class: &class, ClassName: class.Name, Policy: class.ReclaimPolicy}
	if req.AttributesClass != "" {
		attributes, err := p.scope(ctx).Catalog.AttributesClass(req.AttributesClass, spec.Driver)
		if err != nil {
			return rec, volume.Refuse(err)
		}
		rec.AttributesClass = req.AttributesClass
		rec.Mutable = attributes.Parameters
	}
	settings, err := p.settings(rec.Plugin)
	if err != nil {
		return rec, verdict.NoEffect(err)
	}
	parsed, err := params.ForVolume(class.Provisioner, class.Parameters, params.Names{
		Object:      rec.Key,
		Name:        req.Name,
		Namespace:   cmp.Or(req.Namespace, defaultNamespace),
		Annotations: req.Annotations,
		Metadata:    settings.CreateMetadata || params.Templated(rec.Mutable) != "",
	})
	if err != nil {
		return rec, verdict.Invalidf("class %q: %v", class.Name, err)
	}
	applyParameters(&rec, parsed)

	source, err := p.findSource(ctx, req)
	if err != nil {
		return rec, err
	}
	if err := source.applyTo(&rec); err != nil {
		return rec, err
	}
	if !spec.Block {
		spec.FSType = cmp.Or(spec.FSType, settings.DefaultFSType)
	}
	if spec.Capacity <= 0 {
		return rec, verdict.Invalidf("the size must be more than zero")
	}

	node, err := p.nodeInfo(ctx, rec.Plugin)
	if err != nil {
		return rec, err
	}
	rec.Topology = node.Topology
	rec.Requisite, err = topology.Allowed(class, parsed.Zones, node.Topology)
	if err != nil {
		return rec, err
	}
	return rec, spec.Validate()
}

func applyParameters(rec *record.Asset, parsed params.Volume) {
	rec.Parameters = parsed.Parameters
	rec.Secret = volume.SecretRef(parsed.Provision)
	rec.Spec.Secrets = volume.SecretRefs{
		Attach:     volume.SecretRef(parsed.Attach),
		Stage:      volume.SecretRef(parsed.Stage),
		Publish:    volume.SecretRef(parsed.Publish),
		Expand:     volume.SecretRef(parsed.Expand),
		NodeExpand: volume.SecretRef(parsed.NodeExpand),
		Modify:     volume.SecretRef(parsed.Modify),
	}
	if !rec.Spec.Block {
		rec.Spec.FSType = parsed.FSType
		rec.Spec.MountOptions = slices.Clone(rec.Class.MountOptions)
	}
}

// classForCreate returns the class that req names. A copy that names none
// takes its source's, as another might delete what the source's retains.
func (p *provisioner) classForCreate(ctx context.Context, req CreateRequest) (capability.StorageClass, error) {
	if req.Class != "" {
		return p.findClass(ctx, req.Class, capability.StorageClass{})
	}
	source, err := p.findSource(ctx, req)
	if err != nil {
		return capability.StorageClass{}, err
	}
	if source == nil {
		return p.findClass(ctx, "", capability.StorageClass{})
	}
	name := cmp.Or(source.spec.Class, source.class.Name)
	class, err := p.findClass(ctx, name, source.class)
	if err != nil && name != "" {
		return class, fmt.Errorf("the source's class is needed, or name another: %w", err)
	}
	return class, err
}

// createdVolume is a create's reply, once it has been checked.
type createdVolume struct {
	key   string
	spec  *volume.Spec
	usage *record.Usage
	// unusable is why it is not what was asked for. The spec then has only what a delete needs.
	unusable error
	// growth is set for a copy whose filesystem has yet to fill it.
	growth *record.Size
}

func (op *assetOperation) createVolume(rec *record.Asset) (createdVolume, error) {
	plugin, err := pluginAs[volume.Provisioner](op.task)
	if err != nil {
		return createdVolume{}, err
	}
	var reply volume.Volume
	err = op.callCreate("create", rec, func(ctx context.Context, secret volume.Secret) (err error) {
		reply, err = plugin.CreateVolume(ctx, volume.CreateVolumeRequest{
			Name:              rec.Key,
			Spec:              rec.Spec,
			Parameters:        rec.Parameters,
			MutableParameters: rec.Mutable,
			Source:            rec.Content,
			Topology:          rec.Topology,
			AllowedTopologies: rec.Requisite,
			Secret:            secret,
		})
		if err == nil && !members.UsableID(reply.Handle) {
			return errors.New("the reply has no usable handle")
		}
		return err
	})
	if err != nil {
		return createdVolume{}, err
	}
	made := op.checkCreated(rec, reply)
	_, expands := plugin.(volume.Expandable)
	if expands && rec.IsCopy() && (rec.SourceGrowing || made.spec.Capacity > rec.ContentSize) {
		made.growth = &record.Size{Requested: rec.Spec.Capacity, Confirmed: made.spec.Capacity, NodeOwed: true}
	}
	return made, nil
}

func (op *assetOperation) checkCreated(rec *record.Asset, reply volume.Volume) createdVolume {
	bare := rec.Spec.Clone()
	bare.Handle = reply.Handle
	bare.Capacity = cmp.Or(reply.Size, bare.Capacity)
	whole := bare.Clone()
	whole.Attributes = reply.Attributes
	whole.Topology = reply.Topology

	key, usage, err := op.identify(whole)
	made := createdVolume{key: key, spec: bare, usage: usage}
	switch {
	case err != nil:
		made.key = record.VolumeKey(rec.Plugin, reply.Handle)
		made.unusable = fmt.Errorf("the driver made a volume that cannot be used: %w", err)
	case bare.Capacity < rec.Spec.Capacity:
		made.unusable = fmt.Errorf("the driver made a volume of %d bytes, and %d were asked for", bare.Capacity, rec.Spec.Capacity)
	case rec.IsCopy() && reply.Source != rec.Content:
		made.unusable = errors.New("the driver does not confirm that the volume holds the source's content")
	default:
		made.spec = whole.Clone() // the plugin's maps stay its own
		made.unusable = op.checkReachable(reply.Topology, rec.Topology)
	}
	return made
}
