package manager

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/volkit/volkit/capability"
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

func (m *Manager) scope(ctx context.Context) Scope {
	s, _ := ctx.Value(scopeKey{}).(Scope)
	if s.Catalog == nil {
		s.Catalog = m.catalog
	}
	if s.Secrets == nil {
		s.Secrets = m.cfg.Secrets
	}
	return s
}

// allow is the one gate: it lets an operation go on exactly when the catalog's answers do.
func (m *Manager) allow(ctx context.Context, class capability.StorageClass, features ...capability.Feature) error {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.StepTimeout)
	defer cancel()
	var unreachable error
	for _, f := range features {
		switch err := m.scope(ctx).Catalog.Judge(ctx, class, f).Err(); {
		case errors.Is(err, capability.ErrUnreachable):
			if unreachable == nil {
				unreachable = volume.Postpone(fmt.Errorf("%w: %s: %w", volume.ErrUnavailable, f, err))
			}
			// The rest can still be refused by the class, which needs no waiting for the driver.
			cancel()
		case err != nil:
			return volume.Refuse(fmt.Errorf("%s: %w", f, err))
		}
	}
	return unreachable
}

// usage lists the features that using a volume as spec says depends on.
func usage(spec *volume.Spec) []capability.Feature {
	if spec.Block {
		return []capability.Feature{spec.AccessMode.Feature(), capability.Block}
	}
	return []capability.Feature{spec.AccessMode.Feature()}
}

// classOf returns the class that governs an existing volume: the present one of that name, else the one
// that it was created under. A volume of no class is limited by its driver alone.
func (m *Manager) classOf(ctx context.Context, key string, u *use) (class capability.StorageClass, err error) {
	if class.AllowVolumeExpansion = true; u.Spec.Class != "" {
		if class, err = m.scope(ctx).Catalog.StorageClass(u.Spec.Class); err != nil {
			m.locked(func() {
				if a := m.owners[key]; a != nil {
					class, err = *a.Class, nil
				}
			})
		}
	}
	if class.Driver() != u.Plugin { // a class of static volumes names no driver
		class.Provisioner, class.Parameters = u.Plugin, nil
	}
	return applied(class, u.Spec), volume.Refuse(err)
}

// applied is class as far as it bears on spec. Parameters decide an answer
// through the filesystem that they name, and a block volume has none.
func applied(class capability.StorageClass, spec *volume.Spec) capability.StorageClass {
	if spec.Block {
		class.Parameters = nil
	}
	return class
}

// allowAcquire refuses a new holder what its volume's class forbids. A class that is not known forbids nothing.
func (m *Manager) allowAcquire(ctx context.Context, w *wish) error {
	if w.use.Spec.Class == "" {
		return nil
	}
	class, err := m.classOf(ctx, w.key, w.use)
	if err != nil {
		return nil //nolint:nilerr // static volumes often name a class that is defined nowhere
	}
	return m.allow(ctx, class, usage(w.use.Spec)...)
}

// subject is an existing volume that an operation names, once its class has allowed that.
type subject struct {
	key   string
	use   *use
	class capability.StorageClass
}

func (m *Manager) subject(ctx context.Context, spec *volume.Spec, features ...capability.Feature) (s subject, err error) {
	if err := m.usable(ctx); err != nil {
		return s, err
	}
	if s.key, s.use, err = m.identify(spec); err != nil {
		return s, err
	}
	if s.key == "" {
		return s, refusef(errors.ErrUnsupported, "a volume of %s lives and dies with its holder, and can only be acquired", s.use.Plugin)
	}
	if s.class, err = m.classOf(ctx, s.key, s.use); err != nil {
		return s, err
	}
	return s, m.allow(ctx, s.class, features...)
}

// pluginAs returns the job's plugin as one of the optional interfaces.
func pluginAs[P volume.VolumePlugin](j *job) (p P, _ error) {
	plugin, err := j.findPlugin()
	if err != nil {
		return p, err
	}
	p, ok := plugin.(P)
	if !ok {
		return p, refusef(errors.ErrUnsupported, "plugin %q does not implement %v", j.use.Plugin, reflect.TypeFor[P]())
	}
	return p, nil
}

// nodeInfo is the zero value for a plugin to which all nodes are alike.
func (m *Manager) nodeInfo(ctx context.Context, pluginName string) (volume.NodeInfo, error) {
	plugin, err := m.plugins.FindPluginByName(pluginName)
	reporter, ok := plugin.(volume.NodeReporter)
	if !ok {
		return volume.NodeInfo{}, err
	}
	info, err := askPlugin(ctx, m.cfg.StepTimeout, reporter.NodeInfo)
	return info, harmless(err)
}

// settings is the zero value for a plugin that has none.
func (m *Manager) settings(pluginName string) (settings volume.DriverSettings, err error) {
	defer catchPanic(&err)
	plugin, _ := m.plugins.FindPluginByName(pluginName)
	if reporter, ok := plugin.(volume.SettingsReporter); ok {
		settings = reporter.Settings()
	}
	settings.CreateMetadata = settings.CreateMetadata || m.cfg.CreateMetadata
	return settings, nil
}
