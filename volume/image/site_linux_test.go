package image

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// A snapshot learns its site, and then the deletion of its volume may take the pool away.
func TestNothingIsPlacedInAPoolThatIsGone(t *testing.T) {
	m := mounttest.KernelWithDisks(t)
	p := New()
	require.NoError(t, p.Init(volume.VolumeHost{Dir: m.Dir(), Mounter: m}))
	defer func() { _ = p.Close() }()
	place := p.store.Load().at(site{Pool: pools.id("gone")})
	require.ErrorIs(t, place(t.Context(), func(site) error { return nil }), volume.ErrNotFound)
}
