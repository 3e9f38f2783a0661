package manager_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
)

// firstFormat is a state file from before there were second copies.
func firstFormat(t *testing.T) []byte {
	packed, err := os.Open("../testdata/state/v1.db.gz")
	require.NoError(t, err)
	defer func() { _ = packed.Close() }()
	unpacker, err := gzip.NewReader(packed)
	require.NoError(t, err)
	data, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	return data
}

func TestARootWithoutCopiesGetsThemAtItsFirstOpen(t *testing.T) {
	r, _ := fixtureRig(t, mounttest.New(t))
	require.NoError(t, r.Close())
	require.NoError(t, os.WriteFile(r.stateFile(), firstFormat(t), 0o600))
	r.reopen()
	want := r.Status().Assets
	require.Len(t, want, 3)
	assert.Len(t, r.Status().Volumes, 4)
	records := filepath.Join(r.cfg.Root, "records")

	r.loseState()
	assert.Equal(t, want, r.Status().Assets)

	require.NoError(t, os.RemoveAll(records))
	require.NoError(t, os.CopyFS(records, os.DirFS("../testdata/state/records-v1")))
	r.loseState()
	assert.Equal(t, want, r.Status().Assets, "from the copies of the fixture")

	require.NoError(t, r.Close())
	require.NoError(t, os.RemoveAll(records))
	cut := firstFormat(t)
	clear(cut[:80]) // a meta page
	require.NoError(t, os.WriteFile(r.stateFile(), cut, 0o600))
	r.reopen()
	assert.Len(t, r.Status().Assets, 3, "from a file that was damaged before it had copies")
}

func TestAReleaseThatCouldNotBeRecordedIsNeverMountedAgain(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		var diskFull atomic.Bool
		r.cfg = manager.WithHooks(r.cfg, nil, func(what string, do func() error) error {
			if what == "commit" && diskFull.Load() {
				return syscall.ENOSPC
			}
			return do()
		})
		r.reopen()
		r.acquire("a", r.volume("v"))
		diskFull.Store(true)
		require.ErrorIs(t, r.Release(t.Context(), "a", "data"), syscall.ENOSPC)
		require.ErrorIs(t, r.Close(), syscall.ENOSPC)
		diskFull.Store(false)

		var err error
		r.Manager, err = manager.Open(r.cfg)
		require.NoError(t, err)
		report := r.reconcile()
		assert.Empty(t, report.Repaired)
		assert.Len(t, report.Released, 1)
		r.clean()
	})
}
