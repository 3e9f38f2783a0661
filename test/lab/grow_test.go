//go:build lab && linux

package lab_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab"
)

const ext4Class = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: ext4}
provisioner: volkit/image
allowVolumeExpansion: true
parameters: {csi.storage.k8s.io/fstype: ext4}
`

func TestAMountedExt4Grows(t *testing.T) {
	onEachKernel(t, lab.Config{}, func(t *testing.T, g *lab.Guest) {
		g.WriteFile("/class.yaml", ext4Class)
		g.Must("volkit -f /class.yaml can ext4 expand-online")
		g.Must("volkit -f /class.yaml create data --class ext4 --size 32Mi")
		path := g.Must("volkit acquire web data")
		require.Equal(t, "ext4", g.Must("findmnt -no FSTYPE "+path))
		require.Contains(t, g.Run("fallocate -l 64M "+path+"/big").Stderr, "No space left")

		// The open file keeps the filesystem mounted throughout.
		g.Must("rm " + path + "/big; exec 3>" + path + "/log; echo before >&3; volkit -f /class.yaml expand data --size 256Mi 3>&-; echo after >&3")
		size, err := strconv.Atoi(g.Must("findmnt -bno SIZE " + path))
		require.NoError(t, err)
		require.Greater(t, size, 200<<20)
		g.Must("fallocate -l 128M " + path + "/big")

		g.Must("volkit release web")
		g.Must("e2fsck -fn $(find /var/lib/volkit/plugins -type f -size +200M | grep .)")
		require.Equal(t, "before\nafter", g.Must("cat $(volkit acquire web data)/log"))
	})
}
