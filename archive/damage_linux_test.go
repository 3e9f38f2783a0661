package archive_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// sparseArchives returns one in each of GNU tar's formats, and a directory in memory.
func sparseArchives(t *testing.T) (streams [][]byte, dir string) {
	need(t, "bash", "tar")
	machine := mounttest.Kernel(t)
	dir = machine.Dir() + "/memory"
	require.NoError(t, mount.EnsureMount(t.Context(), machine, mount.MountRequest{Target: dir, FSType: "tmpfs"}))
	sh(t, dir, "for at in 1 3 5 7 9 11; do echo data | dd of=file bs=4K seek=$at status=none; done; truncate -s 1M file")
	for _, options := range []string{"-S", "-H posix --sparse-version=0.0", "-H posix --sparse-version=0.1", "-H posix --sparse-version=1.0"} {
		sh(t, dir, "tar -b1 --mtime=@1 --hole-detection=raw -cf a.tar "+options+" file")
		stream, err := os.ReadFile(dir + "/a.tar")
		require.NoError(t, err)
		streams = append(streams, stream)
	}
	return streams, dir
}

func TestADamagedSparseArchiveNeverPanics(t *testing.T) {
	streams, dir := sparseArchives(t)
	random := rand.New(rand.NewPCG(3, 4))
	const alphabet = "0123456789-,=\n \x00\x80\xffxgLKS"
	const rounds = 1000
	accepted := 0
	for i := range rounds {
		stream := slices.Clone(streams[i%len(streams)])
		for changes := 1 + random.IntN(3); changes > 0; {
			if at := random.IntN(2048); stream[at] != 0 {
				stream[at] = alphabet[random.IntN(len(alphabet))]
				changes--
			}
		}
		for block := range slices.Chunk(stream, 512) {
			if string(block[257:262]) == "ustar" {
				setChecksum(block)
			}
		}
		if extract(t, stream, dir+"/copy") == nil {
			accepted++
		}
		require.NoError(t, os.RemoveAll(dir+"/copy"))
	}
	assert.InDelta(t, rounds/2, accepted, rounds*0.45)
}

func setChecksum(block []byte) {
	copy(block[148:], "        ")
	sum := 0
	for _, b := range block {
		sum += int(b)
	}
	copy(block[148:], fmt.Sprintf("%06o\x00", sum))
}

func TestOpenReadsNoEndlessHeader(t *testing.T) {
	var entry bytes.Buffer
	require.NoError(t, tar.NewWriter(&entry).WriteHeader(&tar.Header{Name: strings.Repeat("n", 500_000)}))
	stream := bytes.NewReader(bytes.Repeat(entry.Bytes()[:entry.Len()-512], 40))
	_, err := archive.Open(stream)
	assert.ErrorIs(t, err, volume.ErrInvalid)
	assert.ErrorContains(t, err, "limit")
	assert.Positive(t, stream.Len())
}

func TestAnOwnerThatLinuxCannotHaveIsRefused(t *testing.T) {
	for _, id := range []int64{1 << 32, 1<<32 - 1} {
		var stream bytes.Buffer
		w := tar.NewWriter(&stream)
		require.NoError(t, w.WriteHeader(&tar.Header{Name: "program", Mode: 0o4755, Uid: int(id)}))
		require.NoError(t, w.Close())
		assert.ErrorIs(t, extract(t, stream.Bytes(), t.TempDir()), volume.ErrInvalid, id)
	}
}
