package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

// fsRig makes disks, and describes them in the file fs.yaml.
type fsRig struct {
	*rig
	yaml string
}

func newFSRig(t *testing.T) *fsRig {
	t.Parallel()
	return &fsRig{rig: newRig(t, mounttest.KernelWithDisks(t))}
}

func (r *fsRig) sh(script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.dir
	out, err := cmd.CombinedOutput()
	require.NoError(r, err, "%s: %s", script, out)
	return strings.TrimSpace(string(out))
}

func (r *fsRig) add(document string) {
	r.yaml += "---\n" + document + "\n"
	r.write("fs.yaml", r.yaml)
}

func (r *fsRig) addClass(name, fsType string) {
	r.add(fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: volkit/image, allowVolumeExpansion: true, parameters: {fsType: %s}}", name, fsType))
}

func (r *fsRig) addVolume(name, mode, fields string) {
	r.add(fmt.Sprintf("{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [%s], %s}}", name, mode, fields))
}

func localSource(path string) string {
	host, _ := os.Hostname()
	return fmt.Sprintf("local: {path: %s}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%q]}]}]}}", path, host)
}

// addDevice describes an image file as a local volume of the same name.
func (r *fsRig) addDevice(file, flags string) {
	r.addVolume(file, "ReadWriteOnce", localSource(r.sh("losetup -f --show "+flags+" $PWD/"+file)))
}

func (r *fsRig) acquire(name string) string {
	r.Helper()
	return r.ok("-f", "fs.yaml", "acquire", name, name)
}

func (r *fsRig) onlyImage() string {
	images, err := filepath.Glob(r.root + "/plugins/*/volumes/*/image")
	require.NoError(r, err)
	require.Len(r, images, 1)
	return images[0]
}

func (r *fsRig) sum(file string) [sha256.Size]byte {
	data, err := os.ReadFile(file)
	require.NoError(r, err)
	return sha256.Sum256(data)
}

// standIn puts a script ahead of the program of that name.
func (r *fsRig) standIn(name, script string) {
	r.write("bin/"+name, "#!/bin/sh\n"+script+"\n")
	r.sh("chmod +x bin/" + name)
	r.env = []string{"PATH=" + r.dir + "/bin:" + os.Getenv("PATH")}
}

// crash leaves an image with a synced file, and a journal that needs replaying.
func (r *fsRig) crash(image string) {
	r.sh("mkdir crash; mount -o loop " + image + " crash; echo kept >crash/file; sync crash/file crash; xfs_io -x -c shutdown crash; umount crash")
}

func TestANewExt4IsEmptyAndHasAJournal(t *testing.T) {
	r := newFSRig(t)
	r.ok("create", "data", "--size", "1Mi")
	header := r.sh("dumpe2fs -h " + r.onlyImage())
	assert.Contains(t, header, "has_journal")
	assert.Empty(t, r.sh("ls -A "+r.ok("acquire", "db", "data")))
	r.ok("release", "db")
	r.ok("expand", "data", "--size", "16Mi")
	path := r.ok("acquire", "db", "data")
	assert.Empty(t, r.sh("ls -A "+path), "after growing")

	r.sh("mkdir " + path + "/lost+found")
	r.ok("release", "db")
	r.ok("expand", "data", "--size", "32Mi")
	assert.Equal(t, "lost+found", r.sh("ls -A "+r.ok("acquire", "db", "data")), "one that was there stays")

	r.sh("truncate -s 8M blank; truncate -s 1M tiny")
	r.addDevice("blank", "")
	r.addDevice("tiny", "")
	assert.Empty(t, r.sh("ls -A "+r.acquire("blank")))
	assert.Contains(t, r.run("-f", "fs.yaml", "acquire", "w", "tiny").stderr, "needs 2 MiB")
}

func TestFormatLeavesOutWhatLinux510Lacks(t *testing.T) {
	for fsType, c := range map[string]struct{ turnOn, show, feature string }{
		"xfs":  {`case "$*" in *nrext64=0*) ;; *) set -- -i nrext64=1 "$@";; esac`, "xfs_db -r -c version ", "NREXT64"},
		"ext4": {`set -- -O orphan_file "$@"`, "dumpe2fs -h ", "orphan_file"},
	} {
		t.Run(fsType, func(t *testing.T) {
			r := newFSRig(t)
			r.standIn("mkfs."+fsType, c.turnOn+"\nexec "+r.sh("command -v mkfs."+fsType)+` "$@"`)
			if exec.Command("sh", "-c", "cd "+r.dir+"; truncate -s 300M new; bin/mkfs."+fsType+" -q new").Run() != nil {
				t.Skip("this mkfs is too old to know " + c.feature)
			}
			require.Contains(t, r.sh(c.show+"new"), c.feature)
			r.addClass("c", fsType)
			r.ok("-f", "fs.yaml", "create", "data", "--class", "c", "--size", "300Mi")
			assert.NotContains(t, r.sh(c.show+r.onlyImage()), c.feature)
		})
	}
}

func TestAnExt4MarkedWithErrorsIsCheckedOrRefused(t *testing.T) {
	for _, plugin := range []string{"image", "local"} {
		t.Run(plugin, func(t *testing.T) {
			r := newFSRig(t)
			image := r.dir + "/data"
			if plugin == "image" {
				r.addClass("c", "ext4")
				r.ok("create", "data", "--size", "8Mi")
				image = r.onlyImage()
			} else {
				r.sh("truncate -s 8M data; mkfs.ext4 -q data; debugfs -w -R 'rmdir lost+found' data")
				r.addDevice("data", "")
			}
			r.sh("debugfs -w -R 'ssv state 3' " + image)
			r.crash(image)
			assert.Equal(t, "file", r.sh("ls -A "+r.acquire("data")))
			r.ok("release", "data")
			assert.NotContains(t, r.sh("dumpe2fs -h "+image), "with errors")

			r.sh("debugfs -w -R 'ssv state 3' " + image + "; debugfs -w -R 'clri <2>' " + image)
			before := r.sum(image)
			res := r.run("-f", "fs.yaml", "acquire", "data", "data")
			assert.Equal(t, 1, res.status)
			assert.Regexp(t, `run: e2fsck -f '?/`, res.stderr)
			assert.Equal(t, before, r.sum(image))
		})
	}
}

func TestACopyOfAnXFSMountsBesideItsOriginal(t *testing.T) {
	r := newFSRig(t)
	r.sh("truncate -s 300M a; mkfs.xfs -q a; cp --sparse=always a b")
	r.addDevice("a", "")
	r.addDevice("b", "")
	r.sh("touch " + r.acquire("a") + "/file")
	assert.Empty(t, r.sh("ls -A "+r.acquire("b")))
}

func TestADirtyJournalMountsReadOnly(t *testing.T) {
	for fsType, size := range map[string]string{"ext4": "16Mi", "xfs": "300Mi"} {
		t.Run(fsType, func(t *testing.T) {
			r := newFSRig(t)
			r.addClass("c", fsType)
			r.ok("-f", "fs.yaml", "create", "data", "--class", "c", "--size", size)
			r.crash(r.onlyImage())
			r.sh("cp --sparse=always " + r.onlyImage() + " device")
			r.ok("-f", "fs.yaml", "create", "copy", "--from-volume", "data", "--access-mode", "ReadOnlyMany")
			path := r.acquire("copy")
			assert.Equal(t, "kept", r.sh("cat "+path+"/file"))
			assert.Equal(t, "1", r.sh("blockdev --getro $(findmnt -no SOURCE "+path+")"))

			r.addDevice("device", "--read-only")
			assert.True(t, r.mounted(r.ok("-f", "fs.yaml", "acquire", "w", "device", "--read-only")))
		})
	}
}

func TestAFailedGrowthWithholdsNothing(t *testing.T) {
	for fsType, c := range map[string]struct{ size, program string }{"ext4": {"16Mi", "resize2fs"}, "xfs": {"300Mi", "xfs_growfs"}} {
		t.Run(fsType, func(t *testing.T) {
			r := newFSRig(t)
			r.addClass("c", fsType)
			r.ok("-f", "fs.yaml", "create", "data", "--class", "c", "--size", c.size)
			r.ok("-f", "fs.yaml", "expand", "data", "--size", "400Mi")
			r.standIn(c.program, "echo cannot today; exit 1")
			assert.True(t, r.mounted(r.acquire("data")))
			assert.Contains(t, r.ok("status", "-o", "json"), "cannot today")
		})
	}
}

func TestBusyBoxBlkidFindsNoFault(t *testing.T) {
	for name, script := range map[string]string{
		"with types":     `echo '/proc/self/fd/3: UUID="1" TYPE="ext4"'`,
		"without types":  `echo '/proc/self/fd/3: LABEL="a" TYPE="swap" UUID="1"'`,
		"without applet": `echo 'blkid: applet not found' >&2; exit 127`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newFSRig(t)
			r.standIn("blkid", script)
			r.ok("create", "data", "--size", "8Mi")
			assert.True(t, r.mounted(r.ok("acquire", "db", "data")))
		})
	}
}

func TestALateDiskIsNeverBoundBare(t *testing.T) {
	for name, c := range map[string]struct {
		make, mount string
		hostPath    bool
	}{
		"ext4":     {make: "truncate -s 8M img; mkfs.ext4 -qF img", mount: "mount -o loop img disk"},
		"xfs":      {make: "truncate -s 300M img; mkfs.xfs -qf img", mount: "mount -o loop img disk"},
		"tmpfs":    {mount: "mount -t tmpfs tmpfs disk"},
		"bind":     {make: "mkdir source", mount: "mount --bind source disk"},
		"hostPath": {make: "truncate -s 8M img; mkfs.ext4 -qF img", mount: "mount -o loop img disk", hostPath: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFSRig(t)
			r.sh("mkdir disk\n" + c.make + "\n" + c.mount)
			source := localSource(r.dir + "/disk")
			if c.hostPath {
				source = "hostPath: {type: DirectoryOrCreate, path: " + r.dir + "/disk/sub}"
			}
			r.addVolume("data", "ReadWriteOnce", source)
			path := r.acquire("data")

			require.NoError(t, r.machine.Reboot())
			assert.Equal(t, 1, r.run("reconcile").status)
			assert.False(t, r.mounted(path))
			assert.Empty(t, r.sh("ls -A disk"))
			r.sh(c.mount)
			r.ok("reconcile")
			assert.True(t, r.mounted(path))

			r.ok("release", "data")
			r.sh("umount disk")
			if strings.Contains(c.make, "mkfs") { // another disk in its place
				r.sh("rm img\n" + c.make + "\n" + c.mount)
			}
			refusal := r.run("-f", "fs.yaml", "acquire", "data", "data").stderr
			wayOut := regexp.MustCompile(`remove the file "(.*?)"`).FindStringSubmatch(refusal)
			require.NotNil(t, wayOut, refusal)
			require.NoError(t, os.Remove(wayOut[1]))
			r.acquire("data")
		})
	}
}

func TestCanAgreesWithCreateOnTheFilesystem(t *testing.T) {
	r := newFSRig(t)
	for i, fsType := range []string{"ext4", "zfs", "ext3", "XFS"} {
		name := fmt.Sprint("c", i)
		r.addClass(name, fsType)
		can := r.run("-f", "fs.yaml", "can", name, "create")
		create := r.run("-f", "fs.yaml", "create", name, "--class", name, "--size", "8Mi")
		assert.Equal(t, min(i, 1), can.status, can.stdout)
		assert.Equal(t, min(i, 1), create.status, create.stderr)
	}
}

func TestALocalVolumeMayBeReadWriteMany(t *testing.T) {
	r := newFSRig(t)
	r.sh("mkdir shared")
	r.add("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: manual}, provisioner: kubernetes.io/no-provisioner}")
	r.addVolume("data", "ReadWriteMany", "storageClassName: manual, "+localSource(r.dir+"/shared"))
	r.sh("touch " + r.acquire("data") + "/file")
	assert.FileExists(t, r.ok("-f", "fs.yaml", "acquire", "other", "data")+"/file")
}

// Not parallel: the new namespace would hold other tests' mounts too.
func TestAnotherNamespaceKeepsNoImage(t *testing.T) {
	for name, c := range map[string]struct{ driver, create []string }{
		"built in":        {},
		"built in, block": {create: []string{"--block"}},
		"driver":          {driver: []string{"--root", "served"}},
		"attach on stage": {driver: []string{"--root", "served", "--attach-on-stage"}},
		"driver, block":   {driver: []string{"--root", "served", "--attach-on-stage"}, create: []string{"--block"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mounttest.KernelWithDisks(t))
			create := append([]string{"create", "data", "--size", "8Mi"}, c.create...)
			if c.driver != nil {
				r.serve(append([]string{"driver", "image", "--endpoint", "image.sock"}, c.driver...)...)
				create = append(create, "--csi", "image.sock")
			}
			r.ok(create...)
			r.ok("acquire", "web", "data")
			bystander := exec.Command("sleep", "600")
			bystander.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
			require.NoError(t, bystander.Start())
			defer func() {
				_ = bystander.Process.Kill()
				_ = bystander.Wait()
			}()
			r.ok("release", "web")
			r.ok("delete", "data")
			assert.Empty(t, mounttest.Loops(r.dir))
		})
	}
}
