package registry_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

type stub struct {
	volume.VolumePlugin
	name, also string
	init       func() error
	host       *volume.VolumeHost
	closed     bool
}

func (s *stub) GetPluginName() string { return s.name }
func (s *stub) Close() error          { s.closed = true; return nil }
func (s *stub) CanSupport(spec *volume.Spec) bool {
	return spec.Driver == s.name || s.also != "" && spec.Driver == s.also
}

func (s *stub) Init(host volume.VolumeHost) error {
	s.host = &host
	if s.init != nil {
		return s.init()
	}
	return nil
}

type attacher struct {
	volume.Attachable
	name string
	can  bool
	err  error
}

func (a attacher) Init(volume.VolumeHost) error                          { return nil }
func (a attacher) GetPluginName() string                                 { return a.name }
func (a attacher) CanSupport(spec *volume.Spec) bool                     { return spec.Driver == a.name }
func (a attacher) CanAttach(context.Context, *volume.Spec) (bool, error) { return a.can, a.err }

func with(t testing.TB, plugins ...volume.VolumePlugin) *registry.VolumePluginMgr {
	r := registry.New()
	require.NoError(t, r.InitPlugins(plugins, volume.VolumeHost{}))
	return r
}

func names(r *registry.VolumePluginMgr) (list []string) {
	for _, p := range r.Plugins() {
		list = append(list, p.GetPluginName())
	}
	return list
}

func TestABadPluginCostsOnlyItself(t *testing.T) {
	boom := errors.New("boom")
	first, twin := &stub{name: "z/good"}, &stub{name: "z/good"}
	r := registry.New()
	err := r.InitPlugins([]volume.VolumePlugin{
		first, twin, nil, (*stub)(nil),
		&stub{name: "../up"}, &stub{name: ""}, &stub{name: strings.Repeat("x", 64)},
		&stub{name: "fails", init: func() error { return boom }},
		&stub{name: "panics", init: func() error { panic("ouch") }},
		&stub{name: "a.example.com"},
	}, volume.VolumeHost{Dir: "plugins"})

	for _, want := range []error{boom, registry.ErrDuplicatePlugin, volume.ErrInvalid} {
		assert.ErrorIs(t, err, want)
	}
	assert.ErrorContains(t, err, `plugin "panics": panic: ouch`)
	assert.Len(t, strings.Split(err.Error(), "\n"), 8)
	assert.Equal(t, []string{"a.example.com", "z/good"}, names(r))
	assert.Nil(t, twin.host, "a duplicate is not initialised")
	assert.Equal(t, filepath.Join("plugins", "z~good"), first.host.Dir)
	assert.NotNil(t, first.host.Mounter)
	assert.NoError(t, r.InitPlugins([]volume.VolumePlugin{&stub{name: "fails"}}, volume.VolumeHost{}), "a failed name is free again")

	require.NoError(t, r.Close())
	assert.True(t, first.closed)
	assert.False(t, twin.closed)
	assert.Empty(t, r.Plugins())
}

func TestExactlyOnePluginMustMatch(t *testing.T) {
	r := with(t, &stub{name: "c", also: "x"}, &stub{name: "a", also: "x"}, &stub{name: "b", also: "x"})
	p, err := r.FindPluginBySpec(&volume.Spec{Driver: "b"})
	require.NoError(t, err)
	assert.Equal(t, "b", p.GetPluginName())

	_, err = r.FindPluginBySpec(&volume.Spec{Driver: "x"})
	assert.ErrorIs(t, err, registry.ErrMultiplePluginsMatched)
	assert.ErrorContains(t, err, "a, b, c")
	_, err = r.FindPluginBySpec(&volume.Spec{Driver: "y"})
	assert.ErrorIs(t, err, registry.ErrNoPluginMatched)
	_, err = r.FindPluginByName("y")
	assert.ErrorIs(t, err, registry.ErrNoPluginMatched)
	_, err = r.FindPluginBySpec(nil)
	assert.ErrorIs(t, err, volume.ErrInvalid)
}

func TestOptionalStepsAreNeverGuessed(t *testing.T) {
	r := with(t, &stub{name: "plain"}, attacher{name: "yes", can: true}, attacher{name: "no"}, attacher{name: "down", err: volume.ErrUnavailable})
	for driver, want := range map[string]error{
		"yes": nil, "plain": errors.ErrUnsupported, "no": errors.ErrUnsupported,
		"down": volume.ErrUnavailable, "absent": registry.ErrNoPluginMatched,
	} {
		p, err := r.FindAttachablePluginBySpec(t.Context(), &volume.Spec{Driver: driver})
		assert.ErrorIs(t, err, want, driver)
		assert.Equal(t, want == nil, p != nil, driver)
	}
	_, err := r.FindDeviceMountablePluginBySpec(t.Context(), &volume.Spec{Driver: "yes"})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestRemovalEndsOnlyItsOwnRegistration(t *testing.T) {
	r := with(t, &stub{name: "fixed"})
	var plugins []*stub
	var removers []func()
	for range 3 {
		p := &stub{name: "driver"}
		remove, err := r.Register(p)
		require.NoError(t, err)
		plugins, removers = append(plugins, p), append(removers, remove)
	}
	current := func() volume.VolumePlugin { p, _ := r.FindPluginByName("driver"); return p }
	removers[0]()
	removers[0]()
	assert.Same(t, plugins[2], current())
	removers[2]()
	assert.Same(t, plugins[1], current())
	assert.True(t, r.Remove("driver"))
	assert.False(t, r.Remove("driver"))
	assert.Nil(t, current())

	_, err := r.Register(&stub{name: "fixed"})
	assert.ErrorIs(t, err, registry.ErrDuplicatePlugin)
}

type proberFunc func(context.Context, func(volume.VolumePlugin) (func(), error)) error

func (f proberFunc) Probe(ctx context.Context, register func(volume.VolumePlugin) (func(), error)) error {
	return f(ctx, register)
}

func TestLookupsSeeAWholeRegistryWhilePluginsComeAndGo(t *testing.T) {
	r := with(t, &stub{name: "stable"})
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			for range 100 {
				_, err := r.FindPluginBySpec(&volume.Spec{Driver: "stable"})
				assert.NoError(t, err)
			}
		})
	}
	require.NoError(t, r.Watch(t.Context(), proberFunc(func(_ context.Context, register func(volume.VolumePlugin) (func(), error)) error {
		for i := range 200 {
			name := fmt.Sprint("p", i)
			remove, err := register(&stub{name: name})
			require.NoError(t, err)
			assert.Equal(t, []string{name, "stable"}, names(r))
			remove()
		}
		return nil
	})))
	wg.Wait()
}

func TestLookupsDoNotAllocate(t *testing.T) {
	r := with(t, &stub{name: "a"}, attacher{name: "b", can: true})
	spec, ctx := &volume.Spec{Driver: "b"}, t.Context()
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		_, _ = r.FindPluginBySpec(spec)
		_, _ = r.FindPluginByName("a")
		_, _ = r.FindAttachablePluginBySpec(ctx, spec)
	}))
}
