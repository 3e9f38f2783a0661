package hostpath_test

import (
	"crypto/rand"
	"path/filepath"
	"testing"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestConformance(t *testing.T) {
	for _, typ := range []hostpath.Type{hostpath.DirectoryOrCreate, hostpath.FileOrCreate} {
		cfg := volumetest.Config{
			New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return hostpath.New() },
			Spec: func(_ *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
				return hostpath.Spec(filepath.Join(m.Dir(), rand.Text()), hostpath.Options{Type: typ})
			},
		}
		t.Run(string(typ)+"/fake", func(t *testing.T) { volumetest.Run(t, cfg) })
		cfg.Machine = mounttest.Kernel
		t.Run(string(typ)+"/kernel", func(t *testing.T) { volumetest.Run(t, cfg) })
	}
}
