package archive_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/archive"
)

const (
	page = 4096
	mib  = 1 << 20
)

// recorder keeps a stream, and the lengths at which a kill could have left it:
// after a write, or at a page within one that is too long for a pipe to take at once.
type recorder struct {
	bytes.Buffer
	cuts []int
}

func (r *recorder) Write(p []byte) (int, error) {
	for done := 0; done < len(p); done += page {
		r.cuts = append(r.cuts, r.Len()+done)
	}
	return r.Buffer.Write(p)
}

func TestGNUTarRefusesAnInterruptedArchive(t *testing.T) {
	need(t, "bash", "tar")
	work := t.TempDir()
	sh(t, work, `mkdir tree copy; cd tree
for i in {10..49}; do mkdir $i; : >$i/empty; ln -s empty $i/$(printf "l%.0s" {1..200}); head -c $((i * i * 3)) /dev/urandom >$i/file; done
for i in {1..9}; do echo data >sparse$i; truncate -s 1M sparse$i; done; head -c 300000 /dev/urandom >30/large`)
	var stream recorder
	require.NoError(t, archive.Write(t.Context(), &stream, work+"/tree", archive.Options{}))
	accepts := func(length int, flags string) bool {
		require.NoError(t, os.WriteFile(work+"/cut.tar", stream.Bytes()[:length], 0o600))
		return exec.Command("tar", "-C", work+"/copy", flags, work+"/cut.tar").Run() == nil
	}
	const endMarker = 1024
	for _, flags := range []string{"-tf", "-xOf"} {
		assert.True(t, accepts(stream.Len(), flags))
		for _, length := range stream.cuts {
			if length < stream.Len()-endMarker {
				require.False(t, accepts(length, flags), "tar %s, at %d", flags, length)
			}
		}
	}
}

// device has data and holes, both across a MiB's end.
func device(t *testing.T) (path string, content []byte) {
	content = make([]byte, 6*mib)
	copy(content[mib/2:], bytes.Repeat([]byte("data"), mib/2))
	path = t.TempDir() + "/device"
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path, content
}

func TestAnInterruptedImageIsNoWholeNumberOfMiB(t *testing.T) {
	path, content := device(t)
	var stream recorder
	require.NoError(t, archive.WriteImage(t.Context(), &stream, path, archive.Options{}))
	require.True(t, bytes.Equal(content, stream.Bytes()))
	for _, length := range stream.cuts[1:] {
		require.NotZero(t, length%mib, length)
	}
	r, err := archive.Open(bytes.NewReader(content[:stream.cuts[4]]))
	require.NoError(t, err)
	assert.False(t, r.Tar, "its zeros are no empty archive")
}

func TestAnInterruptedImageFileIsNoWholeNumberOfMiB(t *testing.T) {
	path, content := device(t)
	for _, mode := range []int{os.O_TRUNC, os.O_APPEND} {
		for stop := int64(mib); stop <= 7*mib; stop += mib {
			file, err := os.OpenFile(t.TempDir()+"/image", os.O_WRONLY|os.O_CREATE|mode, 0o600)
			require.NoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			failure := archive.WriteImage(ctx, file, path, archive.Options{OnProgress: func(done int64) {
				if done == stop {
					cancel()
				}
			}})
			cancel()
			require.NoError(t, file.Close())
			written, err := os.ReadFile(file.Name())
			require.NoError(t, err)
			if stop > int64(len(content)) {
				require.NoError(t, failure)
				assert.True(t, bytes.Equal(content, written))
			} else {
				require.ErrorIs(t, failure, context.Canceled)
				assert.NotZero(t, len(written)%mib, "stopped at %d", stop)
			}
		}
	}
}
