package record_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// reopened writes changes to a new root, and returns what the next Open reads.
func reopened(t *testing.T, changes ...record.Change) *record.Contents {
	cfg := record.Config{Root: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}
	db, _, err := record.Open(cfg)
	require.NoError(t, err)
	require.NoError(t, db.Wait(t.Context(), db.Write(changes...)))
	require.NoError(t, db.Close())
	db, contents, err := record.Open(cfg)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	return contents
}

func TestRecordsComeBackUnderTheirVolume(t *testing.T) {
	id := record.HolderID{Workload: "web", Name: "data"}
	name := record.VolumeName{Serial: 26, Key: record.VolumeKey("p", "h")}
	v := record.NewVolume(name.Key)
	h := record.Holder{HolderID: id, Phase: record.Ready, Target: record.TargetPath(name.Key, id)}
	contents := reopened(t, record.SetVolume(name, &v), record.SetHolder(name, h.Target, &h), record.SetLeftover("volumes/x", true))
	assert.Equal(t, &record.StoredVolume{Name: name, Volume: v, Holders: []record.Holder{h}}, contents.Volumes[name.Key])
	assert.Equal(t, []string{"volumes/x"}, contents.Leftovers)
}

func TestAnUnsoundRecordCostsOnlyItself(t *testing.T) {
	name := record.VolumeName{Serial: 1, Key: "k"}
	group := record.Asset{
		Kind: record.KindGroupSnapshot, Name: "g", Phase: record.Ready, Sources: []*volume.Spec{{}}, SourceKeys: []string{"k"},
		Snapshots: []volume.Snapshot{{ID: "1"}, {ID: "2"}},
	}
	contents := reopened(t,
		record.SetVolume(name, &record.Volume{}),
		record.SetHolder(name, "good", &record.Holder{Target: "volumes/k/good"}),
		record.SetHolder(name, "bad", &record.Holder{Target: "../outside"}),
		record.SetAsset("snapshot/g", &group),
		record.SetAsset("volume/v", &record.Asset{Kind: record.KindVolume, Name: "v", Phase: record.Ready}))
	v := contents.Volumes["k"]
	assert.True(t, v.Volume.Damaged)
	assert.Len(t, v.Holders, 1)
	assert.Len(t, v.DropUnreadable, 1)
	assert.Equal(t, record.Creating, contents.Assets[0].Phase)
	assert.Equal(t, []string{"1", "2"}, contents.Assets[0].Unmatched)
	assert.Equal(t, record.Asset{Kind: record.KindVolume, Name: "v", Phase: record.Damaged}, contents.Assets[1])
}

func TestNoTwoListsOfNamesShareADigest(t *testing.T) {
	assert.NotEqual(t, record.Digest("ab", "c"), record.Digest("a", "bc"))
	assert.Len(t, record.TargetPath(record.VolumeKey("p", "h"), record.HolderID{}), 73)
}
