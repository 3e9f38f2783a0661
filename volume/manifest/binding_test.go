package manifest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/volume"
)

func TestAClaimIsBoundToTheOneVolumeThatMatches(t *testing.T) {
	disk := func(name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s, labels: {disk: %[1]s}}, spec: {hostPath: {path: /%[1]s}, %s}}\n", name, spec)
	}
	const defaultClass = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: x, metadata: {name: std, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}\n"
	for name, c := range map[string]struct{ others, claim, want, refusal string }{
		"no class on either":     {others: disk("a", ""), want: "a"},
		"by class":               {others: disk("a", "") + disk("b", "storageClassName: manual"), claim: "storageClassName: manual", want: "b"},
		"by size":                {others: disk("a", "capacity: {storage: 1Mi}") + disk("b", "capacity: {storage: 5Gi}"), want: "b"},
		"by volume mode":         {others: disk("a", "volumeMode: Block") + disk("b", ""), want: "b"},
		"by access mode":         {others: disk("a", "accessModes: [ReadOnlyMany]") + disk("b", "accessModes: [ReadWriteMany, ReadWriteOnce]"), want: "b"},
		"by label":               {others: disk("a", "") + disk("b", ""), claim: "selector: {matchLabels: {disk: b}}", want: "b"},
		"by expression":          {others: disk("a", "") + disk("b", ""), claim: "selector: {matchExpressions: [{key: disk, operator: NotIn, values: [a]}]}", want: "b"},
		"the others are taken":   {others: disk("a", "claimRef: {name: x}") + disk("b", "") + disk("c", "") + pvc("name: y", "volumeName: c"), want: "b"},
		"two volumes":            {others: disk("a", "") + disk("b", ""), refusal: `"a" and "b" both match`},
		"two claims":             {others: disk("a", "") + pvc("name: rival", ""), refusal: `"default/rival" both match`},
		"for the default class":  {others: disk("a", "") + defaultClass, refusal: "not bound"},
		"a copy is a new volume": {others: disk("a", ""), claim: "dataSource: {kind: VolumeSnapshot, name: s}", refusal: "not bound"},
	} {
		spec, err := mustParse(t, c.others+pvc("name: claim", c.claim)).Spec("claim")
		if c.refusal != "" {
			assert.ErrorIs(t, err, volume.ErrInvalid, name)
			assert.ErrorContains(t, err, c.refusal, name)
			continue
		}
		require.NoError(t, err, name)
		assert.Equal(t, c.want, spec.Name, name)
	}
}
