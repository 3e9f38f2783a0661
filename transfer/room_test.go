package transfer

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/archive"
)

func TestAVolumeGrowsOnlyIfItsFilesWouldNotFit(t *testing.T) {
	const size = 100 * mib
	empty := room{total: 90 * mib, free: 80 * mib, freeFiles: 20_000, used: archive.Usage{BlockSize: 4096}}
	for name, c := range map[string]struct {
		usage archive.Usage
		grows bool
	}{
		"nothing told":   {archive.Usage{}, false},
		"nearly full":    {archive.Usage{Bytes: 70 * mib, Files: 15_000, BlockSize: 4096}, false},
		"smaller blocks": {archive.Usage{Bytes: 70 * mib, Files: 15_000, BlockSize: 1024}, true},
		"too many bytes": {archive.Usage{Bytes: 85 * mib, Files: 1, BlockSize: 4096}, true},
		"too many files": {archive.Usage{Bytes: mib, Files: 30_000, BlockSize: 4096}, true},
	} {
		assert.Equal(t, c.grows, empty.sizeToFit(c.usage, size) > size, name)
	}
	remote := room{total: 90 * mib, free: 80 * mib, used: archive.Usage{BlockSize: mib}}
	assert.EqualValues(t, size, remote.sizeToFit(archive.Usage{Bytes: 50 * mib, Files: 1000, BlockSize: 4096}, size))
	sharedDisk := room{total: 1000 * mib, free: mib}
	assert.EqualValues(t, size, sharedDisk.sizeToFit(archive.Usage{Bytes: 50 * mib}, size))
}
