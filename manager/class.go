package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// Catalog answers what the manager's classes can do, and is what it asks before each operation.
// Its Replace method changes the classes at run time.
func (m *Manager) Catalog() *capability.Catalog { return m.catalog }

// Scope is classes and secrets that hold for some calls only, as in a server whose clients each bring their own.
// A nil field leaves the manager's own in force.
type Scope struct {
	Catalog *capability.Catalog
	Secrets volume.SecretResolver
}

type scopeKey struct{}

// WithScope returns a context under which a manager's methods use scope.
// Work that is left for Reconcile goes by the scope of that call.
func WithScope(ctx context.Context, scope Scope) context.Context {
	return context.WithValue(ctx, scopeKey{}, scope)
}

func (e *env) scope(ctx context.Context) Scope {
	s, _ := ctx.Value(scopeKey{}).(Scope)
	if s.Catalog == nil {
		s.Catalog = e.catalog
	}
	if s.Secrets == nil {
		s.Secrets = e.cfg.Secrets
	}
	return s
}

// allow lets an operation go on exactly when the catalog's answers do. Every operation asks it before its first call.
func (e *env) allow(ctx context.Context, class capability.StorageClass, features ...capability.Feature) error {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.StepTimeout)
	defer cancel()
	var unreachable error
	for _, feature := range features {
		err := e.scope(ctx).Catalog.Judge(ctx, class, feature).Err()
		switch {
		case errors.Is(err, capability.ErrUnreachable):
			unreachable = cmp.Or(unreachable, verdict.Postponef(volume.ErrUnavailable, "%s: %w", feature, err))
			cancel() // the rest can still be refused by the class, which needs no waiting for the driver
		case err != nil:
			return volume.Refuse(fmt.Errorf("%s: %w", feature, err))
		}
	}
	return unreachable
}

// featuresToUse lists the features that using a volume as spec says depends on.
func featuresToUse(spec *volume.Spec) []capability.Feature {
	features := []capability.Feature{spec.AccessMode.Feature()}
	if spec.Block {
		features = append(features, capability.Block)
	}
	return features
}

// classOf returns the class that governs an existing volume: the present one of that name, else the one
// that it was created under. A volume of no class is limited by its driver alone.
func (p *provisioner) classOf(ctx context.Context, key string, usage *record.Usage) (capability.StorageClass, error) {
	class := capability.StorageClass{AllowVolumeExpansion: true}
	if usage.Spec.Class != "" {
		var err error
		class, err = p.findClass(ctx, usage.Spec.Class, p.table.recordedClass(key))
		if err != nil {
			return class, err
		}
	}
	if class.Driver() != usage.Plugin { // a class of static volumes names no driver
		class.Provisioner = usage.Plugin
		class.Parameters = nil
	}
	return classAsApplied(class, usage.Spec), nil
}

// findClass returns the present class of that name, or the default one for "". Failing that it returns recorded, if there is one.
func (p *provisioner) findClass(ctx context.Context, name string, recorded capability.StorageClass) (capability.StorageClass, error) {
	class, err := p.scope(ctx).Catalog.StorageClass(name)
	if err != nil && recorded.Name != "" {
		return recorded, nil
	}
	return class, volume.Refuse(err)
}

// recordedClass returns the class that a volume was created under, or the zero value if it was not created here.
func (t *assetTable) recordedClass(key string) capability.StorageClass {
	if rec, created := t.createdVolume(key); created {
		return *rec.Class
	}
	return capability.StorageClass{}
}

// classAsApplied is class as far as it bears on spec. Parameters decide an answer
// through the filesystem that they name, and a block volume has none.
func classAsApplied(class capability.StorageClass, spec *volume.Spec) capability.StorageClass {
	if spec.Block {
		class.Parameters = nil
	}
	return class
}

// existingVolume is a volume that an operation names by its spec. It may have been made elsewhere.
type existingVolume struct {
	key   string
	usage *record.Usage
	class capability.StorageClass
}

// authorize identifies a volume, and checks that its class allows a feature.
func (p *provisioner) authorize(ctx context.Context, spec *volume.Spec, feature capability.Feature) (existingVolume, error) {
	if err := p.checkOpen(ctx); err != nil {
		return existingVolume{}, err
	}
	key, usage, err := p.identify(spec)
	if err != nil {
		return existingVolume{}, err
	}
	if usage.Traits.Ephemeral {
		return existingVolume{}, verdict.Refusef(errors.ErrUnsupported, "a volume of %s lives and dies with its holder, and can only be acquired", usage.Plugin)
	}
	class, err := p.classOf(ctx, key, usage)
	if err != nil {
		return existingVolume{}, err
	}
	return existingVolume{key: key, usage: usage, class: class}, p.allow(ctx, class, feature)
}

// specName is what errors call a volume that was given by its spec.
func specName(spec *volume.Spec) string {
	if spec == nil {
		return ""
	}
	return cmp.Or(spec.Name, spec.Handle)
}
