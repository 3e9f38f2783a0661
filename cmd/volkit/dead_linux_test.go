package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACappedForkThatGaveUpIsMountedAfresh(t *testing.T) {
	r := newFSRig(t)
	r.ok("create", "data", "--size", "8Mi")
	acquire := []string{"acquire", "job", "data", "--overlay", "--overlay-size", "16Mi"}
	path := r.ok(acquire...)
	capped := path + ".layers/capped"
	r.sh("echo kept >" + path + "/file; sync -f " + capped)

	shutDownFilesystem(r.rig, capped)
	assert.Contains(t, r.run("status").stdout, "data is broken")
	r.ok(acquire...)
	assert.Equal(t, "kept", r.sh("cat "+path+"/file"))

	r.sh("mount -o remount,errors=remount-ro " + capped)
	triggerExt4Error(r.rig, capped)
	assert.Contains(t, r.run("status").stdout, "data is broken")
	r.ok("reconcile")
	assert.NoError(t, os.WriteFile(path+"/new", nil, 0o644))
	assert.Equal(t, "0", r.sh("cat /sys/fs/ext4/$(basename $(findmnt -no SOURCE "+capped+"))/errors_count"), "it was checked")
}

func TestAHostPathThatWasDeletedAndMadeAgainIsBoundAnew(t *testing.T) {
	for name, c := range map[string]struct {
		source     func(path string) string
		make, file string
	}{
		"local":     {localSource, "mkdir it; echo $text >it/file", "/file"},
		"directory": {hostPathSource, "mkdir it; echo $text >it/file", "/file"},
		"file":      {hostPathSource, "echo $text >it", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFSRig(t)
			r.sh("text=first; " + c.make)
			r.addVolume("data", "ReadWriteOnce", c.source(r.dir+"/it"))
			path := r.acquire("data")

			r.sh("rm -r it")
			assert.Contains(t, r.run("status").stdout, "data is broken")
			assert.Contains(t, r.run("reconcile").stderr, "no longer exists")
			r.sh("test ! -e it") // its owner may be about to put it back
			r.sh("text=second; " + c.make)
			r.ok("reconcile")
			assert.Equal(t, "second", r.sh("cat "+path+c.file))

			r.sh("rm -r it; text=third; " + c.make)
			assert.Equal(t, "third", r.sh("cat "+r.ok("-f", "fs.yaml", "acquire", "newcomer", "data")+c.file))
			assert.Equal(t, "third", r.sh("cat "+r.acquire("data")+c.file))
		})
	}
}

func hostPathSource(path string) string { return "hostPath: {path: " + path + "}" }

func TestADeadDiskIsNotTakenForAMissingOne(t *testing.T) {
	r := newFSRig(t)
	r.sh("truncate -s 300M img; mkfs.xfs -qf img; mkdir disk; mount -o loop img disk; mkdir disk/it; sync -f disk")
	r.addVolume("data", "ReadWriteOnce", localSource(r.dir+"/disk/it"))
	r.addVolume("host", "ReadWriteOnce", hostPathSource(r.dir+"/disk/it"))
	shutDownFilesystem(r.rig, r.dir+"/disk")
	for _, name := range []string{"data", "host"} {
		assert.Contains(t, r.run("-f", "fs.yaml", "acquire", name, name).stderr, "input/output error")
	}

	r.sh("umount disk; mount -o loop img disk")
	r.acquire("data")
	r.acquire("host")
}

func TestANewHostPathIsNotMadeWhereADiskIsKnownToBeMissing(t *testing.T) {
	r := newFSRig(t)
	r.sh("mkdir disk; mount -t tmpfs tmpfs disk")
	r.addVolume("old", "ReadWriteOnce", hostPathSource(r.dir+"/disk/old"))
	r.addVolume("new", "ReadWriteOnce", hostPathSource(r.dir+"/disk/new"))
	r.addVolume("beside", "ReadWriteOnce", hostPathSource(r.dir+"/disk2"))
	r.acquire("old")
	r.ok("release", "old")
	r.sh("umount disk")

	assert.Contains(t, r.run("-f", "fs.yaml", "acquire", "new", "new").stderr, "mount its disk")
	require.Empty(t, r.sh("ls -A disk"))
	r.acquire("beside")
	r.sh("mount -t tmpfs tmpfs disk")
	r.acquire("new")
}
