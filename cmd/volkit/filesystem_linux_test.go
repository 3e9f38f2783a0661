package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount/mounttest"
)

// createWithOptions makes the image volume "data", with a YAML list of mount options.
func (r *rig) createWithOptions(fsType, options string) {
	if _, err := exec.LookPath("mkfs." + fsType); err != nil {
		mounttest.Skip(r, err.Error())
	}
	if err := unix.Access("/dev/loop-control", unix.W_OK); err != nil {
		mounttest.Skip(r, "no loop devices: "+err.Error())
	}
	r.write("class.yaml", fmt.Sprintf(`
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: c}
provisioner: volkit/image
parameters: {csi.storage.k8s.io/fstype: %s}
mountOptions: %s
`, fsType, options))
	size := map[string]string{"ext4": "16Mi", "xfs": "300Mi"}[fsType]
	r.ok("-f", "class.yaml", "create", "data", "--class", "c", "--size", size)
}

func shutDownFilesystem(r *rig, path string) {
	const ioctlShutdown, flushLog = 0x8004587d, 1
	dir, err := os.Open(path)
	require.NoError(r, err)
	require.NoError(r, unix.IoctlSetPointerInt(int(dir.Fd()), ioctlShutdown, flushLog))
	require.NoError(r, dir.Close())
}

func triggerExt4Error(r *rig, path string) {
	var stat unix.Stat_t
	require.NoError(r, unix.Stat(path, &stat))
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	require.NoError(r, err)
	require.NoError(r, os.WriteFile("/sys/fs/ext4/"+filepath.Base(device)+"/trigger_fs_error", []byte("test"), 0))
}

func TestAFilesystemThatGaveUpIsMountedAfresh(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fsType, options string
		fail            func(r *rig, path string)
	}{
		"ext4 error":    {"ext4", "[errors=remount-ro]", triggerExt4Error},
		"ext4 shutdown": {"ext4", "[]", shutDownFilesystem},
		"xfs shutdown":  {"xfs", "[]", shutDownFilesystem},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(r *rig) {
				r.createWithOptions(c.fsType, c.options)
				writer := r.ok("acquire", "writer", "data")
				require.NoError(r, os.Mkdir(writer+"/sub", 0o755))
				require.NoError(r, os.WriteFile(writer+"/sub/kept", nil, 0o644))
				reader := r.ok("acquire", "reader", "data", "--read-only")
				part := r.ok("acquire", "part", "data", "--sub-path", "sub")

				for _, repair := range [][]string{{"reconcile"}, {"acquire", "reader", "data", "--read-only"}} {
					dir, err := os.Open(writer)
					require.NoError(r, err)
					require.NoError(r, unix.Syncfs(int(dir.Fd())))
					require.NoError(r, dir.Close())
					c.fail(r, writer)
					require.Error(r, os.WriteFile(writer+"/new", nil, 0o644))

					r.ok(repair...)
					assert.FileExists(r, reader+"/sub/kept")
					assert.FileExists(r, part+"/kept")
					assert.NoError(r, os.WriteFile(writer+"/new", nil, 0o644))
					assert.NoError(r, os.WriteFile(part+"/new", nil, 0o644))
					assert.ErrorIs(r, os.WriteFile(reader+"/new", nil, 0o644), unix.EROFS)
				}

				c.fail(r, writer)
				status := r.run("status").stdout
				assert.Contains(r, status, "the filesystem has")
				assert.Contains(r, status, "data is broken")
				for _, workload := range []string{"writer", "reader", "part"} {
					r.ok("release", workload)
				}
				r.ok("delete", "data")
			})
		})
	}
}

func TestMountOptionsJoinedByCommas(t *testing.T) {
	r := kernelRig(t)
	r.createWithOptions("ext4", `["noatime,nodev", "nosuid, commit=7"]`)
	var stat unix.Statfs_t
	require.NoError(t, unix.Statfs(r.ok("acquire", "web", "data"), &stat))
	const want = unix.ST_NOATIME | unix.ST_NODEV | unix.ST_NOSUID
	assert.EqualValues(t, want, stat.Flags&want)
	r.ok("release", "web")
}

func TestAMisspeltMountOptionIsPointedOut(t *testing.T) {
	r := kernelRig(t)
	r.createWithOptions("ext4", "[nodev, noatiem]")
	res := r.run("acquire", "web", "data")
	assert.NotZero(t, res.status)
	assert.Contains(t, res.stderr, "mountOptions[1]")
	assert.NotContains(t, res.stderr, `\n`)
}

func TestOnlyTheClassesOwnMountOptionsAreBlamed(t *testing.T) {
	r := kernelRig(t)
	r.createWithOptions("xfs", "[logbufs=99]")
	res := r.run("acquire", "web", "data")
	assert.NotZero(t, res.status)
	assert.Contains(t, res.stderr, "mountOptions[0]")
	assert.NotContains(t, res.stderr, "mountOptions[1]")
	assert.Equal(t, 1, strings.Count(res.stderr, "/staging"), res.stderr)
}
