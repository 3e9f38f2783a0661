package emptydir_test

import (
	"testing"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestConformance(t *testing.T) {
	for name, opts := range map[string]emptydir.Options{"disk": {}, "memory": {Memory: true, Size: 1 << 20}} {
		cfg := volumetest.Config{
			New:  func(*testing.T, mounttest.Machine) volume.VolumePlugin { return emptydir.New() },
			Spec: func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec { return emptydir.Spec(opts) },
		}
		t.Run(name+"/fake", func(t *testing.T) { volumetest.Run(t, cfg) })
		cfg.Machine = mounttest.Kernel
		t.Run(name+"/kernel", func(t *testing.T) { volumetest.Run(t, cfg) })
	}
}
