package main

import (
	"bytes"
	endian "encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/volkit/volkit/mount/mounttest"
)

// spoilPages changes each page of the state file that is in use and of the given kind, with its overflow.
func (r *rig) spoilPages(kind string, spoil func(page []byte, id int)) {
	path := filepath.Join(r.root, "state.db")
	sound, err := os.ReadFile(path)
	require.NoError(r, err)
	data := bytes.Clone(sound)
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	require.NoError(r, err)
	size := db.Info().PageSize
	require.NoError(r, db.View(func(tx *bolt.Tx) error {
		for id := range int(tx.Size()) / size {
			if info, err := tx.Page(id); err == nil && info.Type == kind {
				spoil(data[id*size:][:(1+info.OverflowCount)*size], id)
			}
		}
		return nil
	}))
	require.NoError(r, db.Close())
	require.False(r, bytes.Equal(sound, data), "nothing was damaged")
	require.NoError(r, os.WriteFile(path, data, 0o600))
}

// rebuildsAfterRefusal checks that the damage is reported, and takes the way back.
func (r *rig) rebuildsAfterRefusal() {
	res := r.run("status")
	assert.Equal(r, 1, res.status)
	assert.Contains(r, res.stderr, "reconcile --rebuild")
	assert.Contains(r, r.run("doctor").stdout, "damaged")
	r.ok("reconcile", "--rebuild")
}

// rootOnDisk puts the root on a small filesystem of its own, and returns its mount point.
func (r *rig) rootOnDisk(fsType string) string {
	dir := filepath.Join(r.dir, "disk")
	require.NoError(r, os.Mkdir(dir, 0o700))
	script := `mount -t tmpfs -o size=24m tmpfs "$1"`
	switch fsType {
	case "ext4":
		script = `truncate -s 32M "$1.img" && mkfs.ext4 -q -b 4096 -m0 "$1.img" && mount -o loop "$1.img" "$1"`
	case "xfs":
		script = `truncate -s 300M "$1.img" && mkfs.xfs -q "$1.img" && mount -o loop "$1.img" "$1"`
	}
	out, err := exec.CommandContext(r.Context(), "sh", "-c", script, "sh", dir).CombinedOutput()
	require.NoError(r, err, "%s", out)
	r.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	r.root = filepath.Join(dir, "root")
	return dir
}

// fillDisk takes every free block of dir's filesystem.
func (r *rig) fillDisk(dir string) {
	f, err := os.OpenFile(filepath.Join(dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(r, err)
	for _, size := range []int{1 << 20, 4096, 4096} {
		block := make([]byte, size)
		for err = nil; err == nil; {
			_, err = f.Write(block)
		}
		require.ErrorIs(r, err, syscall.ENOSPC)
		_ = f.Sync() // this can free blocks, hence the last round
	}
	require.NoError(r, f.Close())
}

func TestNoVolumeVanishesWithADamagedBranchPage(t *testing.T) {
	r := kernelRig(t)
	for i := range 12 {
		r.ok("create", fmt.Sprint("v", i), "--size", "1Mi", "--block")
	}
	want := r.ok("status")
	r.spoilPages("branch", func(page []byte, _ int) { page[10] = 1 }) // its count
	r.rebuildsAfterRefusal()
	assert.Equal(t, want, r.ok("status"))

	r.spoilPages("branch", func(page []byte, id int) { endian.NativeEndian.PutUint64(page[24:], uint64(id)) }) // its first child
	r.rebuildsAfterRefusal()
	assert.Equal(t, want, r.ok("status"))
}

func TestARebuildMendsADamagedFreeList(t *testing.T) {
	r := kernelRig(t)
	r.ok("create", "data", "--size", "32Mi")
	path := r.ok("acquire", "web", "data")
	r.spoilPages("freelist", func(page []byte, _ int) { page[18] ^= 1 })
	r.rebuildsAfterRefusal()
	r.ok("create", "other", "--size", "32Mi")
	assert.Equal(t, path, r.ok("acquire", "web", "data"))
	r.ok("release", "web")
	assert.False(t, r.mounted(path))
}

func TestADamagedRecordDoesNotOrphanItsImage(t *testing.T) {
	r := kernelRig(t)
	handle := decode[struct{ Handle string }](t, r.ok("-o", "json", "create", "data", "--size", "1Mi", "--block")).Handle
	images := func() []string {
		found, err := filepath.Glob(filepath.Join(r.root, "plugins", "*", "*", handle))
		require.NoError(t, err)
		return found
	}
	require.NotEmpty(t, images())
	r.spoilPages("leaf", func(page []byte, _ int) {
		if i := bytes.Index(page, []byte("volume/data{")); i >= 0 {
			page[i+30] ^= 1
		}
	})
	r.ok("delete", "--force", "data")
	assert.Empty(t, images())
}

func TestVolumesComeBackByNameAfterALostStateFile(t *testing.T) {
	r := kernelRig(t)
	r.ok("create", "data", "--size", "32Mi")
	require.NoError(t, os.WriteFile(filepath.Join(r.ok("acquire", "web", "data"), "kept"), nil, 0o600))
	r.ok("release", "web")
	r.ok("snapshot", "create", "data", "monday")
	r.ok("create", "deleted", "--size", "1Mi", "--block")
	r.ok("delete", "deleted")
	require.NoError(t, os.Remove(filepath.Join(r.root, "state.db")))
	r.rebuildsAfterRefusal()

	assert.NotContains(t, r.ok("status"), "deleted")
	r.ok("create", "data", "--size", "32Mi")
	r.ok("create", "copy", "--size", "32Mi", "--from-snapshot", "monday")
	for _, name := range []string{"data", "copy"} {
		assert.FileExists(t, filepath.Join(r.ok("acquire", "web", name), "kept"))
	}
	r.ok("release", "web")
}

func TestReleaseAndDeleteMakeRoomOnAFullDisk(t *testing.T) {
	for _, fsType := range []string{"ext4", "tmpfs"} {
		t.Run(fsType, func(t *testing.T) {
			r := kernelRig(t)
			disk := r.rootOnDisk(fsType)
			r.ok("create", "big", "--size", "32Mi")
			steps := [][]string{{"status"}, {"release", "web"}, {"release", "db"}, {"reconcile"}, {"delete", "big"}}
			for i := range 6 {
				name := fmt.Sprint("x", i)
				r.ok("create", name, "--size", "1Mi", "--block")
				r.ok("snapshot", "create", name, name)
				steps = append(steps, []string{"snapshot", "delete", name}, []string{"delete", name})
			}
			r.ok("acquire", "web", "big")
			r.ok("acquire", "db", "big")

			r.fillDisk(disk)
			assert.Contains(t, r.run("create", "more", "--size", "1Mi", "--block").stderr, "no space left")
			for _, step := range steps {
				r.fillDisk(disk)
				r.ok(step...)
			}
			assert.Equal(t, "No volume is in use.", r.ok("status"))
			copies, err := os.ReadDir(filepath.Join(r.root, "records"))
			require.NoError(t, err)
			assert.Empty(t, copies)
		})
	}
}

func TestAFirstOpenOnAFullDiskLeavesNoDamage(t *testing.T) {
	r := kernelRig(t)
	disk := r.rootOnDisk("tmpfs")
	log := filepath.Join(disk, "log")
	for pages := range 9 {
		require.NoError(t, os.RemoveAll(r.root))
		r.fillDisk(disk)
		info, err := os.Stat(log)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(log, info.Size()-int64(pages*os.Getpagesize())))
		if res := r.run("status"); res.status != 0 {
			assert.Contains(t, res.stderr, "no space left")
		}
		require.NoError(t, os.Truncate(log, info.Size()-1<<20))
		r.ok("status")
	}
}

func TestAReadOnlyRootAnswersAndUnmounts(t *testing.T) {
	r := kernelRig(t)
	disk := r.rootOnDisk("tmpfs")
	r.write("host/file", "")
	r.write("pv.yaml", `{apiVersion: v1, kind: PersistentVolume, metadata: {name: data},
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: `+filepath.Join(r.dir, "host")+`}}}`)
	path := r.ok("-f", "pv.yaml", "acquire", "web", "data")
	require.NoError(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))

	assert.Contains(t, r.ok("status"), "web/data")
	assert.Contains(t, r.run("doctor").stdout, "volumes in use: 1")
	assert.Contains(t, r.run("-f", "pv.yaml", "acquire", "db", "data").stderr, "read-only file system")
	assert.Contains(t, r.run("release", "web", "--force").stderr, "read-only file system")
	assert.False(t, r.mounted(path))

	require.NoError(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_BIND, ""))
	r.ok("release", "web")
	assert.Equal(t, "No volume is in use.", r.ok("status"))
}

func TestARootThatHasShutDownGivesTheCauseAndTheWayOut(t *testing.T) {
	r := kernelRig(t)
	if _, err := exec.LookPath("mkfs.xfs"); err != nil {
		mounttest.Skip(t, err.Error())
	}
	disk := r.rootOnDisk("xfs")
	r.ok("status")
	shutDownFilesystem(r, disk)
	for _, args := range [][]string{{"status"}, {"release", "web", "--force"}, {"run", "data", "--", "true"}, {"doctor"}} {
		res := r.run(args...)
		said := res.stdout + res.stderr
		assert.NotZero(t, res.status, args)
		assert.Contains(t, said, "input/output error", args)
		assert.Contains(t, said, "mount it afresh", args)
		assert.NotContains(t, said, "another root", args)
	}
}

func TestARootBehindADanglingLinkSaysSo(t *testing.T) {
	r := plainRig(t)
	link := filepath.Join(r.dir, "link")
	require.NoError(t, os.Symlink(filepath.Join(r.dir, "absent"), link))
	r.root = filepath.Join(link, "root")
	r.refuses(link+" is a link to nothing", "status")
}
