package main

import (
	"os"
	"path/filepath"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
)

func TestOnlyAReadOnlyPersistentVolumeIsAttachedReadOnly(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		d.AddVolume("disk-2")
		r.write("in.yaml", `
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-2}
spec: {csi: {driver: csitest.volkit.dev, volumeHandle: disk-2, readOnly: true}}
`)
		r.ok(append(flags, withFile("acquire web pv-1 --read-only")...)...)
		path := r.ok(append(flags, withFile("acquire web pv-2")...)...)
		assert.Error(r, os.WriteFile(filepath.Join(path, "file"), nil, 0o600))
		readOnly := map[string]bool{}
		for _, call := range d.Calls() {
			if req, ok := call.Request.(*pb.ControllerPublishVolumeRequest); ok {
				readOnly[call.Handle] = req.GetReadonly()
			}
		}
		assert.Equal(r, map[string]bool{"disk-1": false, "disk-2": true}, readOnly)
	})
}

func TestAcquireWarnsOfAGroupThatIsNotApplied(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		require.NoError(r, d.RestartWith(func(cfg *csitest.Config) { cfg.MountGroup = false }))
		res := r.run(append(flags, "acquire", "web", "pv-1", "--fs-group", "2000")...)
		require.Zero(r, res.status, res.stderr)
		mnt := decode[manager.Mount](r, r.ok(append(flags, "acquire", "web", "pv-1", "--fs-group", "2000", "-o", "json")...))
		require.NotEmpty(r, mnt.GroupIgnored)
		assert.Equal(r, "volkit: warning: "+mnt.GroupIgnored+"\n", res.stderr)
		assert.Equal(r, mnt.Path+"\n", res.stdout)
		assert.Empty(r, r.run(append(flags, "acquire", "db", "pv-1")...).stderr)
	})
}
