package image_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

func TestRawThroughTheManager(t *testing.T) {
	t.Parallel()
	mounttest.EachWithDisks(t, func(t *testing.T, machine mounttest.Machine) {
		ctx := t.Context()
		r := require.New(t)
		m, err := manager.Open(manager.Config{
			Root: filepath.Join(machine.Dir(), "root"), Mounter: machine, Plugins: []volume.VolumePlugin{image.New()},
			Classes: capability.Classes{Storage: []capability.StorageClass{{Name: "standard", Provisioner: image.Name, AllowVolumeExpansion: true}}},
		})
		r.NoError(err)
		defer func() { r.NoError(m.Close()) }()
		spec, err := m.Create(ctx, manager.CreateRequest{Name: "v", Class: "standard", Size: 16 * mib})
		r.NoError(err)
		host := manager.Request{Workload: "host", Name: "v", Spec: spec}
		guest := manager.Request{Workload: "guest", Name: "v", Spec: image.Raw(spec)}

		mnt, err := m.Acquire(ctx, host)
		r.NoError(err)
		r.NoError(machine.WriteFile(filepath.Join(mnt.Path, "f"), []byte("data")))
		_, err = m.Acquire(ctx, guest)
		r.ErrorIs(err, volume.ErrConflict)
		r.NoError(m.ReleaseWorkload(ctx, "host"))

		size := func(path string) int64 {
			usage, err := machine.Usage(ctx, mount.UsageRequest{Path: path})
			r.NoError(err)
			return usage.Bytes.Total
		}
		mnt, err = m.Acquire(ctx, guest)
		r.NoError(err)
		r.True(mnt.Block)
		_, err = m.Acquire(ctx, host)
		r.ErrorIs(err, volume.ErrConflict)
		_, err = m.Expand(ctx, spec, 64*mib)
		r.NoError(err)
		r.EqualValues(64*mib, size(mnt.Path))
		r.NoError(m.ReleaseWorkload(ctx, "guest"))

		mnt, err = m.Acquire(ctx, host)
		r.NoError(err)
		r.Greater(size(mnt.Path), int64(32*mib))
		data, err := machine.ReadFile(filepath.Join(mnt.Path, "f"))
		r.NoError(err)
		r.Equal("data", string(data))
		r.NoError(m.ReleaseWorkload(ctx, "host"))
		r.NoError(m.Delete(ctx, "v"))
	})
}
