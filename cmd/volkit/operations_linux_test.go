package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

const operationClasses = `
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: gold}
driverName: csitest.volkit.dev
parameters: {iops: "9000"}
---
apiVersion: groupsnapshot.storage.k8s.io/v1beta1
kind: VolumeGroupSnapshotClass
metadata: {name: together}
driver: csitest.volkit.dev
deletionPolicy: Delete
`

// offers returns what a shell is offered for the last word of a line.
func (r *rig) offers(line string) []string {
	r.Helper()
	words := strings.Fields(r.ok(strings.Split("__complete "+line, " ")...))
	return words[:len(words)-1] // the last is a directive
}

// driverWithVolumes starts a driver that the root remembers, and creates volumes of its implied class.
func (r *rig) driverWithVolumes(names ...string) *csitest.Driver {
	d, _ := r.driver()
	r.write("in.yaml", operationClasses)
	for _, name := range names {
		r.ok("--csi", d.Endpoint(), "create", name, "--size", "16Mi")
	}
	return d
}

func TestModify(t *testing.T) {
	bothWays(t, func(r *rig) {
		d := r.driverWithVolumes("data")
		r.refuses(`did you mean "gold"`, withFile("modify data --attributes-class glod")...)
		r.refuses(`did you mean "data"`, withFile("modify dta --attributes-class gold")...)
		assert.Equal(r, exitUsage, r.run("modify", "data").status)
		assert.Zero(r, d.Count("ControllerModifyVolume"))

		assert.Equal(r, "volume data has the attributes of class gold", r.ok(withFile("modify data --attributes-class gold")...))
		assert.JSONEq(r, `{"volume": "data", "attributesClass": "gold"}`, r.ok(withFile("modify data --attributes-class gold -o json")...))
		volumes := d.Volumes()
		made := slices.IndexFunc(volumes, func(v csitest.Volume) bool { return v.Name != "" })
		assert.Equal(r, map[string]string{"iops": "9000"}, volumes[made].MutableParameters)
		assert.Equal(r, []string{"gold"}, r.offers("-f in.yaml modify data --attributes-class "))
		assert.Equal(r, []string{"data"}, r.offers("modify --attributes-class gold "))
	})
}

func TestAGroupSnapshotsMembersAreRestored(t *testing.T) {
	bothWays(t, func(r *rig) {
		d := r.driverWithVolumes("data", "logs")
		require.NoError(r, d.RestartWith(func(cfg *csitest.Config) { cfg.ReadyAfter = 2 }))
		for _, name := range []string{"data", "logs"} {
			require.NoError(r, os.WriteFile(filepath.Join(r.ok("acquire", "web", name), "file"), []byte(name), 0o600))
		}
		cut := r.made("snapshot create-group nightly logs data --no-wait")
		assert.Equal(r, manager.StateCreating, cut.State)
		assert.Equal(r, "together", cut.Class)
		assert.Equal(r, "snapshot nightly is ready", r.ok("snapshot", "wait", "nightly"))
		assert.Len(r, r.made("snapshot wait nightly").Members, 2)
		assert.Equal(r, "group snapshot nightly created\n  nightly/0 is of volume logs\n  nightly/1 is of volume data",
			r.ok(withFile("snapshot create-group nightly logs data")...))
		assert.Len(r, d.Snapshots(), 2)

		for member, name := range map[string]string{"nightly/0": "logs", "nightly/1": "data"} {
			r.ok("create", "old-"+name, "--from-snapshot", member)
			data, err := os.ReadFile(filepath.Join(r.ok("acquire", "web", "old-"+name), "file"))
			require.NoError(r, err)
			assert.Equal(r, name, string(data))
		}
		assert.Equal(r, []string{"nightly/0", "nightly/1"}, r.offers("create x --from-snapshot "))
		assert.Equal(r, []string{"nightly"}, r.offers("snapshot wait "))
		assert.Equal(r, []string{"logs", "old-data", "old-logs"}, r.offers("snapshot create-group g data "))
		assert.Equal(r, []string{"together"}, r.offers("-f in.yaml snapshot create-group --class "))
		r.refuses("nightly/0", "create", "whole", "--from-snapshot", "nightly")
		r.refuses(`wait for "nightly"`, "snapshot", "wait", "nightly/0")
		r.refuses(`did you mean "nightly"`, "snapshot", "wait", "nightyl")
		r.refuses("only with its group", "snapshot", "delete", "nightly/0")
		assert.Equal(r, "snapshot nightly deleted", r.ok("snapshot", "delete", "nightly"))
		assert.Empty(r, d.Snapshots())

		// With no file a group has a class too, and the command waits.
		assert.Equal(r, manager.StateReady, decode[manager.Asset](r, r.ok("-o", "json", "snapshot", "create-group", "weekly", "data", "logs")).State)
	})
}

func TestABadGroupSendsNoCall(t *testing.T) {
	r := kernelRig(t)
	d := r.driverWithVolumes("data")
	r.write("claims.yaml", claimManifest("a", "first", "")+claimManifest("b", "second", ""))
	r.ok("--csi", d.Endpoint(), "-f", "claims.yaml", "create", "first")
	r.ok("--csi", d.Endpoint(), "-f", "claims.yaml", "create", "second")
	for line, want := range map[string]string{
		"g":                    "too few",
		"g data data":          "twice",
		"g first a/first":      "twice",
		"g data dta":           `did you mean "data"`,
		"g first data second":  `namespaces "a" and "b"`,
		"g/0 data":             `"/"`,
		"volkit-verify-g data": "scratch",
		"g data --class none":  `"none"`,
	} {
		r.refuses(want, strings.Fields("snapshot create-group "+line)...)
	}
	assert.Zero(t, d.Count("CreateVolumeGroupSnapshot"))
}

func TestCapacity(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		require.NoError(r, d.RestartWith(func(cfg *csitest.Config) { cfg.Capacity = 100 << 20 }))
		before := decode[node.Capacity](r, r.ok("--csi", d.Endpoint(), "capacity", "-o", "json"))
		assert.Equal(r, d.Name(), before.Class)
		r.ok(append(flags, "create", "data", "--class", "fast", "--size", "16Mi")...)
		assert.Equal(r, "class fast has "+size(before.Available-16<<20)+" available", r.ok(append(flags, "capacity", "fast")...))
		r.refuses(`did you mean "fast"`, append(flags, "capacity", "fsat")...)
		assert.Equal(r, []string{"fast", "fixed"}, r.offers("-f m.yaml capacity f"))
	})
}

func TestHealth(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		r.ok(append(flags, "acquire", "web", "pv-1", "--as", "data")...)
		assert.Regexp(r, "^healthy", r.ok("health", "web", "data"))
		d.SetHealth("disk-1", csitest.Problem{Message: "a replica is lost"})
		res := r.run("health", "web", "data")
		assert.Equal(r, exitFailed, res.status)
		assert.Regexp(r, "^abnormal: .*a replica is lost", res.stdout)
		res = r.run("health", "web", "data", "-o", "json")
		assert.Equal(r, exitFailed, res.status)
		assert.True(r, decode[volume.Health](r, res.stdout).Abnormal)
		r.refuses(`did you mean "web"`, "health", "wbe", "data")
		r.refuses(`did you mean "data"`, "health", "web", "dta")
		assert.Equal(r, []string{"data"}, r.offers("health web "))
	})
}
