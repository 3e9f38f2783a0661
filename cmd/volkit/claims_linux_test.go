package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// imageClasses are a default class that deletes, and one that retains.
const imageClasses = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: scratch, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: volkit/image
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: keep}
provisioner: volkit/image
allowVolumeExpansion: true
reclaimPolicy: Retain
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {name: keep}
driver: volkit/image
deletionPolicy: Retain
`

// claimManifest asks for 24Mi. more is further fields of its spec.
func claimManifest(namespace, name, more string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: %s, name: %s, annotations: {example.com/team: blue}}
spec: {resources: {requests: {storage: 24Mi}}, %s}
`, namespace, name, more)
}

// withFile returns a command line with the manifests of in.yaml.
func withFile(line string) []string { return strings.Fields("-f in.yaml " + line) }

func (r *rig) made(line string) manager.Asset {
	r.Helper()
	return decode[manager.Asset](r, r.ok(withFile("-o json "+line)...))
}

func (r *rig) refuses(want string, args ...string) {
	r.Helper()
	res := r.run(args...)
	assert.NotZero(r, res.status, "%q", args)
	assert.Contains(r, res.stderr, want, "%q", args)
}

func TestAClaimSaysAllThatCreateNeeds(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.write("in.yaml", imageClasses+
			claimManifest("shop", "data", "storageClassName: keep, accessModes: [ReadWriteOncePod]")+
			claimManifest("shop", "twin", "dataSource: {kind: PersistentVolumeClaim, name: data}")+
			claimManifest("shop", "back", "dataSourceRef: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: nightly}"))
		assert.Contains(r, r.ok(withFile("__complete create t")...), "twin\n")
		made := r.made("create data")
		assert.Equal(r, "keep", made.Class)
		assert.EqualValues(r, 24<<20, made.Size)
		assert.Equal(r, made, r.made("create shop/data"))

		path := r.ok(withFile("acquire web data")...)
		require.NoError(r, os.WriteFile(filepath.Join(path, "file"), []byte("kept"), 0o600))
		r.refuses("admits one workload", "acquire", "rival", "data")
		r.ok(withFile("snapshot create shop/data nightly")...)
		for _, name := range []string{"twin", "back"} {
			assert.Equal(r, r.made("create "+name), r.made("create "+name))
			data, err := os.ReadFile(filepath.Join(r.ok("acquire", "web", name), "file"))
			require.NoError(r, err)
			assert.Equal(r, "kept", string(data))
		}
		r.ok("release", "web")
		assert.Contains(r, r.ok(withFile("expand shop/data --size 32Mi")...), "32Mi")
		assert.Contains(r, r.ok(withFile("__complete delete d")...), "data\n")
		r.ok(withFile("delete shop/data")...)
		r.refuses("not found", "acquire", "web", "data")
	})
}

func TestFlagsOverrideAClaim(t *testing.T) {
	r := kernelRig(t)
	const spec = "storageClassName: keep, volumeMode: Block, accessModes: [ReadWriteOncePod]"
	r.write("in.yaml", imageClasses+claimManifest("default", "disk", spec)+claimManifest("default", "files", spec))
	r.made("create disk")
	assert.True(t, decode[manager.Mount](r, r.ok("-o", "json", "acquire", "web", "disk")).Block)

	made := r.made("create files --class scratch --size 16Mi --block=false --access-mode ReadWriteOnce")
	assert.Equal(t, "scratch", made.Class)
	assert.EqualValues(t, 16<<20, made.Size)
	for _, workload := range []string{"web", "db"} {
		assert.DirExists(t, r.ok("acquire", workload, "files"))
	}
	r.ok("prune", "--all")
}

func TestAClaimsNamesReachTheDriver(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	r.write("in.yaml", `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: secret}
provisioner: csitest.volkit.dev
parameters:
  csi.storage.k8s.io/provisioner-secret-name: ${pvc.name}-${pvc.annotations['example.com/team']}
  csi.storage.k8s.io/provisioner-secret-namespace: ${pvc.namespace}
---
apiVersion: v1
kind: Secret
metadata: {namespace: shop, name: data-blue}
stringData: {password: example}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: gold}
driverName: csitest.volkit.dev
parameters: {iops: "9000"}
`+claimManifest("shop", "data", "storageClassName: secret, volumeAttributesClassName: gold"))
	d.RequireSecret("CreateVolume", map[string]string{"password": "example"})
	r.ok(append(flags, withFile("create data")...)...)
	var sent []map[string]string
	for _, call := range d.Calls() {
		if req, ok := call.Request.(interface{ GetMutableParameters() map[string]string }); ok && call.Method == "CreateVolume" {
			sent = append(sent, req.GetMutableParameters())
		}
	}
	assert.Equal(t, []map[string]string{{"iops": "9000"}}, sent)
}

func TestClaimsOfOneNameNeverShareAVolume(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.write("a.yaml", claimManifest("a", "data", ""))
		r.write("b.yaml", claimManifest("b", "data", ""))
		r.write("default.yaml", claimManifest("default", "data", ""))
		r.refuses("a/data or b/data", "-f", "a.yaml", "-f", "b.yaml", "create", "data")
		r.ok("-f", "a.yaml", "-f", "b.yaml", "create", "a/data")
		for _, line := range []string{"create data", "create data --size 24Mi", "acquire web data", "expand data --size 1Gi", "snapshot create data s", "delete data"} {
			for _, file := range []string{"b.yaml", "default.yaml"} {
				r.refuses(`made for claim "a/data"`, strings.Fields("-f "+file+" "+line)...)
			}
		}
		r.refuses(`made for claim "a/data"`, "-f", "a.yaml", "-f", "b.yaml", "acquire", "web", "b/data")
		r.refuses("not found", "acquire", "web", "b/data")
		r.refuses("a/data or b/data", "-f", "a.yaml", "-f", "b.yaml", "acquire", "web", "data")
		assert.Equal(r, "volume a/data deleted", r.ok("delete", "a/data"))
		r.ok("-f", "b.yaml", "create", "data")
		r.refuses(`made for claim "b/data"`, "-f", "a.yaml", "acquire", "web", "data")
	})
}

func TestAClaimThatAsksForOtherDataGetsNoEmptyVolume(t *testing.T) {
	r := kernelRig(t)
	r.serve("agent") // which may know claims that the command does not
	r.write("in.yaml", claimManifest("default", "bound", "volumeName: absent")+
		claimManifest("default", "picky", "selector: {matchLabels: {a: b}}")+
		claimManifest("default", "static", `storageClassName: ""`)+
		claimManifest("default", "filled", "dataSourceRef: {apiGroup: example.com, kind: Backup, name: b}")+
		claimManifest("default", "twin", "dataSource: {kind: PersistentVolumeClaim, name: absent}"))
	for name, want := range map[string]string{
		"bound": "volumeName", "picky": "selector", "static": "storageClassName", "filled": "example.com/Backup",
		"twin": `"default/absent" not found`, "statik": `did you mean "static"`,
	} {
		r.refuses(want, withFile("create "+name)...)
	}
	assert.Equal(t, exitUsage, r.run("create", "static").status)
	assert.Empty(t, decode[node.Status](r, r.ok("-o", "json", "status")).Assets)
	r.made("create static --class image")
}

func TestAnAgentsClaimsNeedNoFile(t *testing.T) {
	r := kernelRig(t)
	r.write("in.yaml", claimManifest("shop", "data", ""))
	r.serve(withFile("agent")...)
	assert.Equal(t, "volume data created: 24Mi, class image", r.ok("create", "data"))
}

func TestAVolumeMadeWithoutAClaimKeepsItsName(t *testing.T) {
	r := kernelRig(t)
	r.ok("create", "data", "--size", "16Mi")
	r.write("in.yaml", claimManifest("shop", "data", "")+claimManifest("shop", "twin", "dataSource: {kind: PersistentVolumeClaim, name: data}"))
	assert.EqualValues(t, 16<<20, r.made("create data --size 16Mi").Size)
	r.refuses("exists with another namespace", withFile("create data")...)
	r.refuses(`volume "data" was made without a claim`, withFile("acquire web shop/data")...)
	r.made("create twin")
	r.ok(withFile("delete data")...)
}

func TestACopyKeepsItsSourcesClass(t *testing.T) {
	r := kernelRig(t)
	r.write("in.yaml", imageClasses)
	r.made("create data --class keep --size 16Mi")
	r.made("snapshot create data nightly")
	assert.Equal(t, "keep", r.made("create twin --from-volume data").Class)
	assert.Equal(t, "keep", r.made("create back --from-snapshot nightly").Class)
	assert.Equal(t, "scratch", r.made("create named --from-volume data --class scratch").Class)
}

func TestACopyKeepsItsSourcesMode(t *testing.T) {
	r := kernelRig(t)
	r.write("in.yaml", "")
	r.made("create disk --size 16Mi --block")
	r.ok("snapshot", "create", "disk", "nightly")
	for name, source := range map[string]string{"twin": " --from-volume disk", "back": " --from-snapshot nightly"} {
		assert.Equal(t, r.made("create "+name+source), r.made("create "+name+source+" --block"))
		assert.True(t, decode[manager.Mount](r, r.ok("-o", "json", "acquire", "web", name)).Block)
		r.refuses("block", withFile("create other --block=false"+source)...)
	}
	r.ok("release", "web")
	r.ok("snapshot", "delete", "nightly")
	r.made("create back --from-snapshot nightly")
}

func TestADeleteThatOnlyForgetsSaysWhatStays(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.write("in.yaml", imageClasses)
		data := r.made("create data --class keep --size 16Mi")
		snapshot := r.made("snapshot create data nightly")
		other := r.made("create other --class keep --size 16Mi")
		gone := r.made("create gone --size 16Mi")
		assert.NotContains(r, r.run("doctor").stdout, "no record")

		assert.Equal(r, "volume data forgotten, but its data stays (driver volkit/image, handle "+data.Handle+"): its class's policy is Retain", r.ok("delete", "data"))
		assert.Contains(r, r.ok("snapshot", "delete", "nightly"), "stays (driver volkit/image, handle "+snapshot.Handle)
		kept := decode[node.Removal](r, r.ok("-o", "json", "delete", "other")).Kept
		assert.Equal(r, "volkit/image", kept.Driver)
		assert.Equal(r, other.Handle, kept.Handle)
		assert.JSONEq(r, `{"existed": true}`, r.ok("-o", "json", "delete", "gone"))

		r.ok("dismiss", other.Handle)
		remedies := map[string]string{}
		for _, f := range decode[[]node.Finding](r, r.run("-o", "json", "doctor").stdout) {
			if subject, path, ok := strings.Cut(f.Message, " of volkit/image, at "); ok {
				remedies[subject] = f.Remedy
				assert.FileExists(r, path)
				assert.NotContains(r, path, gone.Handle)
			}
		}
		assert.Len(r, remedies, 3)
		assert.Contains(r, remedies[`the deleted volume "data" is retained as `+data.Handle], "adopt --class keep --handle "+data.Handle+" data")
		assert.Contains(r, remedies[`the deleted snapshot "nightly" is retained as `+snapshot.Handle], "dismiss "+snapshot.Handle)
		assert.Contains(r, remedies["no record names the volume "+other.Handle], "adopt --class CLASS --handle "+other.Handle)

		// The remedy works.
		for name, handle := range map[string]string{"data": data.Handle, "other": other.Handle} {
			r.ok(withFile("adopt --class keep --handle " + handle + " " + name)...)
			assert.NotContains(r, r.run("doctor").stdout, handle)
		}
	})
}

func TestADenseManifestIsRefusedInModestMemory(t *testing.T) {
	r := plainRig(t)
	r.write("in.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata: ["+strings.Repeat("1,", 8<<20-64)+"1]\n")
	p := r.command(withFile("classes")...).start()
	res := p.wait()
	assert.Equal(t, exitFailed, res.status)
	assert.Contains(t, res.stderr, "in.yaml: the manifests are denser than the limit")

	// A child's peak starts at that of the process which started it, so a harmless run gives the baseline.
	r.write("in.yaml", imageClasses)
	harmless := r.command(withFile("classes")...).start()
	require.Zero(t, harmless.wait().status)
	peak := func(state *os.ProcessState) int64 { return state.SysUsage().(*syscall.Rusage).Maxrss >> 10 }
	assert.Less(t, peak(p.ProcessState)-peak(harmless.ProcessState), int64(140), "MiB")

	r.refuses("reading the manifests: context deadline exceeded", withFile("--timeout 1ns classes")...)
}

func TestADriversAnnotationsAreRemembered(t *testing.T) {
	r := plainRig(t)
	r.write("in.yaml", `
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csitest.volkit.dev
  annotations: {storage.volkit.dev/create-metadata: "true", storage.volkit.dev/default-fstype: xfs}
`)
	r.ok(withFile("status")...)
	r.ok("status")
	data, err := os.ReadFile(filepath.Join(r.root, "drivers.json"))
	require.NoError(t, err)
	remembered := decode[struct{ Settings json.RawMessage }](r, string(data))
	assert.JSONEq(t, `{"csitest.volkit.dev": {"createMetadata": true, "defaultFSType": "xfs"}}`, string(remembered.Settings))
}
