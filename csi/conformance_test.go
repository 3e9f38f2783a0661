package csi_test

import (
	"crypto/rand"
	"testing"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestConformance(t *testing.T) {
	slow := csitest.Config{
		Attach: true, Create: true, List: true, PageSize: 1, Snapshots: true, ReadyAfter: 2,
		ControllerExpand: true, Expansion: csitest.ExpandOffline,
	}
	for _, c := range []struct {
		name          string
		mix           csitest.Config
		block, kernel bool
	}{
		{"plain", csitest.Config{}, false, false},
		{"stage", csitest.Config{Stage: true}, false, false},
		{"full", csitest.Full(), false, true},
		{"slow", slow, false, false},
		{"block", csitest.Full(), true, true},
	} {
		// The driver outlives a restart of the adapter.
		drivers := map[mounttest.Machine]*csitest.Driver{}
		cfg := volumetest.Config{
			New: func(t *testing.T, m mounttest.Machine) volume.VolumePlugin {
				if drivers[m] == nil {
					mix := c.mix
					mix.Mounter = m
					drivers[m] = csitest.New(t, mix)
				}
				return csi.New(drivers[m].Name(), drivers[m].Endpoint())
			},
			Spec: func(_ *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
				spec := drivers[m].AddVolume(rand.Text())
				spec.Block, spec.Capacity = c.block, 1<<20
				return spec
			},
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			t.Run("fake", func(t *testing.T) { volumetest.Run(t, cfg) })
			if c.kernel {
				cfg.Machine = mounttest.Kernel
				t.Run("kernel", func(t *testing.T) { volumetest.Run(t, cfg) })
			}
		})
	}
}
