package registry_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/registry"
)

func TestACatalogFollowsPluginsAsTheyComeAndGo(t *testing.T) {
	r, ctx := registry.New(), t.Context()
	catalog, err := capability.NewCatalog(r, capability.Classes{Storage: []capability.StorageClass{{Name: "c", Provisioner: "d"}}})
	require.NoError(t, err)
	attaches := func() capability.Answer {
		a, _ := catalog.Can(ctx, "c", capability.Attach)
		return a
	}
	_, err = r.Provisioner(ctx, "d")
	assert.ErrorIs(t, err, registry.ErrNoPluginMatched)
	assert.True(t, attaches().Unreachable)

	_, err = r.Register(&stub{name: "d"})
	require.NoError(t, err)
	assert.Equal(t, capability.No, attaches().Verdict)

	_, err = r.Register(attacher{name: "d"})
	require.NoError(t, err)
	assert.Equal(t, capability.Yes, attaches().Verdict)
	assert.Zero(t, testing.AllocsPerRun(10, func() { attaches() }))

	r.Remove("d")
	assert.True(t, attaches().Unreachable)
}

// reporter gives its reports in turn, and then repeats the last.
type reporter struct {
	*stub
	reports []*capability.Provisioner
}

func (r *reporter) Capabilities(context.Context) (*capability.Provisioner, error) {
	report := r.reports[0]
	if len(r.reports) > 1 {
		r.reports = r.reports[1:]
	}
	return report, nil
}

func TestAnswersAreBuiltOncePerReport(t *testing.T) {
	one := &capability.Provisioner{Version: "1"}
	two := &capability.Provisioner{Version: "2"}
	p := &reporter{stub: &stub{name: "d"}}
	r := registry.New()
	_, err := r.Register(p)
	require.NoError(t, err)
	version := func(reports ...*capability.Provisioner) string {
		p.reports = reports
		offer, err := r.Provisioner(t.Context(), "d")
		require.NoError(t, err)
		return offer.Version
	}
	assert.Equal(t, "2", version(one, two))
	assert.Equal(t, "1", version(one), "answers that straddle a change are not kept")
	assert.Equal(t, "2", version(two))
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = r.Provisioner(t.Context(), "d") }))
}
