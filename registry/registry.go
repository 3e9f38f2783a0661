// Package registry holds volume plugins by name, and finds the one that a spec is meant for.
//
// Plugins known at start-up go in through [VolumePluginMgr.InitPlugins]. Those that come and go
// use [VolumePluginMgr.Register], by hand or from a [Prober]. A bad plugin costs only itself.
// Lookups read an immutable snapshot: they take no lock, and never see half a change.
package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/volkit/volkit/volume"
)

// Errors of registration and lookup.
var (
	// ErrNoPluginMatched means that no plugin has the name, or accepts the spec.
	ErrNoPluginMatched = errors.New("no volume plugin matched")
	// ErrMultiplePluginsMatched means that several plugins accept the spec.
	ErrMultiplePluginsMatched = errors.New("several volume plugins matched")
	// ErrDuplicatePlugin means that the name is taken.
	ErrDuplicatePlugin = errors.New("a plugin of that name is registered already")
)

// VolumePluginMgr is a set of plugins, safe for concurrent use. The zero value is empty and ready.
type VolumePluginMgr struct {
	current atomic.Pointer[snapshot]

	mu        sync.Mutex // writers only; never held across a call to a plugin
	host      volume.VolumeHost
	entries   []*entry // oldest first
	listeners map[*func(string)]bool
}

// entry is one registration. Its address is its generation.
type entry struct {
	name   string
	plugin volume.VolumePlugin
	fixed  bool // from InitPlugins, so nothing may shadow it
	ready  bool // Init has succeeded
	offer  offerCache
}

// New returns an empty registry.
func New() *VolumePluginMgr { return &VolumePluginMgr{} }

// InitPlugins initialises and adds plugins. It keeps the good ones and joins the errors of
// the others. Each gets host, with its own subdirectory of host.Dir; so do plugins registered later.
func (r *VolumePluginMgr) InitPlugins(plugins []volume.VolumePlugin, host volume.VolumeHost) error {
	host = host.WithDefaults()
	r.mu.Lock()
	r.host = host
	r.mu.Unlock()
	var errs []error
	for _, p := range plugins {
		_, err := r.add(p, host, true)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Register initialises and adds a plugin at run time. It shadows any earlier plugin
// that Register added under the same name, as when a driver is upgraded in place, but
// never one from InitPlugins. Calling remove ends this registration and no other.
func (r *VolumePluginMgr) Register(p volume.VolumePlugin) (remove func(), err error) {
	r.mu.Lock()
	host := r.host
	r.mu.Unlock()
	e, err := r.add(p, host.WithDefaults(), false)
	if err != nil {
		return nil, err
	}
	r.Announce(e.name)
	return func() { r.drop(func(other *entry) bool { return other == e }) }, nil
}

// Remove ends every registration under name, without closing the plugins, and reports whether there was one.
func (r *VolumePluginMgr) Remove(name string) bool {
	return len(r.drop(func(e *entry) bool { return e.name == name })) > 0
}

// Close removes every plugin, and closes those that implement io.Closer.
func (r *VolumePluginMgr) Close() error {
	var errs []error
	for _, e := range r.drop(func(e *entry) bool { return e.ready }) {
		if c, ok := e.plugin.(io.Closer); ok {
			errs = append(errs, c.Close())
		}
	}
	return errors.Join(errs...)
}

// Prober discovers plugins while the program runs.
type Prober interface {
	// Probe calls register for each plugin that appears, and the function that register returned
	// when that plugin goes. It runs until ctx ends, then removes and closes what it registered.
	Probe(ctx context.Context, register func(volume.VolumePlugin) (remove func(), err error)) error
}

// Watch keeps the registry in step with what prober finds, until ctx ends.
func (r *VolumePluginMgr) Watch(ctx context.Context, prober Prober) error {
	return prober.Probe(ctx, r.Register)
}

// validName is Kubernetes' qualified name, with letters of either case as CSI allows.
var validName = regexp.MustCompile(`^([A-Za-z0-9]([-A-Za-z0-9.]{0,126}[A-Za-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)

func (r *VolumePluginMgr) add(p volume.VolumePlugin, host volume.VolumeHost, fixed bool) (_ *entry, err error) {
	if p == nil {
		return nil, fmt.Errorf("%w: the plugin is nil", volume.ErrInvalid)
	}
	e := &entry{name: fmt.Sprintf("%T", p), plugin: p, fixed: fixed}
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic: %v", v)
		}
		if err != nil {
			r.drop(func(other *entry) bool { return other == e })
			err = fmt.Errorf("plugin %q: %w", e.name, err)
		}
	}()
	if e.name = p.GetPluginName(); !validName.MatchString(e.name) {
		return nil, fmt.Errorf(`%w: a name is up to 63 letters, digits and inner "-_.", after an optional "prefix/"`, volume.ErrInvalid)
	}
	// The name is taken first, so that a duplicate never runs Init on the original's directory.
	if err := r.reserve(e); err != nil {
		return nil, err
	}
	if host.Dir != "" {
		host.Dir = filepath.Join(host.Dir, strings.ReplaceAll(e.name, "/", "~"))
	}
	host.Logger = host.Logger.Named(e.name)
	if host.Slog != nil {
		host.Slog = host.Slog.With(slog.String("plugin", e.name))
	}
	if err := p.Init(host); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	e.ready = true
	r.publish()
	return e, nil
}

func (r *VolumePluginMgr) reserve(e *entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.entries, func(o *entry) bool { return o.name == e.name && (o.fixed || e.fixed) }) {
		return ErrDuplicatePlugin
	}
	r.entries = append(r.entries, e)
	return nil
}

func (r *VolumePluginMgr) drop(match func(*entry) bool) (dropped []*entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = slices.DeleteFunc(r.entries, func(e *entry) bool {
		if !match(e) {
			return false
		}
		dropped = append(dropped, e)
		return true
	})
	r.publish()
	return dropped
}
