package members_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/manager/internal/members"
	"github.com/volkit/volkit/volume"
)

func TestMatch(t *testing.T) {
	sources := []*volume.Spec{{Handle: "vol-1"}, {Handle: "vol-10"}}
	for reply, want := range map[string]string{ // each member is "id=source"
		"b=vol-10 a=vol-1":           "ab",
		"b=pool/VOL-10 a=pool/VOL-1": "ab",
		"b=x a=vol-1":                "ab",
		"a=x b=y":                    "ab",
		"a=vol-1":                    "",
		"a=vol-1 b=vol-1":            "",
		"a=vol-1 a=vol-10":           "",
		"a=vol-1 =vol-10":            "",
		"a=vol-1 b=vol-10 c=vol-2":   "",
	} {
		var snapshots []volume.Snapshot
		for member := range strings.FieldsSeq(reply) {
			id, source, _ := strings.Cut(member, "=")
			snapshots = append(snapshots, volume.Snapshot{ID: id, Volume: source, Size: -1, Created: time.Unix(1<<50, 0)})
		}
		matched, err := members.Match(snapshots, sources)
		assert.Equal(t, want == "", err != nil, reply)
		for i, s := range matched {
			assert.Equal(t, volume.Snapshot{ID: want[i : i+1], Volume: sources[i].Handle}, s, reply)
		}
	}
}
