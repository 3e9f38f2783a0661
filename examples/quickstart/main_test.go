package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) {
	if os.Getenv("QUICKSTART_CHILD") != "" {
		main()
		return
	}
	mounttest.Main(m)
}

// quickstart runs the program, checks that it leaves nothing behind, and returns the CSI calls that it printed.
func quickstart(t *testing.T, args ...string) string {
	tmp := mounttest.New(t).Dir()
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), "QUICKSTART_CHILD=1", "TMPDIR="+tmp)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), `reader reads "hello", and cannot write`)
	left, err := filepath.Glob(filepath.Join(tmp, "vk*"))
	require.NoError(t, err)
	assert.Empty(t, left)
	return strings.Join(regexp.MustCompile(`\w+Volume\b`).FindAllString(string(out), -1), " ")
}

func TestOnTheEmbeddedDriver(t *testing.T) {
	assert.Equal(t, "ControllerPublishVolume NodeStageVolume NodePublishVolume NodePublishVolume "+
		"NodeUnpublishVolume NodeUnpublishVolume NodeUnstageVolume ControllerUnpublishVolume", quickstart(t))
}

func TestOnSomeoneElsesDriver(t *testing.T) {
	driver := csitest.New(t, csitest.Config{Mounter: mounttest.Kernel(t), Attributes: map[string]string{}})
	driver.AddVolume("theirs")
	assert.Equal(t, "NodePublishVolume NodePublishVolume NodeUnpublishVolume NodeUnpublishVolume",
		quickstart(t, "-csi", driver.Endpoint(), "-handle", "theirs"))
	files, err := os.ReadDir(driver.DataDir("theirs"))
	require.NoError(t, err)
	assert.Empty(t, files, "the volume is left as it was")
}
