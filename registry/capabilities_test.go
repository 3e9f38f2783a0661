package registry_test

import (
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
