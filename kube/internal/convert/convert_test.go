package convert_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
)

func TestShortForm(t *testing.T) {
	for verdicts, mode := range map[[2]capability.Verdict]string{
		{capability.Yes, capability.Yes}:     "ONLINE",
		{capability.Yes, capability.No}:      "OFFLINE",
		{capability.Yes, capability.Unknown}: "UNKNOWN",
		{capability.No, capability.No}:       "UNKNOWN",
	} {
		short, long := convert.Answers(map[capability.Feature]capability.Answer{
			capability.Expand: {Verdict: verdicts[0]}, capability.ExpandOnline: {Verdict: verdicts[1]},
			capability.Create: {Verdict: capability.Yes}, capability.Clone: {Verdict: capability.No}, capability.Stats: {Reason: "a\xffb"},
		})
		assert.Equal(t, v1alpha1.Features{Volume: v1alpha1.VolumeFeatures{Create: new(true), Clone: new(false), ExpandMode: mode}}, short)
		assert.Equal(t, v1alpha1.Answer{Answer: "unknown", Reason: "ab"}, long["stats"])
	}
}
