package archive_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

func sh(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", script, out)
	require.Empty(t, string(out), script)
}

func need(t *testing.T, programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			mounttest.Skip(t, err.Error())
		}
	}
}

// oddTree fills a directory with one of everything.
func oddTree(t *testing.T) (work, tree string) {
	need(t, "bash", "setfacl", "setfattr", "tar")
	work = mounttest.Kernel(t).Dir()
	sh(t, work, `mkdir tree; cd tree
mkdir -p dir/sub empty shared; echo text >dir/file; : >dir/empty; head -c 3000000 /dev/urandom >large
ln dir/file hard; ln dir/file dir/sub/hard; ln -s ../../etc/passwd dir/out; ln -s /absolute link; ln -P link link2
mkfifo pipe; mknod null c 1 3; mknod disk b 7 1000
for name in ' a b' $'new\nline' $'\xff\xfe' '-rf' 'é=%' $(printf 'n%.0s' {1..255}); do echo "$name" >"./$name"; done
echo x >program; chown 4000000:70000 program; chmod 6755 program; chown -h 12:34 link
setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 program
setfattr -n user.binary -v 0x00ff0a00 dir/file; setfattr -n 'user.a=b%3D' -v 1 dir; setfattr -n user.empty large; setfattr -h -n trusted.own -v 1 link
echo before >shared/before; setfacl -m u:daemon:rw,g:4321:r dir/file pipe; setfacl -m d:u:1234:rwx shared; echo after >shared/after
truncate -s 20G sparse; for at in 0 70 9000 {20000..20060..2}; do echo data | dd of=sparse bs=512K seek=$at conv=notrunc status=none; done
truncate -s 1M hole; setfattr -n user.note -v GNU.sparse.name hole
touch -h -d '1965-02-03 04:05:06.123456789' link dir/empty; touch -d '2200-01-01' dir/sub
chmod 500 dir/sub; chmod 1777 empty; chown 999:998 .; chmod 2750 .; setfattr -n user.top -v 1 .; touch -d '2001-01-01 00:00:00.5' .`)
	return work, filepath.Join(work, "tree")
}

// describe lists all that an archive must keep of each file.
func describe(t *testing.T, tree string) map[string]string {
	t.Helper()
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		var stat unix.Stat_t
		require.NoError(t, unix.Lstat(path, &stat))
		link, _ := os.Readlink(path)
		text := fmt.Sprintf("%o %d:%d %v %x %q %q", stat.Mode, stat.Uid, stat.Gid, stat.Mtim, stat.Rdev, link, attributes(t, path))
		if !entry.IsDir() {
			text += fmt.Sprint(" ", stat.Nlink, stat.Size)
		}
		if entry.Type().IsRegular() {
			text += " " + digest(t, path)
		}
		all[strings.TrimPrefix(path, tree)] = text
		return nil
	}))
	return all
}

func attributes(t *testing.T, path string) (all []string) {
	buffer := make([]byte, 4096)
	n, err := unix.Llistxattr(path, buffer)
	require.NoError(t, err)
	for name := range strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(path, name, buffer)
		require.NoError(t, err)
		all = append(all, name+"="+string(buffer[:n]))
	}
	slices.Sort(all)
	return all
}

// digest covers the place and content of each page that is not zeros, and so takes no time for holes.
func digest(t *testing.T, path string) string {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	sum := sha256.New()
	page := make([]byte, 4096)
	for at, err := file.Seek(0, unix.SEEK_DATA); err == nil; at, err = file.Seek(at+4096, unix.SEEK_DATA) {
		n, _ := file.ReadAt(page, at)
		if len(bytes.Trim(page[:n], "\x00")) > 0 {
			_, _ = fmt.Fprintf(sum, "%d %s", at, page[:n])
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func write(t *testing.T, dir, name string) []byte {
	t.Helper()
	var stream bytes.Buffer
	w, err := archive.Compress(&stream, name)
	require.NoError(t, err)
	require.NoError(t, archive.Write(t.Context(), w, dir, archive.Options{Size: 1 << 30}))
	require.NoError(t, w.Close())
	return stream.Bytes()
}

func extract(t *testing.T, stream []byte, dir string) error {
	require.NoError(t, os.MkdirAll(dir, 0o700))
	r, err := archive.Open(bytes.NewReader(stream))
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	return r.Extract(t.Context(), dir, archive.Options{})
}

func taken(t *testing.T, path string) int64 {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	return stat.Blocks * 512
}

func TestEverythingSurvives(t *testing.T) {
	work, tree := oddTree(t)
	want := describe(t, tree)
	for _, name := range []string{"a.tar", "a.tgz", "a.tar.GZ", "a.zst"} {
		stream := write(t, tree, name)
		assert.Less(t, len(stream), 4<<20, "holes cost nothing")
		_, err := tar.NewReader(bytes.NewReader(stream)).Next()
		assert.Equal(t, name == "a.tar", err == nil, "the others are compressed")
		to := filepath.Join(work, name)
		require.NoError(t, extract(t, stream, to))
		assert.Equal(t, want, describe(t, to), name)
		assert.Less(t, taken(t, to+"/sparse"), int64(1<<20))
	}
}

func TestGNUTarReadsOurs(t *testing.T) {
	work, tree := oddTree(t)
	require.NoError(t, os.WriteFile(work+"/a.tgz", write(t, tree, "a.tgz"), 0o600))
	sh(t, work, "mkdir copy; tar --warning=no-timestamp --acls --xattrs --xattrs-include='*' -C copy -xf a.tgz")
	want, got := describe(t, tree), describe(t, work+"/copy")
	delete(want, "/shared/before") // tar leaves it the ACL that it inherits
	delete(got, "/shared/before")
	assert.Equal(t, want, got)
}

func TestWeReadGNUTars(t *testing.T) {
	work, tree := oddTree(t)
	want := describe(t, tree)
	const all = "--format=posix --acls --xattrs --xattrs-include='*' "
	for i, options := range []string{all + "-S", all + "--sparse-version=0.1 -z", all + "--sparse-version=0.0", "--format=posix --acls -S", "-S -V label"} {
		sh(t, work, "tar -cf a.tar -C tree "+options+" .")
		stream, err := os.ReadFile(work + "/a.tar")
		require.NoError(t, err)
		to := filepath.Join(work, fmt.Sprint(i))
		require.NoError(t, extract(t, stream, to), options)
		got := describe(t, to)
		if strings.HasPrefix(options, all) {
			assert.Equal(t, want, got, options)
		}
		if strings.Contains(options, "--acls") {
			assert.Equal(t, want["/pipe"], got["/pipe"], options)
			assert.Equal(t, want["/shared"], got["/shared"], options)
		}
		assert.Len(t, got, len(want), options)
		assert.Equal(t, digest(t, tree+"/sparse"), digest(t, to+"/sparse"), options)
		assert.Less(t, taken(t, to+"/sparse"), int64(1<<20), options)
	}
}

func TestAFileWithVeryManyHolesStaysReadable(t *testing.T) {
	machine := mounttest.Kernel(t)
	dir := machine.Dir() + "/memory"
	require.NoError(t, mount.EnsureMount(t.Context(), machine, mount.MountRequest{Target: dir, FSType: "tmpfs"}))
	require.NoError(t, os.Mkdir(dir+"/tree", 0o700))
	file, err := os.Create(dir + "/tree/file")
	require.NoError(t, err)
	for i := range int64(26_000) {
		_, err := file.WriteAt([]byte("x"), i/2<<30+i%2*8192)
		require.NoError(t, err)
	}
	require.NoError(t, file.Close())
	require.NoError(t, extract(t, write(t, dir+"/tree", "a.zst"), dir+"/copy"))
	assert.Equal(t, digest(t, dir+"/tree/file"), digest(t, dir+"/copy/file"))
}

func TestACutOrDamagedStreamIsRefused(t *testing.T) {
	work := t.TempDir()
	tree := work + "/tree"
	require.NoError(t, os.Mkdir(tree, 0o700))
	require.NoError(t, os.WriteFile(tree+"/file", bytes.Repeat([]byte("data"), 300), 0o600))
	require.NoError(t, os.WriteFile(tree+"/sparse", []byte("x"), 0o600))
	require.NoError(t, os.Truncate(tree+"/sparse", 1<<20))
	for _, name := range []string{"a.tar", "a.gz", "a.zst"} {
		stream := write(t, tree, name)
		step := map[bool]int{true: 512, false: 7}[name == "a.tar"]
		for length := 0; length < len(stream); length += step {
			assert.ErrorIs(t, extract(t, stream[:length], work+"/copy"), archive.ErrCut, "%s at %d", name, length)
		}
		assert.ErrorIs(t, extract(t, stream[:len(stream)-1], work+"/copy"), archive.ErrCut, name)
		assert.ErrorIs(t, extract(t, slices.Concat(stream, stream), work+"/copy"), volume.ErrInvalid, name)
	}
	stream := write(t, tree, "a.gz")
	stream[len(stream)-6]++ // its checksum
	assert.ErrorContains(t, extract(t, stream, work+"/copy"), "damaged")
}

func TestNoEntryLandsOutside(t *testing.T) {
	work := t.TempDir()
	outside := work + "/outside"
	require.NoError(t, os.Mkdir(outside, 0o700))
	require.NoError(t, os.WriteFile(outside+"/victim", []byte("safe"), 0o600))
	before := describe(t, outside)
	names := []string{"a", "a/victim", "a/new", "b", "b/a", "../outside/victim", "a/../../outside/new", outside + "/victim", outside, "..", "../outside", ".", ""}
	kinds := []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo}
	random := rand.New(rand.NewPCG(1, 2))
	accepted := 0
	for range 400 {
		var stream bytes.Buffer
		w := tar.NewWriter(&stream)
		for range 1 + random.IntN(3) {
			require.NoError(t, w.WriteHeader(&tar.Header{
				Name: names[random.IntN(8)], Linkname: names[random.IntN(len(names))], Typeflag: kinds[random.IntN(len(kinds))],
				Mode: 0o777, Uid: os.Getuid(), Gid: os.Getgid(),
			}))
		}
		require.NoError(t, w.Close())
		if extract(t, stream.Bytes(), work+"/copy") == nil {
			accepted++
		}
		require.Equal(t, before, describe(t, outside))
		require.NoError(t, os.RemoveAll(work+"/copy"))
		left, _ := os.ReadDir(work)
		require.Len(t, left, 1)
	}
	assert.Greater(t, accepted, 50)
}

func TestAPathLongerThanTheKernelTakes(t *testing.T) {
	work := t.TempDir()
	root, err := os.OpenRoot(work)
	require.NoError(t, err)
	defer func() { _ = root.Close() }()
	deep := strings.Repeat("/"+strings.Repeat("d", 200), 30)
	require.NoError(t, root.MkdirAll("tree"+deep, 0o700))
	require.NoError(t, root.WriteFile("tree"+deep+"/file", []byte("deep"), 0o600))
	require.NoError(t, extract(t, write(t, work+"/tree", ""), work+"/copy"))
	data, err := root.ReadFile("copy" + deep + "/file")
	require.NoError(t, err)
	assert.Equal(t, "deep", string(data))
}

func TestImage(t *testing.T) {
	work := t.TempDir()
	content := make([]byte, 4<<20) // it starts like an empty tar archive
	copy(content[1<<20+5:], "data")
	require.NoError(t, os.WriteFile(work+"/device", content, 0o600))
	file, err := os.Create(work + "/image")
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	require.NoError(t, archive.WriteImage(t.Context(), file, work+"/device", archive.Options{}))
	assert.Less(t, taken(t, file.Name()), int64(256<<10))

	_, err = file.Seek(0, io.SeekStart)
	require.NoError(t, err)
	r, err := archive.Open(file)
	require.NoError(t, err)
	assert.False(t, r.Tar)
	require.NoError(t, os.WriteFile(work+"/used", bytes.Repeat([]byte{1}, len(content)), 0o600))
	length, err := r.ExtractImage(t.Context(), work+"/used", archive.Options{})
	require.NoError(t, err)
	assert.EqualValues(t, len(content), length)
	restored, err := os.ReadFile(work + "/used")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, restored))
}

func TestAShortTextIsNoArchive(t *testing.T) {
	for _, length := range []int{1, 511} {
		_, err := archive.Open(strings.NewReader(strings.Repeat("x", length)))
		assert.ErrorIs(t, err, volume.ErrInvalid)
		assert.ErrorContains(t, err, "no archive")
		assert.NotContains(t, fmt.Sprint(err), "cut short")
	}
}

func TestANameThatPromisesAnotherFormatIsRefused(t *testing.T) {
	for _, name := range strings.Fields("a.tar.zstd a.lz a.7z a.qcow2 a.tar.Z a.lzma a.vmdk a.gzip a.xz") {
		_, err := archive.Compress(io.Discard, name)
		assert.ErrorIs(t, err, volume.ErrInvalid, name)
	}
	for _, name := range strings.Fields("a a.tar a.img a.raw a.2026-01-01 /dev/stdout") {
		_, err := archive.Compress(io.Discard, name)
		assert.NoError(t, err, name)
	}
}
