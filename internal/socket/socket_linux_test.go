package socket_test

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/volume"
)

func TestPath(t *testing.T) {
	for endpoint, want := range map[string]string{
		"unix:///a/b%20?#.sock": "/a/b%20?#.sock", "unix:/a": "/a", "/a": "/a",
		"": "", "a.sock": "", "unix://a": "", "tcp://localhost:1": "", "/a\x00b": "", "/" + strings.Repeat("x", 107): "",
	} {
		path, err := socket.Path(endpoint)
		if assert.Equal(t, want, path); want == "" {
			assert.ErrorIs(t, err, volume.ErrInvalid, endpoint)
		}
	}
}

func TestListenAtAPathOfAnyLength(t *testing.T) {
	for _, dir := range []string{"d", strings.Repeat("long", 50)} {
		path := filepath.Join(t.TempDir(), dir, "s")
		l, err := socket.Listen(t.Context(), path)
		require.NoError(t, err)
		info, err := os.Lstat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.ModeSocket|0o600, info.Mode())
		_, err = socket.Listen(t.Context(), path)
		assert.ErrorIs(t, err, volume.ErrConflict)
		conn, err := socket.Dial(t.Context(), path)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		require.NoError(t, l.Close())
		assert.NoFileExists(t, path)
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	require.NoError(t, stale.Close())
	l, err := socket.Listen(t.Context(), path)
	require.NoError(t, err)
	require.NoError(t, l.Close())

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err = socket.Listen(t.Context(), path)
	assert.ErrorIs(t, err, volume.ErrConflict)
	assert.FileExists(t, path)
}
