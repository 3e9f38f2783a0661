package archive_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/archive"
)

// contents returns the data of each entry, or the target of a link.
func contents(t *testing.T, stream io.Reader) map[string]string {
	all := map[string]string{}
	r := tar.NewReader(stream)
	for header, err := r.Next(); err != io.EOF; header, err = r.Next() {
		require.NoError(t, err)
		data, err := io.ReadAll(r)
		require.NoError(t, err)
		all[header.Name] = string(data) + header.Linkname
	}
	return all
}

// writeWhile runs a script in dir once the first file has been read.
func writeWhile(t *testing.T, dir, script string) (files map[string]string, warnings []string) {
	var stream bytes.Buffer
	change := sync.OnceFunc(func() { sh(t, dir, script) })
	require.NoError(t, archive.Write(t.Context(), &stream, dir, archive.Options{
		OnProgress: func(int64) { change() },
		OnWarning:  func(message string) { warnings = append(warnings, message) },
	}))
	return contents(t, &stream), warnings
}

func TestAFileThatChangesWhileItIsReadIsReported(t *testing.T) {
	need(t, "bash")
	for script, want := range map[string]string{
		"echo more >>a": `"./a" changed`,
		"echo new 1<>a": `"./a" changed`,
		": >a":          `"./a" shrank`,
		"rm b":          `"./b" was removed`,
	} {
		dir := t.TempDir()
		sh(t, dir, "head -c 2M /dev/zero >a; touch -d 2001-01-01 a b")
		_, warnings := writeWhile(t, dir, script)
		require.Len(t, warnings, 1, script)
		assert.Contains(t, warnings[0], want)
	}
}

// To the walk, this is the same as a new file that has been given a removed one's inode number.
func TestAnInodeWithOtherContentIsNoHardLink(t *testing.T) {
	need(t, "bash")
	dir := t.TempDir()
	sh(t, dir, "echo old >a; touch -d 2001-01-01 a; ln a b")
	files, _ := writeWhile(t, dir, "rm a; echo new >b")
	assert.Equal(t, "new\n", files["./b"])
}

func TestAFileThatIsReplacedIsArchivedWhole(t *testing.T) {
	need(t, "bash")
	work := t.TempDir()
	sh(t, work, "mkdir tree dir; printf 1 >tree/file; printf 22222 >long; ln -s 333 link")
	var done atomic.Bool
	var replacing sync.WaitGroup
	defer replacing.Wait()
	defer done.Store(true)
	replacing.Go(func() {
		for !done.Load() {
			for _, other := range []string{"/long", "/link", "/dir"} {
				_ = unix.Renameat2(unix.AT_FDCWD, work+other, unix.AT_FDCWD, work+"/tree/file", unix.RENAME_EXCHANGE)
			}
		}
	})
	for range 500 {
		var stream bytes.Buffer
		require.NoError(t, archive.Write(t.Context(), &stream, work+"/tree", archive.Options{}))
		if data, found := contents(t, &stream)["./file"]; found {
			require.Contains(t, []string{"1", "22222", "333"}, data)
		}
	}
}

// macOS marks most files, and NFS shows an ACL on every one.
func TestAnotherSystemsAttributesAreLeftOutWithAWarning(t *testing.T) {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, name := range []string{"a", "b"} {
		records := map[string]string{"SCHILY.xattr.com.apple.provenance": "\x01\x02", "SCHILY.xattr.system.nfs4_acl": "\x00\x00\x00\x00"}
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Uid: os.Getuid(), Gid: os.Getgid(), PAXRecords: records}))
	}
	require.NoError(t, w.Close())
	r, err := archive.Open(&stream)
	require.NoError(t, err)
	dir := t.TempDir()
	var warnings []string
	require.NoError(t, r.Extract(t.Context(), dir, archive.Options{OnWarning: func(message string) { warnings = append(warnings, message) }}))
	assert.FileExists(t, dir+"/b")
	assert.Len(t, warnings, 2)
	assert.Regexp(t, "com.apple.provenance.*system.nfs4_acl", strings.Join(warnings, " "))
}
