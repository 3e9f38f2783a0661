package manifest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

const (
	fixtures   = "../../testdata/manifests"
	classHead  = "apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: x}\nprovisioner: p\n"
	secretHead = "apiVersion: v1\nkind: Secret\nmetadata: {name: x}\n"
)

func parse(text string) (*Set, error) { return Parse(File{"f", []byte(text)}) }

func mustParse(t *testing.T, text string) *Set {
	t.Helper()
	set, err := parse(text)
	require.NoError(t, err, text)
	return set
}

func pv(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

func pvc(meta, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {%s}, spec: {resources: {requests: {storage: 1Gi}}, %s}}\n", meta, spec)
}

func affinity(expressions string) string {
	return "local: {path: /a}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [" + expressions + "]}]}}"
}

func TestEveryFieldArrives(t *testing.T) {
	set, err := Load(fixtures)
	require.NoError(t, err)
	const driver, entry = "disk.example.com", `ProvisionerCapability "filer" sets spec.features.`
	assert.Equal(t, capability.Classes{
		Storage: []capability.StorageClass{{
			Name: "fast", Provisioner: driver, Parameters: map[string]string{"iops": "3000"}, MountOptions: []string{"noatime"},
			ReclaimPolicy: capability.Retain, AllowVolumeExpansion: true, VolumeBindingMode: "Immediate",
			AllowedTopologies: []map[string][]string{{"zone": {"a", "b"}}}, Created: time.Date(2024, 5, 1, 10, 0, 0, 0, time.UTC),
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		}},
		Snapshots:      []capability.SnapshotClass{{Name: "nightly", Driver: driver, DeletionPolicy: capability.Delete}},
		GroupSnapshots: []capability.SnapshotClass{{Name: "together", Driver: driver, DeletionPolicy: capability.Retain}},
		Attributes:     []capability.AttributesClass{{Name: "gold", Driver: driver, Parameters: map[string]string{"iops": "9000"}}},
		Provisioners: []capability.Provisioner{{Name: "example.com/filer", Version: "1.2", Features: map[capability.Feature]capability.Answer{
			capability.Create:       {Verdict: capability.Yes, Reason: entry + "volume.create to true"},
			capability.Clone:        {Verdict: capability.No, Reason: "the filer has no licence for clones"},
			capability.Expand:       {Verdict: capability.Yes, Reason: entry + "volume.expandMode to OFFLINE"},
			capability.ExpandOnline: {Verdict: capability.No, Reason: entry + "volume.expandMode to OFFLINE"},
			capability.Snapshot:     {Verdict: capability.No, Reason: entry + "snapshot.create to false"},
			capability.Restore:      {Verdict: capability.No, Reason: entry + "snapshot.create to false"},
		}}},
	}, set.Classes)
	assert.Equal(t, map[string]volume.DriverSettings{driver: {
		SkipAttach: true, WorkloadInfo: true, Ephemeral: true, NoPersistent: true, FSGroupPolicy: volume.FSGroupFile, Republish: true,
		SELinuxMount: true, TokensInSecret: true, TokenRequests: []volume.TokenRequest{{Audience: "vault", ExpirationSeconds: 600}},
	}}, set.Drivers)
	login := volume.SecretRef{Namespace: "default", Name: "login"}
	assert.Equal(t, volume.StaticSecrets{login: {"user": "admin", "password": "example"}}, set.Secrets)
	assert.Equal(t, []string{"data", "disk-1", "media", "share"}, set.VolumeNames())

	ref := func(name string) volume.SecretRef { return volume.SecretRef{Namespace: "storage", Name: name} }
	for _, name := range []string{"disk-1", "data", "shop/data"} {
		spec, err := set.Spec(name)
		require.NoError(t, err)
		assert.Equal(t, &volume.Spec{
			Name: "disk-1", Driver: driver, Handle: "vol-0001", Attributes: map[string]string{"pool": "café"}, FSType: "ext4",
			MountOptions: []string{"noatime"}, ReadOnly: true, AttachReadOnly: true, Class: "fast", Capacity: 10 << 30,
			Secrets:  volume.SecretRefs{Attach: ref("attach"), Stage: login, Publish: ref("publish"), Expand: ref("expand"), NodeExpand: ref("grow")},
			Topology: []map[string]string{{"zone": "a", "rack": "1"}, {"zone": "b", "rack": "1"}},
		}, spec)
		spec.Attributes["pool"] = "must not reach the next caller"
	}
	spec, err := set.Spec("media")
	require.NoError(t, err)
	assert.Equal(t, &volume.Spec{Name: "share", Driver: "volkit/nfs", Handle: "[2001:db8::1]:/media", ReadOnly: true,
		AccessMode: volume.ReadWriteMany, Capacity: 1288490189}, spec)
	assert.Equal(t, claim{Name: "media", Namespace: "default", NoClass: true, Size: 1 << 30, AccessMode: volume.ReadWriteMany}, set.claims["default/media"])
}

func TestBuiltInVolumesAndClaimSources(t *testing.T) {
	set := mustParse(t, pv("h", "hostPath: {path: /a, type: Directory}")+
		pv("l", "volumeMode: Block, "+affinity("{key: z, operator: In, values: [a, b]}, {key: z, operator: In, values: [c, b]}"))+
		pvc("name: c, annotations: {volume.beta.kubernetes.io/storage-class: old}",
			"volumeMode: Block, volumeAttributesClassName: gold, dataSource: {kind: VolumeSnapshot, name: s}"))
	for name, want := range map[string]*volume.Spec{
		"h": {Name: "h", Driver: "volkit/hostpath", Handle: "/a", Attributes: map[string]string{"type": "Directory"}},
		"l": {Name: "l", Driver: "volkit/local", Handle: "/a", Block: true, Topology: []map[string]string{{"z": "b"}}},
	} {
		got, err := set.Spec(name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	c := set.claims["default/c"]
	c.Annotations = nil
	assert.Equal(t, claim{Name: "c", Namespace: "default", Class: "old", AttributesClass: "gold", Size: 1 << 30, Block: true,
		Source: dataSource{APIGroup: "snapshot.storage.k8s.io", Kind: "VolumeSnapshot", Name: "s"}}, c)
}

func TestWhatCannotBeServedFailsAlone(t *testing.T) {
	var wide string
	for i := range 70 {
		wide += fmt.Sprintf("{key: k%d, operator: In, values: [a, b]},", i)
	}
	const local = "local: {path: /a}, "
	set := mustParse(t, pv("iscsi", "iscsi: {lun: 0}")+pv("bare", "")+pv("wide", affinity(wide))+pv("nowhere", affinity(""))+
		pv("notin", affinity("{key: z, operator: NotIn, values: [a]}"))+
		pvc("name: loose", "")+pvc("name: lost", "volumeName: gone")+pvc("name: twin, namespace: a", "")+pvc("name: twin, namespace: b", "")+
		pv("old", local+"claimRef: {name: reborn, uid: '1'}")+pvc("name: reborn, uid: '2'", "")+pvc("name: thief", "volumeName: old")+
		pv("one", local+"claimRef: {name: torn}")+pv("two", local+"claimRef: {name: torn}")+pvc("name: torn", ""))
	for name, want := range map[string]struct {
		cause error
		text  string
	}{
		"iscsi": {errors.ErrUnsupported, "f:2: PersistentVolume \"iscsi\": spec.iscsi"}, "notin": {errors.ErrUnsupported, "cannot express NotIn"},
		"bare": {volume.ErrInvalid, "no volume type"}, "wide": {volume.ErrInvalid, "1024 labels"}, "nowhere": {volume.ErrInvalid, "matches no node"},
		"loose": {volume.ErrInvalid, "not bound"}, "lost": {volume.ErrInvalid, "manifests lack"}, "twin": {volume.ErrInvalid, "a/twin or b/twin"},
		"reborn": {volume.ErrInvalid, "not bound"}, "thief": {volume.ErrConflict, "another claim"}, "torn": {volume.ErrConflict, "both"},
		"iscis": {volume.ErrNotFound, `did you mean "iscsi"`}, "c/twin": {volume.ErrNotFound, "c/twin"},
	} {
		_, err := set.Spec(name)
		require.ErrorIs(t, err, want.cause, name)
		assert.ErrorContains(t, err, want.text)
		assert.Equal(t, errors.Is(want.cause, volume.ErrNotFound), errors.Is(err, volume.ErrNotFound), name)
	}
}

func utf16Text(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestSpellingsOfOneFileAgree(t *testing.T) {
	const clean = classHead + "allowVolumeExpansion: true\nparameters: {a: '0755', b: 'é😀'}\n"
	const body = `"metadata":{"name":"x"},"provisioner":"p","allowVolumeExpansion":true,"parameters":{"a":"0755","b":"\u00e9\ud83d\ude00"}}`
	const json = `{"apiVersion":"storage.k8s.io\/v1","kind":"StorageClass",` + body
	want := mustParse(t, clean)
	for _, text := range []string{
		"\ufeff" + clean + "\ufeff---\n" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "---\n# note\n---\n{}\n---\n" + clean + "---\n",
		utf16Text(binary.LittleEndian, "\ufeff"+clean), utf16Text(binary.BigEndian, "\ufeff"+json), utf16Text(binary.LittleEndian, clean),
		strings.Replace(clean, "/v1", "/v1beta1", 1), strings.Replace(clean, "'0755'", "0755", 1), strings.Replace(clean, "true", "yes", 1),
		clean + "provisioner: p\nreclaimPolicy: Delete\n", json, json + "\n" + json, "[" + json + "]",
		`{"apiVersion":"storage.k8s.io/v1","kind":"StorageClassList","items":[{` + body + "]}",
		classHead + "status: &d {a: '0755', b: other}\nallowVolumeExpansion: true\nparameters: {<<: [*d], b: 'é😀'}\n",
		clean + "---\n{apiVersion: vault.example.com/v1, kind: Secret, spec: 1}\n---\n{apiVersion: storage.k8s.io/v1, kind: CSINode}",
	} {
		assert.Equal(t, want, mustParse(t, text), text)
	}
	for _, stamp := range []string{"2024-05-01 10:00:00+00:00", "2024-05-01T12:00:00+0200"} {
		set := mustParse(t, strings.Replace(classHead, "x}", "x, creationTimestamp: '"+stamp+"'}", 1))
		assert.Equal(t, time.Date(2024, 5, 1, 10, 0, 0, 0, time.UTC), set.Classes.Storage[0].Created)
	}
	set := mustParse(t, strings.Replace(classHead, "x}", "x, annotations: {storageclass.kubernetes.io/is-default-class: True}}", 1))
	assert.Equal(t, "true", set.Classes.Storage[0].Annotations["storageclass.kubernetes.io/is-default-class"])
}

var slips = map[string]string{
	classHead + "parameters:\n\ta: b\n":                              "f:6: a tab",
	classHead + "parameters:\n  a: b\n\tc: d\n":                      "f:7: a tab",
	classHead + "parameters:\n  a: {{ .Values.a }}\n":                `f:6: StorageClass "x": parameters.a: this looks like a template`,
	classHead + "parameters:\n  a: '{{ .Values.a }}'\n":              "parameters.a: this looks like a template",
	classHead + "{{- if .Values.a }}\nparameters: {}\n{{- end }}\n":  "f:5: this looks like a template",
	classHead + "parameters:\n  a: “1”\n":                            "curly quote",
	classHead + "parameters:\na: b\n":                                "f:6: StorageClass \"x\": a: unknown field: check its indentation",
	classHead + "parameters: {a:b}\n":                                "a space after the colon",
	classHead + "mountOptions: ro\n":                                 "mountOptions: must be a list",
	classHead + "allowVolumeExpansion: maybe\n":                      "true or false",
	classHead + "# caf\xe9\n":                                        "f:5: a control character, or a byte that is not UTF-8",
	classHead + secretHead:                                           `f:5: a key is set differently on line 1`,
	classHead + "---\n" + classHead + "reclaimPolicy: Retain\n":      `f:6: StorageClass "x": is defined differently at f:1`,
	classHead + "status: &a [*a]\n":                                  "its own anchor",
	strings.Replace(classHead, "Class", "class", 1):                  `f:2: kind: unknown kind: did you mean "StorageClass"`,
	strings.Replace(classHead, "storage.k8s.io/", "", 1):             `f:1: apiVersion: a StorageClass needs "storage.k8s.io/v1"`,
	strings.Replace(classHead, "k8s", "k8", 1):                       `needs "storage.k8s.io/v1"`,
	strings.Replace(classHead, "kind", "Kind", 1):                    "kind: is required",
	pv("a", "csi: {driver: d, volumeHandle: '${ID}'}"):               "spec.csi.volumeHandle: this looks like a template",
	pv("a", "csi: {driver: d, volumehandle: h}"):                     `did you mean "volumeHandle"`,
	pv("a", "local: {path: /a}, hostPath: {path: /a}"):               "keep one",
	pv("a", "local: {path: /a}, accessModes: [ReadWriteOne]"):        `spec.accessModes[0]: unknown access mode: did you mean "ReadWriteOnce"`,
	"{\"kind\": \"List\",\n\"items\": [\n{\"kind\": \"Pod\"}\n{}]}":  "f:4: not valid JSON",
	"// note\n{\n\"kind\": \"List\"}":                                "f:1: neither JSON nor YAML has comments",
	"```yaml\n" + classHead:                                          "f:1: a Markdown fence",
	strings.Replace(classHead, ": ", ":\u00a0", 1):                   "f:1: a no-break space",
	strings.Replace(classHead, "Storage", "Ｓｔｏｒａｇｅ", 1):              "f:2: kind: must be one word in ASCII",
	"status: " + strings.Repeat("[", 200) + strings.Repeat("]", 200): "100 levels",
	"status: " + strings.Repeat("[", 20000):                          "100 levels",
	strings.Repeat("[", 20000):                                       "100 levels",
}

func TestSlipsGetPlaceAndMend(t *testing.T) {
	for text, want := range slips {
		_, err := parse(text)
		assert.ErrorIs(t, err, volume.ErrInvalid, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestNoErrorQuotesASecret(t *testing.T) {
	for _, rest := range []string{
		"data: {a: hunter2!}", "data: hunter2", "data: [hunter2]", "hunter2: a", "stringData: {a:hunter2}", "stringData: {hunter2}",
		"stringData:\n  a: *hunter2", "stringData:\n  a: &hunter2", "stringData:\n  a: !hunter2", "stringData:\n  a: #hunter2",
		"stringData:\n  a: @hunter2", "stringData:\n  a: \"hunter2", "stringData:\n  a: {hunter2: b}", "stringData:\n  a: !hunter2!x y",
		"stringData: {hunter2: a, hunter2: b}", "stringData: {a: hunter2}\n---\n" + secretHead, "hunter2: a\nhunter2: b", "---\nhunter2",
	} {
		_, err := parse(secretHead + rest)
		require.Error(t, err, rest)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.Regexp(t, `^f:[4-6]: `, err.Error())
	}
}

func TestLimits(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 80 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	_, err := parse(bomb)
	assert.ErrorContains(t, err, "aliases expand past the limit")
	half := File{"big", make([]byte, MaxSize/2+1)}
	_, err = Parse(half, half)
	assert.ErrorContains(t, err, "limit of 16 MiB")
	stdin := strings.NewReader(strings.Repeat(" ", MaxSize+100))
	_, err = Gather(stdin, "-")
	assert.ErrorContains(t, err, "limit of 16 MiB")
	assert.NotZero(t, stdin.Len(), "reading stops at the limit")
}

func TestGatherReadsAFolderAsAConfigMapLaysItOut(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"..data/a.yaml", "b.JSON", "c.yml", "notes.txt", ".hidden.yaml", "sub.yaml/d.yaml"} {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(name), 0o600))
	}
	if err := os.Symlink(filepath.Join("..data", "a.yaml"), filepath.Join(dir, "a.yaml")); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("cannot make symlinks: %v", err)
	}
	files, err := Gather(strings.NewReader("piped"), dir, "-", filepath.Join(dir, "notes.txt"))
	require.NoError(t, err)
	var got []string
	for _, file := range files {
		got = append(got, string(file.Data))
	}
	assert.Equal(t, []string{"..data/a.yaml", "b.JSON", "c.yml", "piped", "notes.txt"}, got)
	_, err = Gather(nil, filepath.Join(dir, "absent"))
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = Gather(nil, "-")
	assert.ErrorIs(t, err, volume.ErrInvalid)
}

func FuzzParse(f *testing.F) {
	files, err := Gather(nil, fixtures)
	require.NoError(f, err)
	for _, file := range files {
		f.Add(string(file.Data))
	}
	for text := range slips {
		f.Add(text[:min(len(text), 500)])
	}
	f.Add(utf16Text(binary.LittleEndian, classHead))
	f.Fuzz(func(t *testing.T, text string) {
		set, err := parse(text)
		if err != nil {
			require.ErrorIs(t, err, volume.ErrInvalid)
			require.Regexp(t, `^f:\d+: \PC+$`, err.Error())
			return
		}
		for _, name := range set.VolumeNames() {
			_, err := set.Spec(name)
			require.NotErrorIs(t, err, volume.ErrNotFound)
		}
		twice, err := Parse(File{"f", []byte(text)}, File{"g", []byte(text)})
		if err != nil {
			require.ErrorContains(t, err, "limit")
			return
		}
		require.Equal(t, set, twice)
	})
}

func FuzzSecretStaysOutOfErrors(f *testing.F) {
	for _, seed := range []string{"  a: ", "  a: *", "  a: !", "  ", "", "  a: \"\\"} {
		f.Add(seed, "\n")
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(before+after, "kind") {
			t.Skip("this may start an object that is no Secret")
		}
		if _, err := parse(secretHead + "stringData:\n" + before + "hunter2" + after); err != nil {
			require.NotContains(t, err.Error(), "hunter2")
		}
	})
}

// BenchmarkTenTimesTheInput reports as "x" how many times longer it takes to read ten times as much.
func BenchmarkTenTimesTheInput(b *testing.B) {
	const item = `{"apiVersion":"v1","kind":"PersistentVolume","metadata":{"name":"v%d"},"spec":{"csi":{"driver":"d","volumeHandle":"h"}}}`
	for _, shape := range []struct{ name, head, item, tail string }{
		{"documents", "", "---\n" + strings.Replace(classHead, "x}", "x%d}", 1), ""},
		{"list", "kind: List\nitems:\n", "- " + item + "\n", ""},
		{"json", `{"kind":"List","items":[`, item + ",\n", "null]}"},
		{"map", classHead + "parameters:\n", "  key%d: value\n", ""},
	} {
		b.Run(shape.name, func(b *testing.B) {
			build := func(n int) File {
				text := []byte(shape.head)
				for i := range n {
					text = fmt.Appendf(text, shape.item, i)
				}
				return File{"f", append(text, shape.tail...)}
			}
			timed := func(file File, times int) time.Duration {
				start := time.Now()
				for range times {
					_, err := Parse(file)
					require.NoError(b, err)
				}
				return time.Since(start) / time.Duration(times)
			}
			small, large := build(1000), build(10000)
			var short, long time.Duration
			for b.Loop() {
				short, long = short+timed(small, 10), long+timed(large, 1)
			}
			b.ReportMetric(float64(long)/float64(short), "x")
			b.ReportMetric(long.Seconds()*1000/float64(b.N), "ms/10000")
		})
	}
}
