package suggest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/internal/suggest"
)

func TestNearestOffersOnlyNearNames(t *testing.T) {
	long := strings.Repeat("x", 300)
	among := []string{"", "snapshot-list", "snapshot", "gp3", "gp2", "fast", "allowVolumeExpansion", long}
	for word, want := range map[string]string{
		"fast": "fast", "FAST": "fast", "fsat": "fast", "fas": "fast", "faste": "fast", "fist": "fast",
		"snapshots": "snapshot", "snapshotlist": "snapshot-list", "alowvolumexpanson": "allowVolumeExpansion",
		"gp4": "gp2", "gp3": "gp3",
		"": "", "x": "", "slow": "", "fi5t": "", "alowvolumexpansn": "", long: "",
	} {
		assert.Equal(t, want, suggest.Nearest(word, among), word)
	}
}

func TestHintFallsBackWhenNoNameIsNear(t *testing.T) {
	among := []string{"fast", "slow"}
	assert.Equal(t, `did you mean "fast"?`, suggest.Hint("fsat", among, "add it"))
	assert.Equal(t, "add it", suggest.Hint("archive", among, "add it"))
}
