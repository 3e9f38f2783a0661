package topology_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager/internal/topology"
	"github.com/volkit/volkit/volume"
)

type labels = map[string]string

func allowing(terms ...map[string][]string) capability.StorageClass {
	return capability.StorageClass{AllowedTopologies: terms}
}

func TestAllowedPlacesUseOnlyTheDriversKeys(t *testing.T) {
	node := labels{"x/zone": "a", "rack": "1"}
	places, err := topology.Allowed(allowing(map[string][]string{"x/zone": {"a", "b", "c"}, "rack": {"1"}, "row": {"9"}}), []string{"a", "b"}, node)
	require.NoError(t, err)
	assert.Equal(t, []labels{{"x/zone": "a", "rack": "1"}, {"x/zone": "b", "rack": "1"}}, places)

	places, err = topology.Allowed(allowing(map[string][]string{"row": {"9"}}), nil, node)
	require.NoError(t, err)
	assert.Nil(t, places)
	_, err = topology.Allowed(allowing(), []string{"b"}, node)
	assert.ErrorIs(t, err, volume.ErrConflict)

	var many []string
	for i := range 100 {
		many = append(many, fmt.Sprint(i))
	}
	_, err = topology.Allowed(allowing(map[string][]string{"x/zone": many, "rack": many}), nil, node)
	assert.ErrorIs(t, err, volume.ErrInvalid)
}

func TestTheFirstLabelsThatHaveAKeyDecide(t *testing.T) {
	places := []labels{{"zone": "a", "unknown": "1"}}
	assert.NoError(t, topology.Unreachable(places, labels{"zone": "a"}, labels{"zone": "b"}))
	assert.ErrorContains(t, topology.Unreachable(places, nil, labels{"zone": "b"}), `zone is "b" here`)
	assert.NoError(t, topology.Unreachable(nil, labels{"zone": "b"}))
}
