package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASizeWithoutAUnitGetsAHint(t *testing.T) {
	r := plainRig(t)
	assert.Contains(t, r.run("expand", "data", "--size", "10").stderr, "taken as 10 bytes; write 10Gi")
	for _, meant := range []string{"10Ki", "1073741824"} {
		assert.NotContains(t, r.run("expand", "data", "--size", meant).stderr, "bytes;")
	}
}

func TestATutorialsClaimAndVolumeWorkAsTheyStand(t *testing.T) {
	r := kernelRig(t)
	dir := filepath.Join(r.dir, "new", "data")
	r.write("tutorial.yaml", fmt.Sprintf(`apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  storageClassName: manual
  hostPath: {path: %s}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [edge-7]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: claim}
spec: {storageClassName: manual, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`, dir))
	require.Contains(t, r.run("-f", "tutorial.yaml", "--node-name", "other", "acquire", "web", "claim").stderr, "not reachable")
	r.ok("-f", "tutorial.yaml", "--node-name", "Edge-7", "acquire", "web", "claim")
	assert.DirExists(t, dir)
	r.ok("release", "web")
}
