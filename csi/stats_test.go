package csi_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/volume"
)

func (r *rig) statsRequest() volume.StatsRequest {
	return volume.StatsRequest{Spec: r.spec, Path: r.target, StagingPath: r.staging}
}

func TestStats(t *testing.T) {
	for _, stages := range []bool{false, true} {
		r := newRig(t, csitest.Config{Stats: true, Stage: stages})
		r.must(t, stage, publish)
		require.NoError(t, os.WriteFile(filepath.Join(r.DataDir("vol"), "f"), make([]byte, 5000), 0o600))
		stats, err := r.plugin.Stats(t.Context(), r.statsRequest())
		require.NoError(t, err)
		size := r.Volumes()[0].NodeSize
		assert.Equal(t, volume.Amount{Total: size, Used: 5000, Available: size - 5000}, stats.Bytes)
		assert.Positive(t, stats.Inodes.Used)
		assert.Equal(t, stages, last[*pb.NodeGetVolumeStatsRequest](r).GetStagingTargetPath() != "")

		_, err = r.plugin.Stats(t.Context(), volume.StatsRequest{Spec: r.spec, Path: "relative"})
		requireNoEffect(t, err, volume.ErrInvalid)
	}
}

func TestHealthInBothForms(t *testing.T) {
	const newer = "DEGRADED (Scripted): lost [redacted]; INACCESSIBLE (Gone)"
	for _, c := range []struct {
		cfg  csitest.Config
		want string
	}{
		{csitest.Config{VolumeCondition: true}, "lost [redacted]"},
		{csitest.Config{VolumeCondition: true, Stats: true, Stage: true}, "lost [redacted]"},
		{csitest.Config{VolumeHealth: true, Stage: true}, newer},
		{csitest.Config{VolumeHealth: true, VolumeCondition: true}, newer},
	} {
		c.cfg.Attributes = map[string]string{"server": "private.example"}
		r := newRig(t, c.cfg)
		r.must(t, stage, publish)
		health, err := r.plugin.Health(t.Context(), r.statsRequest())
		require.NoError(t, err)
		assert.False(t, health.Abnormal)

		r.SetHealth("vol", csitest.Problem{Message: "lost private.example"}, csitest.Problem{Status: pb.VolumeHealthErrorType_INACCESSIBLE, Reason: "Gone"})
		health, err = r.plugin.Health(t.Context(), r.statsRequest())
		require.NoError(t, err)
		assert.Equal(t, volume.Health{Abnormal: true, Message: c.want}, health)
	}
}

func TestStatsAndHealthAreNotAskedUnlessAdvertised(t *testing.T) {
	r := newRig(t, csitest.Config{})
	_, err := r.plugin.Stats(t.Context(), r.statsRequest())
	requireNoEffect(t, err, errors.ErrUnsupported)
	_, err = r.plugin.Health(t.Context(), r.statsRequest())
	requireNoEffect(t, err, errors.ErrUnsupported)
	assert.Empty(t, r.Calls())
}
