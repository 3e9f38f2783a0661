//go:build lab

package nfs_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/nfs"
	"github.com/volkit/volkit/volume/volumetest"
)

// The lab runs this in a guest, which exports a directory on its own loopback.
func TestConformanceOnAServer(t *testing.T) {
	export := os.Getenv("VOLKIT_NFS_EXPORT")
	if export == "" {
		mounttest.Skip(t, "there is no NFS server outside the lab: run make lab")
	}
	options := nfs.Options{MountOptions: []string{"nfsvers=" + os.Getenv("VOLKIT_NFS_VERSION")}}
	volumetest.Run(t, volumetest.Config{
		Machine: mounttest.Kernel,
		New:     func(*testing.T, mounttest.Machine) volume.VolumePlugin { return nfs.New() },
		Spec: func(t *testing.T, _ mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
			dir, err := os.MkdirTemp(export, "volume")
			require.NoError(t, err)
			return nfs.Spec("127.0.0.1", dir, options)
		},
	})
}
