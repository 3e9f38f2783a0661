package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func imageClass(name, parameters string) string {
	return fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: volkit/image, allowVolumeExpansion: true, parameters: {%s}}", name, parameters)
}

func (r *fsRig) taken(file string) int64 {
	var stat syscall.Stat_t
	require.NoError(r, syscall.Stat(file, &stat))
	return stat.Blocks * 512
}

func TestPoolFollowsItsClass(t *testing.T) {
	r := newFSRig(t)
	r.write("fs.yaml", imageClass("fast", "poolSize: 300Mi"))
	r.ok("-f", "fs.yaml", "create", "data", "--size", "16Mi")
	assert.False(t, r.mounted(r.root), "an unused pool is let go")
	path := r.acquire("data")
	r.sh("echo kept >" + path + "/file; sync " + path + "/file")

	r.write("fs.yaml", imageClass("fast", "poolSize: 400Mi"))
	r.ok("-f", "fs.yaml", "reconcile")
	pools, _ := filepath.Glob(r.root + "/plugins/*/pools/*/image")
	require.Len(t, pools, 1)
	assert.GreaterOrEqual(t, r.taken(pools[0]), int64(400<<20))

	require.NoError(t, r.machine.Reboot())
	r.ok("reconcile")
	assert.Equal(t, "kept", r.sh("cat "+path+"/file"))
	r.ok("release", "data")
	r.ok("ls")
	assert.False(t, r.mounted(r.root))
	r.ok("delete", "data")
	assert.NoFileExists(t, pools[0])
}

func TestAgentTrimsAndWarnsOfAFullDisk(t *testing.T) {
	r := newFSRig(t)
	r.sh("mkdir disk; mount -t tmpfs -o size=64m tmpfs disk")
	r.write("fs.yaml", imageClass("far", "dir: "+r.dir+"/disk"))
	agent := r.serve("-f", "fs.yaml", "agent", "--interval", "50ms", "--metrics", "127.0.0.1:0")
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	r.until("the address", func() bool { return address.MatchString(agent.stderr.String()) })
	nearlyFull := func() bool {
		reply, err := http.Get("http://" + address.FindString(agent.stderr.String()) + "/metrics")
		require.NoError(t, err)
		defer func() { _ = reply.Body.Close() }()
		text, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		return strings.Contains(string(text), `volkit_image_disk_nearly_full{class="",path="`+r.dir+`/disk"} 1`)
	}
	warning := r.dir + "/disk is nearly full"
	r.ok("create", "data", "--size", "128Mi")
	path := r.acquire("data")
	assert.False(t, nearlyFull())
	assert.NotContains(t, r.run("doctor").stdout, warning)

	r.sh("head -c 56M /dev/urandom >" + path + "/big; sync " + path + "/big")
	assert.True(t, nearlyFull())
	assert.Contains(t, r.run("doctor").stdout, warning)
	r.sh("rm " + path + "/big; sync -f " + path)
	r.until("the room to come back", func() bool { return !nearlyFull() })
	r.ok("release", "data")

	r.sh("umount disk")
	assert.Contains(t, r.run("doctor").stdout, "is not mounted")
	assert.Contains(t, r.run("acquire", "data", "data", "--timeout", "1s").stderr, "is not mounted")
}

func TestAgentLearnsTheDiskOfAHolderThatItFinds(t *testing.T) {
	r := newFSRig(t)
	r.sh("mkdir disk; mount -t tmpfs tmpfs disk")
	r.addVolume("data", "ReadWriteOnce", localSource(r.dir+"/disk"))
	path := r.acquire("data")
	records, _ := filepath.Glob(r.root + "/plugins/*/filesystems/*")
	require.Len(t, records, 1)
	require.NoError(t, os.Remove(records[0]), "as under a release that kept none")

	agent := r.serve("agent")
	agent.signal(syscall.SIGTERM).wait()
	require.NoError(t, r.machine.Reboot())
	assert.Contains(t, r.run("reconcile").stderr, "mount its disk")
	assert.False(t, r.mounted(path))
}
