package whereabouts

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// located finds every path in one place.
type located struct {
	mount.Mounter
	at mount.Location
}

func (l located) Locate(context.Context, string) (mount.Location, error) { return l.at, nil }

func TestFormatVersion1(t *testing.T) {
	const path = "/mnt/disk/data"
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../testdata/whereabouts/v1")))
	on := func(point, id string) Memory {
		at := mount.Location{Path: path, MountPoint: point, FSType: "ext4", ID: id}
		return Memory{Host: volume.VolumeHost{Dir: dir, Mounter: located{at: at}}}
	}
	same := on("/mnt/disk", "0123456789abcdef")
	require.NoError(t, same.Check(t.Context(), path))
	for _, moved := range []Memory{on("/mnt/disk", "another"), on("/", "0123456789abcdef")} {
		err := moved.Check(t.Context(), path)
		require.ErrorContains(t, err, "mount its disk")
		assert.True(t, volume.Retryable(err))
	}
	for text, want := range map[string]string{`{"version":2}`: "use a newer one", `{"vers`: "is damaged"} {
		require.NoError(t, os.WriteFile(same.file(path), []byte(text), 0o600))
		assert.ErrorContains(t, same.Check(t.Context(), path), want)
	}
}

func TestFstabNamesTheDiskThatIsAwaited(t *testing.T) {
	const table = "/dev/a / ext4 defaults\n# /dev/b /srv xfs\n/dev/c /mnt/my\\040disk/ xfs nofail\n/dev/d /media xfs ro,noauto\n/dev/e none swap sw\n"
	for at, want := range map[mount.Location]string{
		{Path: "/mnt/my disk/data", MountPoint: "/"}:            "/mnt/my disk",
		{Path: "/mnt/my disk/data", MountPoint: "/mnt/my disk"}: "",
		{Path: "/mnt/my disk2", MountPoint: "/"}:                "",
		{Path: "/srv", MountPoint: "/"}:                         "",
		{Path: "/media", MountPoint: "/"}:                       "",
	} {
		assert.Equal(t, want, awaited(table, at), at)
	}
}
