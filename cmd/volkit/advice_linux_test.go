package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
)

func TestWritesToABarePathAreCalledWhatTheyAre(t *testing.T) {
	r := kernelRig(t)
	r.hostVolume("host")
	path := r.do("-f in.yaml acquire web host")
	require.NoError(t, mount.UnmountAll(t.Context(), r.machine, path))
	require.NoError(t, os.WriteFile(filepath.Join(path, "early"), nil, 0o600))
	explains := func(command string) {
		said := r.run(command).stdout
		assert.Contains(t, said, path+".unmounted-", command)
		assert.Contains(t, said, "while the volume was not mounted", command)
		assert.Contains(t, said, "copy what you need into the volume", command)
		assert.NotContains(t, strings.ToLower(said), "no record explains", command)
	}
	explains("reconcile")
	explains("status")
	explains("doctor")
	r.do("release web")
	explains("status")
	explains("doctor")
}
