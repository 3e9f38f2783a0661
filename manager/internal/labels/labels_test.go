package labels_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/volume"
)

type kv = map[string]string

func TestLabelsAreAnyTextWithinTheLimits(t *testing.T) {
	before := kv{"old": "1"}
	after, err := labels.Apply(before, kv{"a b/\x1b": "x=y,\n"}, []string{"old", "absent"})
	require.NoError(t, err)
	assert.Equal(t, kv{"a b/\x1b": "x=y,\n"}, after)
	assert.Equal(t, kv{"old": "1"}, before)

	full := kv{}
	for i := range 64 {
		full[fmt.Sprint(i)] = ""
	}
	for _, bad := range []kv{{"": "v"}, {"a=b": ""}, {"k": "\xff"}, {strings.Repeat("k", 257): ""}, {"k": strings.Repeat("v", 1025)}, full} {
		_, err := labels.Apply(before, bad, nil)
		assert.ErrorIs(t, err, volume.ErrInvalid)
	}
}

func TestASelectorTellsAnyValueFromAnEmptyOne(t *testing.T) {
	for text, want := range map[string]bool{"team": true, "team=a=b": true, "team=": false, "empty=": true, "absent": false, "absent=": false} {
		s, err := labels.ParseSelector([]string{"empty", text})
		require.NoError(t, err)
		assert.Equal(t, want, s.Matches(kv{"team": "a=b", "empty": ""}), text)
	}
}
