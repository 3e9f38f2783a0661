package main

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/node"
)

func (r *rig) sizeOf(name string) int64 {
	r.Helper()
	return decode[node.Details](r, r.ok("inspect", name, "-o", "json")).Size
}

func TestAVolumeFromTheFilesImportsWithoutASize(t *testing.T) {
	r := newFSRig(t)
	r.sh("mkdir dir; head -c 5M /dev/urandom >dir/file")
	for name, capacity := range map[string]string{"stated": "capacity: {storage: 32Mi},", "understated": "capacity: {storage: 1Mi},", "unstated": ""} {
		r.write("pv.yaml", "{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {"+capacity+" accessModes: [ReadWriteOnce], hostPath: {path: "+r.dir+"/dir}}}")
		r.bash("volkit -f pv.yaml export pv | volkit import " + name)
		r.ok("run", name, "--", "cmp", "file", r.dir+"/dir/file")
		assert.LessOrEqual(t, r.sizeOf(name), int64(32<<20), name)
	}
	assert.EqualValues(t, 32<<20, r.sizeOf("stated"))
	r.hasOnly("stated", "understated", "unstated")
}

func TestAGrownVolumeImportsWithoutASize(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]string{
		"one large file":   `head -c $(($(df -B1 --output=size . | tail -1) * 93 / 100)) /dev/zero >file`,
		"many small files": `head -c 295M /dev/zero >file; head -c 8000 /dev/zero | split -b1 -a4`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newFSRig(t)
			r.need("mkfs.xfs")
			r.write("keep.yaml", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: keep}, provisioner: volkit/image, reclaimPolicy: Retain}")
			r.bash("volkit create g --size 64Mi; volkit run g -- true; volkit expand g --size 400Mi")
			r.ok("run", "g", "--", "sh", "-ec", fill)
			r.bash("volkit export g | volkit -f keep.yaml import g2")
			const list = " -- sh -c 'find . -type f -printf \"%p %s\\n\" | sort | sha256sum'"
			assert.Equal(t, r.bash("volkit run g"+list), r.bash("volkit run g2"+list))
			assert.Less(t, r.sizeOf("g2"), int64(550<<20))
			r.hasOnly("g", "g2")
		})
	}
}

func TestARawImageInAPipeImportsWithoutASize(t *testing.T) {
	r := newFSRig(t).rig
	const sum = ` -- sh -c 'sha256sum <$VOLKIT_PATH'`
	r.bash(`volkit create disk --size 32Mi --block; mkdir spool; mount -t tmpfs -o size=8m tmpfs spool
volkit run disk -- sh -c 'head -c 1M /dev/urandom | dd of=$VOLKIT_PATH bs=1M seek=3 conv=fsync status=none'`)
	r.env = append(r.env, "TMPDIR="+r.dir+"/spool")
	r.bash("volkit export disk | volkit import a; volkit export disk | gzip -1 | volkit import b")
	for _, name := range []string{"a", "b"} {
		assert.Equal(t, r.bash("volkit run disk"+sum), r.bash("volkit run "+name+sum), name)
	}
	r.fails(1, "no tar archive", "seq 100000 | volkit import c")
	r.fails(1, "no archive", "echo text | volkit import c")
	r.fails(2, "no room.*--size", "yes | volkit import c")
	r.fails(1, "exists", "yes | volkit import a")
	assert.Empty(t, r.bash("ls -A spool"))
	r.hasOnly("a", "b", "disk")
}

func TestAKilledBlockExportIsNotImported(t *testing.T) {
	r := newFSRig(t).rig
	r.ok("create", "disk", "--size", "16Mi", "--block")
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	p := r.command("export", "disk")
	p.Stdout = writer
	p.start()
	require.NoError(t, writer.Close())
	// With what a full pipe holds, this is a whole number of MiB.
	start := make([]byte, 2<<20-64<<10)
	_, err = io.ReadFull(reader, start)
	require.NoError(t, err)
	p.signal(syscall.SIGKILL).wait()
	rest, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	r.write("cut.img", string(start)+string(rest))
	for _, script := range []string{"volkit import new cut.img", "gzip -1 <cut.img | volkit import new", "cat cut.img | volkit import new --size 16Mi"} {
		r.fails(1, "cut short", script)
	}
	r.ok("reconcile")
	r.hasOnly("disk")
}
