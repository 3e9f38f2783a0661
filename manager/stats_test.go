package manager_test

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// slowStats is a binder that, like a CSI driver, goes on measuring for a caller that has left, and refuses other calls meanwhile.
type slowStats struct {
	binder
	busy atomic.Bool
}

func (p *slowStats) Stats(context.Context, volume.StatsRequest) (volume.Stats, error) {
	p.busy.Store(true)
	defer p.busy.Store(false)
	time.Sleep(100 * time.Millisecond)
	return volume.Stats{}, nil
}

func (p *slowStats) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	if p.busy.Load() {
		return volume.Postpone(volume.ErrPending)
	}
	return mount.Clear(ctx, p.machine, req.TargetPath)
}

func TestAReleaseWaitsForStatsWhoseCallerHasJustLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		machine := mounttest.New(t)
		require.NoError(t, os.Mkdir(filepath.Join(machine.Dir(), "data"), 0o750))
		p := &slowStats{binder: binder{machine: machine}}
		m, err := manager.Open(manager.Config{Root: filepath.Join(machine.Dir(), "root"), Mounter: machine, Plugins: []volume.VolumePlugin{p}})
		require.NoError(t, err)
		_, err = m.Acquire(t.Context(), request("a", &volume.Spec{Driver: "sleeper", Handle: "v"}))
		require.NoError(t, err)

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err = m.Stats(ctx, "a", "data")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, m.Release(t.Context(), "a", "data"))
		time.Sleep(time.Second) // for a call that was left behind
		assert.NoError(t, m.Close())
	})
}
