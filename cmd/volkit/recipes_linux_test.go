package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func (r *rig) need(programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			mounttest.Skip(r, err.Error())
		}
	}
}

// script is a shell script in which volkit is the built command, on the rig's root.
func (r *rig) script(text string) *process {
	p := r.command()
	p.Path, _ = exec.LookPath("bash")
	p.Args = []string{"bash", "-ec", "set -o pipefail\n" + text}
	return p
}

func (r *rig) bash(text string) string {
	r.Helper()
	res := r.script(text).start().wait()
	require.Zero(r, res.status, "%s: %s%s", text, res.stdout, res.stderr)
	return strings.TrimSpace(res.stdout)
}

func (r *rig) useRestic() {
	r.need("restic")
	r.env = append(r.env, "RESTIC_REPOSITORY="+r.dir+"/repository", "RESTIC_PASSWORD=test", "RESTIC_CACHE_DIR="+r.dir+"/cache")
	r.bash("restic init")
}

func TestTheManualsRecipes(t *testing.T) {
	r := newFSRig(t)
	r.useRestic()
	_, flags := r.serveImages()
	r.write("ebs.yaml", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: ebs}, provisioner: image.volkit}")
	r.bash(`volkit create data --size 64Mi; volkit run data -- sh -c 'echo precious >file'; mkdir rootfs`)
	page, err := os.ReadFile("../../docs/backup.md")
	require.NoError(t, err)
	// The other node is another root, and the class "ebs" is on a CSI driver.
	prelude := fmt.Sprintf(`ssh() { shift; VOLKIT_ROOT=%s/other "$@"; }
volkit() { case "$*" in *ebs*) command volkit %s -f ebs.yaml "$@";; *) command volkit "$@";; esac; }
`, r.dir, strings.Join(flags, " "))
	for _, recipe := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		r.bash(prelude + recipe[1])
	}

	for _, name := range []string{"restored", "from-restic", "moved"} {
		assert.Equal(t, "precious", r.ok("run", name, "--", "cat", "file"), name)
	}
	assert.Equal(t, "precious", r.ok("--root", "other", "run", "data", "--", "cat", "file"))
	assert.Equal(t, "ready", r.ok("run", "sandbox", "--", "cat", "motd"))
	assert.False(t, r.mounted(r.root))
}

func TestResticBacksUpAVolumeUnderLoad(t *testing.T) {
	r := newFSRig(t)
	r.useRestic()
	r.ok("create", "data", "--size", "64Mi")
	path := r.ok("acquire", "db", "data")
	r.bash("head -c 16M /dev/urandom >" + path + "/cold")

	// The writer puts each number in "a" and then in "b", so at any one instant a is b or b+1.
	var stop atomic.Bool
	var writer sync.WaitGroup
	step := func(n int) {
		for _, name := range []string{"/a", "/b"} {
			assert.NoError(t, os.WriteFile(path+"/new", []byte(strconv.Itoa(n)), 0o600))
			assert.NoError(t, os.Rename(path+"/new", path+name))
		}
	}
	step(0)
	writer.Go(func() {
		for n := 1; !stop.Load(); n++ {
			step(n)
		}
	})
	defer writer.Wait()
	defer stop.Store(true)

	type summary struct {
		Unmodified int   `json:"files_unmodified"`
		Added      int64 `json:"data_added"`
	}
	const sums = "find . -type f | sort | xargs sha256sum"
	backUp := func() summary {
		return decode[summary](t, r.bash(`volkit run data --snapshot -- sh -c "`+sums+` >$PWD/seen; restic backup --json ." | tail -1`))
	}
	assert.Greater(t, backUp().Added, int64(16<<20))
	r.bash("head -c 1M /dev/urandom >" + path + "/more")
	second := backUp()
	assert.GreaterOrEqual(t, second.Unmodified, 1, "restic has found its parent")
	assert.InDelta(t, 1<<20, second.Added, 64<<10)

	r.bash("volkit create restored --size 64Mi; volkit run restored -- restic restore latest --target .")
	assert.Equal(t, r.bash("cat seen"), r.ok("run", "restored", "--", "sh", "-c", sums))
	assert.Contains(t, []string{"0", "1"}, r.ok("run", "restored", "--", "sh", "-c", "echo $(($(cat a) - $(cat b)))"))
}

func TestPodmanReadsOursAndWeReadPodmans(t *testing.T) {
	r := newFSRig(t)
	r.need("podman")
	r.write("containers.conf", "[engine]\nlock_type = \"file\"\n")
	r.env = append(r.env, "CONTAINERS_CONF="+r.dir+"/containers.conf")
	r.ok("create", "data", "--size", "16Mi")
	r.ok("run", "data", "--", "sh", "-c", "mkdir d; echo text >d/f; ln -s d/f l; chown 7:8 d/f; truncate -s 5M s; echo end >>s")
	r.bash(`podman() { command podman --root $PWD/p --runroot $PWD/r --tmpdir $PWD/t --storage-driver vfs --cgroup-manager cgroupfs --events-backend file "$@"; }
podman volume create v
volkit export data | podman volume import v -
podman volume export v | volkit import back --size 16Mi`)
	look := []string{"--", "sh", "-c", "stat -c '%N %a %u:%g %s' d/f l s; cat l; md5sum s"}
	assert.Equal(t, r.ok(append([]string{"run", "data"}, look...)...), r.ok(append([]string{"run", "back"}, look...)...))
}
