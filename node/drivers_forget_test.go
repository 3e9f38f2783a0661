package node_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// onlyDriver has the root remember the rig's driver, and returns its row.
func (r *rig) onlyDriver() node.DriverStatus {
	r.t.Helper()
	all, err := r.with().Drivers(r.t.Context())
	require.NoError(r.t, err)
	require.Len(r.t, all, 1)
	return all[0]
}

func TestADriverStaysForAVolumeInTheAgentsFiles(t *testing.T) {
	r := fake(t)
	name := r.onlyDriver().Name
	_, stop := r.serve(r.config(nil, fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: %s, volumeHandle: vol-1}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim},
 spec: {accessModes: [ReadWriteOnce], volumeName: disk, resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: elsewhere},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: other.example, volumeHandle: vol-1}}}
`, name)), node.AgentConfig{})
	assert.Equal(t, []string{"disk"}, r.onlyDriver().Volumes)
	_, err := r.bare().RemoveDriver(t.Context(), node.RemoveDriverRequest{Name: name})
	require.ErrorIs(t, err, volume.ErrConflict)
	assert.Contains(t, err.Error(), `needed by PersistentVolume "disk": take those out of the files first`)

	stop()
	removal, err := r.bare().RemoveDriver(t.Context(), node.RemoveDriverRequest{Name: name})
	require.NoError(t, err)
	assert.True(t, removal.Existed)
}

func TestADriverStaysForRetainedData(t *testing.T) {
	bothWays(t, fake, func(t *testing.T, r *rig) {
		name := r.onlyDriver().Name
		c := r.with(class("keep", name, "reclaimPolicy: Retain"))
		made, err := c.Create(t.Context(), node.CreateRequest{Volume: "data", Size: 16 * mib})
		require.NoError(t, err)
		_, err = c.Delete(t.Context(), node.DeleteRequest{Name: "data"})
		require.NoError(t, err)
		assert.Equal(t, []string{"data"}, r.onlyDriver().Volumes)
		_, err = r.bare().RemoveDriver(t.Context(), node.RemoveDriverRequest{Name: name})
		require.ErrorIs(t, err, volume.ErrConflict)
		assert.Regexp(t, `needed by retained volume "data": .* ls --retained.* dismiss HANDLE`, err.Error())

		_, err = c.Dismiss(t.Context(), node.DismissRequest{Handle: made.Handle})
		require.NoError(t, err)
		removal, err := r.bare().RemoveDriver(t.Context(), node.RemoveDriverRequest{Name: name})
		require.NoError(t, err)
		assert.True(t, removal.Existed)
	})
}
