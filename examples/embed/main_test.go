package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) {
	if os.Getenv("EMBED_CHILD") != "" {
		main()
		return
	}
	mounttest.Main(m)
}

func TestPrintsAPathAndReleasesIt(t *testing.T) {
	dir := mounttest.Kernel(t).Dir()
	self, err := os.Executable()
	require.NoError(t, err)
	for _, root := range []string{filepath.Join(dir, "root"), "root"} {
		cmd := exec.Command(self, root)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "EMBED_CHILD=1")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		path := strings.TrimSpace(string(out))
		assert.True(t, strings.HasPrefix(path, filepath.Join(dir, "root")+"/"), path)
		assert.NoDirExists(t, path)
	}
}
