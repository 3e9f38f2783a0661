package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount/mounttest"
)

// admitUsers opens the rig's folder, which is above the root. It skips the test in a user namespace that has only root.
func (r *rig) admitUsers() {
	if err := os.Chown(filepath.Join(r.dir, "m.yaml"), 100000, 100000); err != nil {
		mounttest.Skip(r.T, "there are no other users: "+err.Error())
	}
	require.NoError(r, os.Chmod(r.dir, 0o755))
}

// shellAs runs a script, with path as $1.
func shellAs(attr *syscall.SysProcAttr, script, path string) error {
	cmd := exec.Command("sh", "-ec", script, "-", path)
	cmd.Dir = "/"
	cmd.SysProcAttr = attr
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func asUser(id uint32, script, path string) error {
	return shellAs(&syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}, script, path)
}

// inNamespace runs as a user of a new user namespace with the map 0:100000:65536.
func inNamespace(id uint32, script, path string) error {
	ranges := []syscall.SysProcIDMap{{HostID: 100000, Size: 65536}}
	return shellAs(&syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: ranges, GidMappings: ranges, GidMappingsEnableSetgroups: true,
		Credential: &syscall.Credential{Uid: id, Gid: id},
	}, script, path)
}

func (r *rig) owner(path string) string {
	var stat unix.Stat_t
	require.NoError(r, unix.Stat(path, &stat))
	return fmt.Sprintf("%d:%d", stat.Uid, stat.Gid)
}

func (r *rig) hostVolume(name string) string {
	dir := filepath.Join(r.dir, name)
	require.NoError(r, os.Mkdir(dir, 0o755))
	r.write("in.yaml", fmt.Sprintf("{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {hostPath: {path: %s}}}", name, dir))
	return dir
}

func (r *rig) do(line string) string { return r.ok(strings.Fields(line)...) }

func (r *rig) rejects(line, cause string) {
	r.Helper()
	r.refuses(cause, strings.Fields(line)...)
}

func TestAUserReachesItsOwnPathAndNothingElse(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.admitUsers()
		r.do("create data --size 16Mi")
		require.NoError(r, os.Chmod(filepath.Join(r.root, "plugins"), 0o755)) // as a careless plugin would make it
		plain := r.do("acquire backup data")
		path := r.do("acquire db data --user 999:997")
		assert.Equal(r, "999:997", r.owner(path))
		assert.LessOrEqual(r, len(path), len(plain))
		second := r.do("acquire web data --user 996")
		assert.Equal(r, "999:997", r.owner(path), "it is still empty, and is not taken from a holder")
		require.NoError(r, asUser(999, `echo x >"$1/file"; chmod 777 "$1" "$1/file"`, path))
		assert.Error(r, asUser(998, `cat "$1/file"`, path))
		assert.Error(r, asUser(996, `cat "$1/file"`, path))
		assert.Error(r, asUser(998, `cd "$1"`, r.root))
		assert.Error(r, asUser(999, `chmod 777 "$1"`, filepath.Dir(path)))

		closed := []string{plain, second, filepath.Join(filepath.Dir(plain), "staging")}
		entries, err := os.ReadDir(r.root)
		require.NoError(r, err)
		for _, entry := range entries {
			if entry.Name() != "users" {
				closed = append(closed, filepath.Join(r.root, entry.Name()))
			}
		}
		for _, other := range closed {
			assert.Error(r, asUser(999, `test -r "$1" || test -w "$1" || test -x "$1"`, other), other)
		}
		r.rejects("acquire db data --user 998", "release it first")

		readOnly := r.do("acquire report data --user 999 --read-only --sub-path file")
		r.do("release db")
		assert.NoError(r, asUser(999, `cat "$1"`, readOnly))
		assert.Error(r, asUser(999, `echo y >"$1"`, readOnly))
		r.do("release report")
		assert.Error(r, asUser(999, `cd "$1"`, r.root))
		assert.NoError(r, asUser(996, `cat "$1/file"`, second))
		r.do("release web")
		assert.Equal(r, "999:997", r.owner(r.do("acquire late data --user 998")), "it has content")
		r.do("prune --all")
		_, err = unix.Getxattr(r.root, "system.posix_acl_access", nil)
		assert.ErrorIs(r, err, unix.ENODATA)
		assert.NoDirExists(r, filepath.Join(r.root, "users"))
	})
}

func TestWhatIsGivenToAUserAndWhatIsRefused(t *testing.T) {
	r := kernelRig(t)
	r.admitUsers()
	_, flags := r.driver()
	csi := strings.Join(flags, " ")
	assert.Equal(r, "0:0", r.owner(r.do(csi+" acquire reader pv-1 --user 999 --read-only")))
	assert.Equal(r, "999:0", r.owner(r.do(csi+" acquire db pv-1 --user 999")), "it names no filesystem")
	assert.Equal(r, "998:998", r.owner(r.do(csi+" acquire web pv-1 --user 998:998 --sub-path a/b")))
	r.hostVolume("host")
	assert.Equal(r, "0:0", r.owner(r.do("-f in.yaml acquire db host --user 999")))

	r.do("create raw --size 16Mi --block")
	r.rejects("acquire vm raw --user 999", "pass the descriptor")
	r.rejects("acquire vm raw --idmap 0:1:1", "pass the descriptor")
	r.rejects("acquire vm raw --nodev", "nodev")
	for options, cause := range map[string]string{
		"--user postgres": "in numbers", "--user 1:": "in numbers", "--user=": "in numbers", "--user 1:2:3": "in numbers",
		"--user 4294967295": "not a user id", "--idmap 0:0:0": "COUNT", "--idmap 0:1": "COUNT", "--idmap 0:4294967295:1": "none above",
		"--idmap 0:1:1 --idmap 1:2:1": "one range", "--idmap 0:100:10 --user 5": "from 100 to 109", "--idmap 0:100:10 --fs-group 110": "from 100 to 109",
	} {
		r.rejects("-f in.yaml acquire bad host "+options, cause)
	}
	require.NoError(r, os.Chmod(r.dir, 0o700))
	r.rejects("-f in.yaml acquire shut host --user 995", fmt.Sprintf("cannot pass through %q", r.dir))
	assert.NoDirExists(r, filepath.Join(r.root, "users", "995"))
}

func TestAnIDMapServesAUserNamespaceWithoutAChown(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.admitUsers()
		r.do("create data --size 16Mi")
		plain := r.do("acquire host data")
		require.NoError(r, os.WriteFile(plain+"/secret", nil, 0o600))
		path := r.do("acquire box data --idmap 0:100000:65536 --user 100000")
		assert.NoError(r, inNamespace(0, `cd "$1"; cat secret; test "$(stat -c %u:%g secret)" = 0:0; touch new; chown 7:8 new`, path))
		assert.Equal(r, "0:0", r.owner(plain+"/secret"))
		assert.Equal(r, "7:8", r.owner(plain+"/new"))
		assert.Equal(r, "100007:100008", r.owner(path+"/new"))

		part := r.do("acquire app data --idmap 0:100000:65536 --user 100999 --fs-group 102000 --sub-path app")
		assert.NoError(r, inNamespace(999, `touch "$1/own"`, part))
		assert.Equal(r, "999:2000", r.owner(plain+"/app/own"))
		assert.Equal(r, "0:0", r.owner(plain))
		r.do("acquire all data --idmap 0:100000:65536 --fs-group 103000")
		assert.Equal(r, "0:3000", r.owner(plain))

		require.NoError(r, unix.Mount("ramfs", r.hostVolume("ram"), "ramfs", 0, ""))
		r.rejects("-f in.yaml acquire box ram --idmap 0:100000:65536", "cannot ID-map the filesystem")
		r.do("prune --all")
		assert.False(r, r.mounted(r.root))
	})
}

func TestAGroupStaysWithinItsSubPath(t *testing.T) {
	r := kernelRig(t)
	r.admitUsers()
	d, flags := r.driver() // it offers to apply groups
	csi := strings.Join(flags, " ")
	r.do("create data --size 16Mi")
	for _, volume := range []string{"data", "pv-1"} {
		whole := r.do(csi + " acquire all " + volume)
		for _, name := range []string{"ours", "theirs"} {
			require.NoError(r, os.Mkdir(filepath.Join(whole, name), 0o700))
			require.NoError(r, os.WriteFile(filepath.Join(whole, name, "file"), nil, 0o600))
		}
		r.do(csi + " acquire web " + volume + " --sub-path ours --fs-group 2000")
		for name, want := range map[string]string{"": "0:0", "theirs": "0:0", "theirs/file": "0:0", "ours": "0:2000", "ours/file": "0:2000"} {
			assert.Equal(r, want, r.owner(filepath.Join(whole, name)), "%s/%s", volume, name)
		}
	}
	for _, call := range d.Calls() {
		assert.NotContains(r, fmt.Sprint(call.Request), "volume_mount_group")
	}
}

func TestFlagsStopProgramsAndDevicesOnOnePath(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.admitUsers()
		sub := filepath.Join(r.hostVolume("host"), "sub")
		require.NoError(r, os.Mkdir(sub, 0o755))
		require.NoError(r, unix.Mount("tmpfs", sub, "tmpfs", 0, ""))
		require.NoError(r, unix.Mknod(sub+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
		require.NoError(r, shellAs(nil, `cp "$(command -v id)" "$1/id"; chmod 4755 "$1/id"`, sub))
		noExec := r.do("-f in.yaml acquire a host --noexec --read-only")
		noDev := r.do("-f in.yaml acquire b host --nodev --sub-path sub")
		noSuid := r.do("-f in.yaml acquire c host --nosuid --user 999")
		plain := r.do("-f in.yaml acquire d host --user 999")

		assert.ErrorIs(r, exec.Command(noExec+"/sub/id").Run(), fs.ErrPermission)
		_, err := os.ReadFile(noDev + "/null")
		assert.ErrorIs(r, err, fs.ErrPermission)
		assert.NoError(r, asUser(999, `test "$("$1/sub/id" -u)" = 999`, noSuid))
		assert.NoError(r, asUser(999, `test "$("$1/sub/id" -u)" = 0; cat "$1/sub/null"`, plain))
	})
}

func TestAcquireWarnsThatAHostPathKeepsItsOwnership(t *testing.T) {
	r := kernelRig(t)
	r.admitUsers()
	dir := r.hostVolume("host")
	before := r.owner(dir)
	for flags, want := range map[string]string{
		"--fs-group 555":                 "warning: the group is not applied",
		"--fs-group 555 --sub-path part": "warning: the group is not applied",
		"--fs-group 555 --read-only":     "warning: the group is not applied",
		"--user 999":                     "warning: the volume is not given to user 999",
		"--user 999 --sub-path part":     "warning: the volume is not given to user 999",
		"--user 999 --read-only":         "",
		"--user 999 --overlay":           "",
		"--fs-group 555 --overlay":       "",
	} {
		for range 2 {
			res := r.run(strings.Fields("-f in.yaml acquire web host " + flags)...)
			require.Zero(t, res.status, res.stderr)
			assert.Contains(t, res.stderr, want, flags)
			assert.Equal(t, want == "", res.stderr == "", "%s: %s", flags, res.stderr)
		}
		r.do("release web")
		assert.Equal(t, before, r.owner(dir), flags)
	}
}
