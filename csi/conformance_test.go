package csi_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestConformance(t *testing.T) {
	for _, mix := range []csitest.Config{{}, {Attach: true}, {Stage: true}, {Attach: true, Stage: true}} {
		// The driver outlives a restart of the adapter.
		drivers := map[mounttest.Machine]*csitest.Driver{}
		cfg := volumetest.Config{
			New: func(t *testing.T, m mounttest.Machine) volume.VolumePlugin {
				if drivers[m] == nil {
					mix.Mounter = m
					drivers[m] = csitest.New(t, mix)
				}
				return csi.New(drivers[m].Name(), drivers[m].Endpoint())
			},
			Spec: func(_ *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
				return drivers[m].AddVolume(rand.Text())
			},
		}
		name := fmt.Sprintf("attach=%t,stage=%t", mix.Attach, mix.Stage)
		t.Run(name+"/fake", func(t *testing.T) { volumetest.Run(t, cfg) })
		cfg.Machine = mounttest.Kernel
		t.Run(name+"/kernel", func(t *testing.T) { volumetest.Run(t, cfg) })
	}
}
