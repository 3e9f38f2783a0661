package atomicfile_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/atomicfile"
)

func TestWriteReplacesForTheOwnerAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte("the old content"), 0o644))
	require.NoError(t, os.WriteFile(path+".new", []byte("a draft that was left behind"), 0o644))
	require.NoError(t, atomicfile.Write(path, []byte("new")))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "new", string(data))
	assert.NoFileExists(t, path+".new")
	info, err := os.Stat(path)
	if require.NoError(t, err); runtime.GOOS != "windows" {
		assert.EqualValues(t, 0o600, info.Mode())
	}
}

func TestAFailedWriteLeavesWhatWasThere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dir")
	require.NoError(t, os.MkdirAll(filepath.Join(path, "content"), 0o750))
	assert.Error(t, atomicfile.Write(path, []byte("new")))
	assert.DirExists(t, filepath.Join(path, "content"))
	assert.NoFileExists(t, path+".new")
}
