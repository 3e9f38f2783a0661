package volumetest

import (
	"path/filepath"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// NewHost returns a host that logs to the test and is cleaned up with it. Its Mounter is a
// *mounttest.Fake. As with a real host, its Dir is for the plugin to create.
func NewHost(t testing.TB) volume.VolumeHost {
	t.Helper()
	return hostOn(mounttest.New(t), zaptest.NewLogger(t))
}

func hostOn(m mounttest.Machine, log *zap.Logger) volume.VolumeHost {
	return volume.VolumeHost{NodeName: "volumetest-node", Mounter: m, Logger: log, Dir: filepath.Join(m.Dir(), "volumetest-plugin")}
}
