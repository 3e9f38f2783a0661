package manifest

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// corpus holds other projects' manifests, with an API server's verdicts. It lies beside the repository.
const corpus = "../../../shared/manifests"

func table(t *testing.T, name string) [][]string {
	data, err := os.ReadFile(filepath.Join(corpus, name))
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("there is no corpus of real manifests beside the repository")
	}
	require.NoError(t, err)
	var rows [][]string
	for line := range strings.Lines(string(data)) {
		rows = append(rows, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
	}
	require.Greater(t, len(rows), 1)
	return rows[1:]
}

func TestRealManifestsAgreeWithTheAPIServer(t *testing.T) {
	rows := table(t, "EXPECTED.tsv")
	objects := map[string]int{}
	for _, row := range rows {
		objects[row[0]]++
	}
	for _, row := range rows {
		file, kind, name, reason := row[0], row[1], row[2], row[4]
		t.Run(file+"/"+name, func(t *testing.T) {
			set, err := Load(filepath.Join(corpus, file))
			require.NoError(t, err)
			c := set.Classes
			assert.Equal(t, objects[file], len(c.Storage)+len(c.Snapshots)+len(c.GroupSnapshots)+len(c.Attributes)+len(set.Drivers)+len(set.volumes)+len(set.claims))
			named := func(c capability.SnapshotClass) bool { return c.Name == name }
			switch kind {
			case "StorageClass":
				i := slices.IndexFunc(c.Storage, func(c capability.StorageClass) bool { return c.Name == name })
				require.GreaterOrEqual(t, i, 0)
				if class := c.Storage[i]; row[3] == "accepted" {
					assert.Equal(t, []string{row[5], row[7], row[8]}, []string{class.Provisioner, string(class.ReclaimPolicy), class.VolumeBindingMode})
					assert.Equal(t, row[6] == "true", class.AllowVolumeExpansion)
				} else if strings.Contains(reason, "unmarshal bool") {
					assert.Equal(t, "true", class.Parameters["replication.storage.dell.com/isReplicationEnabled"])
				}
			case "VolumeSnapshotClass":
				assert.True(t, slices.ContainsFunc(c.Snapshots, named))
			case "VolumeGroupSnapshotClass":
				assert.True(t, slices.ContainsFunc(c.GroupSnapshots, named))
			case "VolumeAttributesClass":
				assert.Equal(t, name, c.Attributes[0].Name)
			case "CSIDriver":
				assert.Contains(t, set.Drivers, name)
			case "PersistentVolumeClaim":
				id, err := set.claimID(name)
				require.NoError(t, err)
				assert.Positive(t, set.claims[id].Size)
			default:
				if _, err := set.Spec(name); row[3] == "rejected" {
					assert.ErrorContains(t, err, "no volume type")
				} else if strings.HasPrefix(file, "topolvm") {
					assert.ErrorContains(t, err, "cannot express NotIn")
				} else {
					assert.NoError(t, err)
				}
			}
		})
	}
}

func TestNearMisses(t *testing.T) {
	refused := map[string]string{
		"empty key": "parameters: has an empty key", "unknown field": `did you mean "allowVolumeExpansion"`,
		"wrong-case field": `did you mean "reclaimPolicy"`, "duplicate key": "set differently on line 5",
		"Recycle": "reclaimPolicy: unknown value: use one of Delete, Retain", "lowercase delete": `did you mean "Delete"`,
		"no provisioner": "provisioner: is required", "RWOP+RWO": "accessModes: ReadWriteOncePod goes with no other",
		"size 0": "storage: a size must be above zero", "size 1GB": "storage: unknown unit: write 1Gi", "size 100m": "write 100Mi",
		"CSIDriver uppercase": "metadata.name: must be at most 253 lower-case", "snapclass no deletionPolicy": "deletionPolicy: is required",
		"VAC no parameters": "parameters: is required",
	}
	// Each is part of the result in JSON. Reserved keys are checked when a volume is created, as in Kubernetes.
	read := map[string]string{
		"number param": `"iops":"3000"`, "yes param": `"e":"yes"`, "null param": `"a.example.com","reclaimPolicy"`, "date param": `"e":"2020-01-01"`,
		"allowVolumeExpansion yes": `"allowVolumeExpansion":true`, "allowVolumeExpansion quoted": `"allowVolumeExpansion":true`,
		"uppercase provisioner": `"Example.COM/Foo"`, "unknown reserved key": `/bogus":"a"`, "half secret pair": `-secret-name":"a"`,
		"unquoted default annotation": `is-default-class":"true"`, "RWO+ROX": `"AccessMode":"ReadWriteOnce"`,
		"size bare int": `"Size":1000,`, "size 1.5Gi": `"Size":1610612736,`, "size 1e3": `"Size":1000,`,
		"CSIDriver empty spec": `{"a.example.com":{}}`, "CSIDriver 64 chars": `aaaa.com":{}}`,
	}
	for _, row := range table(t, "NEAR-MISSES.tsv") {
		t.Run(row[0], func(t *testing.T) {
			var text string
			require.NoError(t, json.Unmarshal([]byte(row[3]), &text))
			set, err := parse(text)
			if want, ok := refused[row[0]]; ok {
				require.ErrorIs(t, err, volume.ErrInvalid)
				assert.ErrorContains(t, err, want)
				assert.Regexp(t, `^f:\d+: `, err.Error())
				return
			}
			require.NoError(t, err)
			require.Contains(t, read, row[0])
			got, err := json.Marshal([]any{set.Classes.Storage, set.Drivers, set.claims})
			require.NoError(t, err)
			assert.Contains(t, string(got), read[row[0]])
		})
	}
}
