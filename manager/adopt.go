package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/members"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// AdoptRequest names a volume that exists in the storage system.
type AdoptRequest struct {
	// Name is the name to give it.
	Name string
	// Class gives its driver, its secrets and its reclaim policy. It defaults to the default class.
	Class  string
	Handle string
	// Size, Block, AccessMode and Attributes describe it. What was on record when
	// it was retained here is the default, and what its driver reports has the last word.
	Size       int64
	Block      bool
	AccessMode volume.AccessMode
	Attributes map[string]string
	// Namespace stands for the claim's in a class's secret templates.
	Namespace string
	// Labels are added to those that it had.
	Labels map[string]string
}

// Adopt takes an existing volume into the inventory: one that was retained, or made elsewhere. From then on
// it is like one made by Create, so Delete deletes its data unless its class says Retain.
//
// A volume that its plugin says does not exist gives volume.ErrNotFound, and a handle or a name that
// is taken volume.ErrConflict. Repeating it returns the same volume.
func (m *Manager) Adopt(ctx context.Context, req AdoptRequest) (Asset, error) {
	p := m.provisioner
	rec, err := p.planAdoption(ctx, req)
	if err != nil {
		return Asset{}, opError("adopt", req.Name, verdict.NoEffect(err))
	}
	adopted, err := m.assets.edit(ctx, func(t *assetTable) (*asset, error) { return t.adoptLocked(rec) })
	return adopted, opError("adopt", req.Name, err)
}

func (p *provisioner) planAdoption(ctx context.Context, req AdoptRequest) (rec record.Asset, _ error) {
	if err := cmp.Or(p.checkOpen(ctx), checkName("name", req.Name)); err != nil {
		return rec, err
	}
	if !members.UsableID(req.Handle) {
		return rec, verdict.Invalidf("the handle must be 1 to %d bytes of UTF-8 text", volume.MaxHandleSize)
	}
	class, err := p.findClass(ctx, req.Class, capability.StorageClass{})
	if err != nil {
		return rec, err
	}
	rec, err = p.adoptionRecord(req, class)
	if err != nil {
		return rec, err
	}
	// The handle is checked first, since the driver may be down, or refuse a question about a volume that is in use.
	rec.VolumeKey, _, err = p.identify(rec.Spec)
	if err != nil {
		return rec, err
	}
	if _, known := p.table.createdVolume(rec.VolumeKey); known {
		return rec, nil
	}
	if err := p.allow(ctx, classAsApplied(class, rec.Spec), append(featuresToUse(rec.Spec), capability.Create)...); err != nil {
		return rec, err
	}
	if err := p.findVolume(ctx, &rec); err != nil {
		return rec, err
	}
	return rec, rec.Spec.Validate()
}

// adoptionRecord describes the volume from the request, its class, and the record that it had if it was retained here.
func (p *provisioner) adoptionRecord(req AdoptRequest, class capability.StorageClass) (record.Asset, error) {
	former, wasRetained := p.table.findRetained(class.Driver(), req.Handle)
	spec := &volume.Spec{Driver: class.Driver(), Handle: req.Handle}
	if wasRetained {
		spec = former.Spec.Clone()
	}
	spec.Name = req.Name
	spec.Class = class.Name
	spec.Capacity = max(spec.Capacity, req.Size)
	spec.Block = spec.Block || req.Block
	spec.AccessMode = cmp.Or(req.AccessMode, spec.AccessMode)
	if req.Attributes != nil {
		spec.Attributes = maps.Clone(req.Attributes)
	}
	rec := record.Asset{
		Kind:          record.KindVolume,
		Name:          req.Name,
		Phase:         record.Ready,
		Namespace:     cmp.Or(req.Namespace, former.Namespace),
		Key:           cmp.Or(former.Key, newKey("pvc")),
		Plugin:        spec.Driver,
		ClassName:     class.Name,
		Class:         &class,
		Policy:        class.ReclaimPolicy,
		Handle:        req.Handle,
		Spec:          spec,
		Created:       cmp.Or(former.Created, p.cfg.now()),
		SourceGrowing: former.SourceGrowing,
	}
	var err error
	rec.Labels, err = labels.Apply(former.Labels, req.Labels, nil)
	if err != nil {
		return rec, err
	}
	parsed, err := params.ForVolume(class.Provisioner, class.Parameters, params.Names{Object: rec.Key, Name: req.Name, Namespace: cmp.Or(rec.Namespace, defaultNamespace)})
	if err != nil {
		return rec, verdict.Invalidf("class %q: %v", class.Name, err)
	}
	applyParameters(&rec, parsed)
	if wasRetained { // how it was made says what it holds, and whether it shares its data
		rec.Parameters = former.Parameters
		spec.FSType = cmp.Or(former.Spec.FSType, spec.FSType)
	}
	if wasRetained && former.ClassName == class.Name { // their templates were filled in with its first name
		rec.Secret = former.Secret
		spec.Secrets = former.Spec.Secrets
	}
	return rec, nil
}

// findVolume asks the plugin about rec's volume, where it can say, and takes in its answer.
func (p *provisioner) findVolume(ctx context.Context, rec *record.Asset) error {
	t, err := p.startTask(ctx, ctx, &oplock.Lock{}, oplock.Claim{})
	if err != nil {
		return err
	}
	t.pluginName = rec.Plugin
	asked := *rec
	asked.Spec = rec.Spec.Clone()
	t.calls.Sensitive = func() plugincall.Sensitive { return plugincall.Sensitive{Spec: asked.Spec} }
	var found volume.FoundVolume
	err = t.run(func() (record.Ticket, error) {
		stop := t.endWithCaller()
		defer stop()
		finder, err := pluginAs[volume.Finder](t)
		if err != nil {
			return 0, err
		}
		return 0, t.call(describeAssetStep("find", &asked), asked.Secret, func(ctx context.Context, secret volume.Secret) (err error) {
			found, err = finder.FindVolume(ctx, volume.FindVolumeRequest{Spec: asked.Spec, Parameters: asked.Parameters, Secret: secret})
			return err
		})
	}, nil)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	if err != nil {
		return err
	}
	spec := rec.Spec
	spec.Capacity = cmp.Or(found.Size, spec.Capacity)
	spec.FSType = cmp.Or(found.FSType, spec.FSType)
	if len(found.Attributes) > 0 {
		spec.Attributes = maps.Clone(found.Attributes)
	}
	if len(found.Topology) > 0 {
		spec.Topology = found.Topology
	}
	if found.Block {
		spec.Block = true
		spec.FSType = ""
		spec.MountOptions = nil
	}
	return nil
}
