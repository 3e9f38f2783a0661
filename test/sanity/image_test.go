package sanity

import (
	"context"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

var alwaysLacks = slices.Concat(csitestLacks, []string{
	"ControllerModifyVolume not supported",
	"GroupControllerService not supported",
	"Modify Volume not supported",
	"Modify volume not supported",
	"NodeGetVolumeHealth not supported",
})

var imageLacks = slices.Concat(alwaysLacks, []string{
	"ControllerPublishVolume.readonly field not supported",
	"No MaxVolumesPerNode",
})

var imageLacksOnNode = slices.Concat(alwaysLacks, []string{
	"Controller Publish, UnpublishVolume not supported",
	"ControllerPublishVolume not supported",
	"ControllerUnpublishVolume not supported",
})

// startImage serves volkit/image. Every volume is made with the class parameters.
func startImage(driver csiserve.Config, parameters map[string]string) func(*testing.T, mounttest.Machine, *sanity.TestConfig) {
	return func(t *testing.T, m mounttest.Machine, cfg *sanity.TestConfig) {
		driver, plugin := driver, image.New()
		ctx, stop := context.WithCancel(context.Background())
		ready, done := make(chan struct{}), make(chan error, 1)
		driver.Plugin, driver.Endpoint = plugin, "unix://"+filepath.Join(m.Dir(), "csi.sock")
		driver.Host = volume.VolumeHost{NodeName: "node-1", Mounter: m, Dir: filepath.Join(m.Dir(), "state")}
		driver.Ready = func(string) { close(ready) }
		go func() { done <- csiserve.Serve(ctx, driver) }()
		select {
		case <-ready:
		case err := <-done:
			t.Fatal(err)
		}
		t.Cleanup(func() {
			volumes, err := plugin.ListVolumes(ctx, volume.ListVolumesRequest{})
			assert.NoError(t, err)
			assert.Empty(t, volumes)
			stop()
			assert.NoError(t, <-done)
		})
		cfg.Address = driver.Endpoint
		cfg.TestVolumeParameters = parameters
		cfg.TestNodeVolumeAttachLimit = true
		cfg.TestVolumeSize, cfg.TestVolumeExpandSize = 320<<20, 384<<20 // enough for xfs, which can always grow in use
	}
}
