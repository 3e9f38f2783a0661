package params_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/params"
)

func placeOf(t *testing.T, class kv, object, name, handle string) params.Place {
	v, err := params.ForVolume("d", class, params.Names{Object: object, Name: name, Namespace: "team", Metadata: true})
	require.NoError(t, err)
	return params.PlaceOf(v.Parameters, handle)
}

func TestPlacesOverlap(t *testing.T) {
	const name, namespace, unique = "${pvc.metadata.name}", "${pvc.metadata.namespace}", "${pv.metadata.name}"
	for what, c := range map[string]struct {
		first, second kv
		// Whether the volume "data" of the first class overlaps one of the second with that name, and with another.
		namesake, stranger bool
	}{
		"no template":        {kv{"subDir": "x"}, kv{"subDir": "x"}, false, false},
		"by name":            {kv{"subDir": name}, kv{"subDir": name}, true, false},
		"spelt another way":  {kv{"subDir": name, "server": "A", "share": "/s/"}, kv{"subdir": "/${.PVC.name}", "server": "a", "share": "s"}, true, false},
		"other settings":     {kv{"subDir": name, "onDelete": "retain"}, kv{"subDir": name, "onDelete": "delete"}, true, false},
		"other server":       {kv{"subDir": name, "server": "a"}, kv{"subDir": name, "server": "b"}, false, false},
		"other share":        {kv{"subDir": name, "share": "/a"}, kv{"subDir": name, "share": "/ab"}, false, false},
		"default server":     {kv{"subDir": name, "server": "a"}, kv{"subDir": name}, true, false},
		"other folder":       {kv{"subDir": "a/" + name}, kv{"subDir": "b/" + name}, false, false},
		"folder as share":    {kv{"subDir": "a/" + name, "share": "/s"}, kv{"subDir": name, "share": "/s/a"}, true, false},
		"by namespace":       {kv{"subDir": namespace}, kv{"subDir": namespace}, true, true},
		"within":             {kv{"subDir": namespace}, kv{"subDir": namespace + "/" + unique}, true, true},
		"unique":             {kv{"subDir": name + "-" + unique}, kv{"subDir": name + "-" + unique}, false, false},
		"only a unique tag":  {kv{"subDir": name, "tags": unique}, kv{"subDir": name, "tags": unique}, true, false},
		"unknown key":        {kv{"tags": namespace}, kv{"tags": namespace}, true, false},
		"unknown unique key": {kv{"tags": unique}, kv{"tags": unique}, false, false},
		"unknown template":   {kv{"subDir": "${.PVC.labels.a}"}, kv{"subDir": "${.PVC.labels.a}"}, true, false},
	} {
		first := placeOf(t, c.first, "pvc-1", "data", "")
		for volume, want := range map[string]bool{"data": c.namesake, "database": c.stranger} {
			second := placeOf(t, c.second, "pvc-2", volume, "")
			assert.Equal(t, want, first.Overlaps(second), "%s: %s", what, volume)
			assert.Equal(t, want, second.Overlaps(first), "%s: %s", what, volume)
		}
	}
}

func TestAPlaceOverlapsThatOfAHandleWhichNamesIt(t *testing.T) {
	class := kv{"subDir": "${pvc.metadata.name}"}
	adopted := placeOf(t, class, "pvc-1", "old", "server#share#data#pvc-0#")
	assert.True(t, placeOf(t, class, "pvc-2", "data", "").Overlaps(adopted))
	assert.True(t, adopted.Overlaps(placeOf(t, class, "pvc-2", "data", "")))
	assert.False(t, placeOf(t, class, "pvc-2", "share", "").Overlaps(adopted))
}
