package kernel_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

func TestCompareTellsIntactFromGoneAndReplaced(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		root := kernel.Root{Context: t.Context(), Dir: machine.Dir(), Mounter: machine, Timeout: time.Minute}
		for _, dir := range []string{"a/volume", "a/other", "a/target", "a/target"} {
			require.NoError(t, root.Mkdir(dir))
		}
		bind := func(source string) {
			require.NoError(t, machine.Bind(t.Context(), mount.BindRequest{Source: root.Abs(source), Target: root.Abs("a/target")}))
		}
		bind("a/volume")
		info, err := root.Inspect("a/target")
		require.NoError(t, err)
		compare := func(boot string) error {
			_, err := root.Compare("a/target", kernel.Done(info, "boot"), boot)
			return err
		}
		assert.NoError(t, compare("boot"))
		assert.ErrorIs(t, compare("next boot"), kernel.ErrGone)
		bind("a/other")
		assert.ErrorIs(t, compare("boot"), kernel.ErrReplaced)
		assert.ErrorIs(t, root.Remove("a/target"), mount.ErrMounted)

		busy, err := root.ForceUnmount("a/target")
		require.NoError(t, err)
		assert.False(t, busy)
		assert.ErrorIs(t, compare("boot"), kernel.ErrGone)
		require.NoError(t, root.Remove("a/target"))
		paths, err := root.List("a")
		require.NoError(t, err)
		assert.Equal(t, []string{"a/other", "a/volume"}, paths)
	})
}
