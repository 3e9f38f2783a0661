package image_test

import (
	"testing"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

func TestAClassWithBadParametersMakesACreateInvalid(t *testing.T) {
	r := newRig(t)
	class := capability.StorageClass{Name: "bad", Provisioner: image.Name, Parameters: parameters{"dirr": "/x"}}
	m, err := manager.Open(manager.Config{
		Root: r.mkdir(), Mounter: r.m, Plugins: []volume.VolumePlugin{image.New()},
		Classes: capability.Classes{Storage: []capability.StorageClass{class}},
	})
	r.NoError(err)
	defer func() { r.NoError(m.Close()) }()
	_, err = m.Create(r.ctx, manager.CreateRequest{Name: "data", Size: 16 * mib})
	r.ErrorIs(err, volume.ErrInvalid)
}
