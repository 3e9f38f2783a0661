//go:build lab && linux

package lab_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab"
)

// The other tests mean something only if the lab reports failures, and its power cuts lose what was not synced.
func TestGuest(t *testing.T) {
	g := lab.Boot(t, lab.Config{Disks: []int64{1 << 26}})
	require.Equal(t, lab.Result{Stdout: "out\n", Stderr: "err\n", Status: 3}, g.Run("echo out; echo err >&2; exit 3"))
	require.Equal(t, "lo", g.Must("ls /sys/class/net"))
	require.Equal(t, "67108864", g.Must("blockdev --getsize64 /dev/vdb"))

	g.WriteFile("/srv/kept", "it's kept")
	g.Must("sync; echo shared >/share/file; echo lost >/srv/lost")
	g.PowerCut()
	_, err := g.Try("true")
	require.Error(t, err)
	g.Start()
	require.Equal(t, "it's kept", g.Must("cat /srv/kept"))
	require.Equal(t, "shared", g.Must("cat /share/file"))
	g.Must("test ! -s /srv/lost")
	g.Shutdown()
}
