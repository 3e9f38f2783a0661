package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
)

// bothWaysWithDisks is bothWays for image volumes. The volume "data" has a file of 4 MiB.
func bothWaysWithDisks(t *testing.T, test func(r *rig)) {
	t.Parallel()
	for _, way := range []string{"alone", "agent"} {
		t.Run(way, func(t *testing.T) {
			r := newFSRig(t).rig
			if way == "agent" {
				r.serve("agent", "--interval", "1h")
			}
			r.bash(`volkit create data --size 16Mi; volkit run data -- sh -c 'head -c 4M /dev/urandom >file'`)
			test(r)
		})
	}
}

// hasOnly checks that nothing is held, and that these are all the volumes, on record and on the disk.
func (r *rig) hasOnly(want ...string) {
	r.Helper()
	var names []string
	for _, entry := range decode[[]node.Entry](r, r.ok("ls", "-o", "json")) {
		names = append(names, entry.Name)
	}
	assert.Equal(r, want, names)
	images, _ := filepath.Glob(r.root + "/plugins/*/*/*/image")
	assert.Len(r, images, len(want))
	status := r.ok("status")
	assert.Contains(r, status, "No volume is in use.")
	assert.NotContains(r, status, "lease")
	assert.Empty(r, mounttest.Loops(r.root))
}

func (r *rig) fails(status int, want, script string) {
	r.Helper()
	res := r.script(script).start().wait()
	assert.Equal(r, status, res.status, "%s: %s", script, res.stderr)
	assert.Regexp(r, want, res.stderr, script)
}

// fingerprint covers the files of a volume, and all that an export keeps of them.
func (r *rig) fingerprint(name string) string {
	r.Helper()
	return r.bash("volkit run " + name + ` -- tar -c --sort=name --format=posix --xattrs --acls --pax-option=delete=atime,delete=ctime,exthdr.name=x . | sha256sum`)
}

func TestAVolumeMovesToADriverAndBack(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		r.need("setfacl", "curl")
		_, flags := r.serveImages()
		r.write("far.yaml", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: far}, provisioner: image.volkit}")
		r.ok("run", "data", "--", "sh", "-c", "ln file hard; ln -s file soft; mkfifo pipe; setfacl -m u:7:r file; chown 5:6 . file; chmod 2710 .")
		want := r.fingerprint("data")
		r.bash("volkit export data | volkit " + strings.Join(flags, " ") + " -f far.yaml import there")
		r.ok("acquire", "web", "there") // so the driver makes a snapshot
		r.bash("volkit export there | volkit import back --class image --label from=there; volkit release web")
		assert.Equal(r, want, r.fingerprint("there"))
		assert.Equal(r, want, r.fingerprint("back"))
		assert.EqualValues(r, 16<<20, decode[node.Details](r, r.ok("inspect", "back", "-o", "json")).Size)
		r.ok("delete", "there")
		r.hasOnly("back", "data")
		theirs, _ := filepath.Glob(r.root + "/drivers/image/plugin/*/*/image")
		assert.Empty(r, theirs)
	})
}

func TestABlockVolumeGoesAsARawImage(t *testing.T) {
	r := newFSRig(t).rig
	const sum = ` -- sh -c 'sha256sum <$VOLKIT_PATH'`
	r.bash(`volkit create disk --size 16Mi --block
volkit run disk -- sh -c 'head -c 1M /dev/urandom | dd of=$VOLKIT_PATH bs=1M seek=3 conv=fsync status=none'
volkit export disk disk.img; volkit export disk disk.zst; volkit import a disk.img; volkit import b <disk.zst
volkit export disk | volkit import c --size 16Mi`)
	assert.Equal(t, "16777216 1", r.bash("echo $(stat -c %s disk.img) $(($(du -k disk.img | cut -f1) / 1024))"))
	for _, name := range []string{"disk", "a", "b", "c"} {
		assert.Equal(t, r.bash("sha256sum <disk.img"), r.bash("volkit run "+name+sum), name)
	}
	for range 2 {
		assert.Equal(t, r.root+"/run/disk", r.bash(`volkit run disk --snapshot -- sh -c 'cmp $VOLKIT_PATH '$PWD'/disk.img && echo $VOLKIT_PATH'`))
	}
	r.fails(1, "", `volkit run disk --snapshot -- sh -c 'echo x | dd of=$VOLKIT_PATH conv=fsync'`)
	r.fails(1, "cut short", "head -c 8M disk.img | volkit import d --size 16Mi")
	r.fails(1, "at least", "volkit import d disk.img --size 8Mi")
	r.ok("acquire", "vm", "disk")
	r.fails(1, `(?s)holder "vm/disk".*--live`, "volkit export disk held.img")
	r.ok("release", "vm")
	r.hasOnly("a", "b", "c", "disk")
}

func TestAFailedImportLeavesNothing(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		r.write("keep.yaml", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: keep}, provisioner: volkit/image, reclaimPolicy: Retain}")
		want := r.fingerprint("data")
		r.bash("volkit export data data.tar; tar -cf plain.tar m.yaml")
		r.fails(1, "cut short", "head -c 2M data.tar | volkit -f keep.yaml import new")
		r.fails(1, "cut short", "volkit import new </dev/null")
		r.fails(1, "does not fit.*larger size", "volkit import new data.tar --size 2Mi")
		r.fails(1, "no tar archive", "volkit import new m.yaml --size 16Mi")
		r.fails(1, "exists", "volkit import data plain.tar --size 16Mi")
		r.fails(2, "--size", "volkit import new plain.tar")
		r.fails(1, "no such file", "volkit import new absent.tar")
		assert.Equal(r, want, r.fingerprint("data"))
		r.hasOnly("data")

		stream, err := os.ReadFile(r.dir + "/data.tar")
		require.NoError(r, err)
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
			p := r.command("-f", "keep.yaml", "import", "new")
			stdin, err := p.StdinPipe()
			require.NoError(r, err)
			p.start()
			_, err = stdin.Write(stream[:3<<20]) // more than a pipe and a buffer hold, so the volume is being filled
			require.NoError(r, err)
			r.ok("prune", "--all")
			assert.Contains(r, r.ok("status"), "volkit-import-lease-")
			assert.NotContains(r, r.ok("ls"), "volkit-")
			res := p.signal(signal).wait()
			assert.NotZero(r, res.status)
			if signal == syscall.SIGKILL {
				r.ok("reconcile")
			} else {
				assert.Regexp(r, `^volkit: import "new": .*interrupted\n$`, res.stderr)
			}
			r.hasOnly("data")
		}
	})
}

func TestAnExportIsOfOneInstant(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		r.bash(`volkit run data -- sh -c 'echo before >later'`)
		// stalled runs a script while an export has got no further than the first file.
		stalled := func(script string) string {
			return r.bash(`volkit export data | { dd bs=512 count=1 status=none; { ` + script + `; } >&2; cat; } | tar -xO ./later`)
		}
		assert.Equal(r, "before", stalled(`volkit acquire web data 2>refusal && exit 1; grep -q 'as an export does' refusal`))
		path := r.ok("acquire", "web", "data")
		assert.Equal(r, "before", stalled("echo after >"+path+"/later"))
		assert.Equal(r, "after", r.bash("volkit export data --live | tar -xO ./later"))
		r.ok("release", "web")

		r.bash("echo old >out.tar; mkdir small; mount -t tmpfs -o size=1m tmpfs small")
		r.fails(1, "not found", "volkit export absent out.tar")
		r.fails(1, "no space", "volkit export data small/out.tar")
		r.fails(141, "^$", "volkit export data | true")
		assert.Equal(r, "old", r.bash("cat out.tar; ls -A small"))
		r.hasOnly("data")
	})
}

func TestAVolumeThatCannotBeCopiedNeedsLive(t *testing.T) {
	r := newFSRig(t)
	r.sh("mkdir dir; echo text >dir/file")
	r.addVolume("host", "ReadWriteOnce", "hostPath: {path: "+r.dir+"/dir}")
	assert.Equal(t, "text", r.bash("volkit -f fs.yaml export host | tar -xO ./file"))
	assert.Equal(t, "text", r.ok("-f", "fs.yaml", "run", "host", "--snapshot", "--", "cat", "file"))
	r.acquire("host")
	for script, want := range map[string]string{
		"volkit -f fs.yaml export host out.tar":         `^.*holder "host/host".*\n.*--live.*\n$`,
		"volkit -f fs.yaml run host --snapshot -- true": `^.*neither a snapshot nor a clone.*\n.*holder "host/host".*\n$`,
	} {
		res := r.script(script).start().wait()
		assert.Equal(t, 1, res.status)
		assert.Regexp(t, want, res.stderr)
		assert.NotRegexp(t, "-lease-|class", res.stderr)
	}
	assert.Equal(t, "text", r.bash("volkit -f fs.yaml export host --live | tar -xO ./file"))

	p, shown, closed := r.onTerminal("-f", "fs.yaml", "export", "host", "--live")
	assert.Equal(t, 2, p.wait().status)
	<-closed
	assert.Contains(t, shown.String(), "not written to a terminal")
}

func TestTheAgentServesExportAndImport(t *testing.T) {
	r := newFSRig(t).rig
	r.need("curl")
	r.serve("agent")
	const curl = "curl -sS --fail-with-body --unix-socket root/agent.sock "
	r.bash(`volkit create data --size 16Mi; volkit run data -- sh -c 'head -c 4M /dev/urandom >file'`)
	assert.Contains(t, r.bash(curl+"'http://volkit/v1/export?volume=data' | "+curl+"-T - 'http://volkit/v1/import?volume=copy&label=a=b=c&label=d='"), `"volume":"copy"`)
	assert.Equal(t, map[string]string{"a": "b=c", "d": ""}, decode[node.Details](t, r.ok("inspect", "copy", "-o", "json")).Labels)
	r.fails(22, "KEY=VALUE", curl+"-T m.yaml 'http://volkit/v1/import?volume=other&label=a' >&2")
	assert.Equal(t, r.fingerprint("data"), r.fingerprint("copy"))
	r.fails(22, "not-found", curl+"'http://volkit/v1/export?volume=absent' >&2")
	r.fails(22, "unknown key", curl+"'http://volkit/v1/export?volume=data&liv=true' >&2")
	r.hasOnly("copy", "data")
}

func TestRun(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		assert.Equal(r, "in  $x", r.bash(`echo in | volkit run data -- sh -c 'echo "$(cat) $1 $2"' sh '' '$x'`))
		r.fails(7, "^$", "volkit run data -- sh -c 'exit 7'")
		r.fails(137, "^$", "volkit run data -- sh -c 'kill -9 $$'")
		r.fails(127, "not found", "volkit run data -- no-such-program")
		r.fails(126, "denied", "volkit run data -- ./file")
		r.fails(2, "then --", "volkit run data ls")
		r.fails(1, "Read-only", "volkit run data --snapshot -- touch new")
		for range 2 {
			assert.Equal(r, r.root+"/run/data", r.ok("run", "data", "--snapshot", "--", "pwd", "-P"))
		}
		r.ok("run", "data", "--overlay", "--", "rm", "file")
		assert.Equal(r, "file", r.ok("run", "data", "--", "ls"))

		p := r.command("run", "data", "--", "sh", "-c", "trap 'echo again' USR1; trap 'exit 9' TERM; echo up; while :; do sleep 0.05; done").start()
		r.until("the command", func() bool { return p.stdout.String() == "up\n" })
		p.signal(syscall.SIGUSR1)
		r.until("the signal", func() bool { return p.stdout.String() == "up\nagain\n" })
		assert.Equal(r, 9, p.signal(syscall.SIGTERM).wait().status)
		r.hasOnly("data")
	})
}

func TestAKilledRunIsClearedUpOnceItsCommandHasGone(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		stdin, feed, err := os.Pipe()
		require.NoError(r, err)
		p := r.command("run", "data", "--snapshot", "--", "sh", "-c", "cd /; echo up; read line; ls $VOLKIT_PATH")
		p.Stdin = stdin
		p.start()
		require.NoError(r, stdin.Close())
		r.until("the command", func() bool { return p.stdout.String() == "up\n" })
		p.signal(syscall.SIGKILL)
		r.ok("reconcile")
		r.ok("prune", "--all")
		require.NoError(r, feed.Close())
		assert.Equal(r, "up\nfile\n", p.wait().stdout)
		r.until("the clearing up", func() bool { return r.run("reconcile").status == 0 && !r.mounted(r.root) })
		r.hasOnly("data")
	})
}

func TestTheFileArgumentOfATransfer(t *testing.T) {
	r := newFSRig(t).rig
	r.bash(`volkit create data --size 16Mi; volkit run data -- sh -c 'echo text >file'; mkfifo pipe; ln -s /proc/self/fd/1 output`)
	for _, name := range []string{"/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "output"} {
		assert.Equal(t, "text", r.bash("volkit export data "+name+" >out.tar; tar -xOf out.tar ./file"), name)
	}
	r.fails(1, `xz.*\.zst`, "volkit export data data.tar.xz")
	r.fails(2, "is a directory.*tar -C", "volkit import new root --size 16Mi")
	// Nobody opens the pipe's other end.
	r.fails(124, "interrupted\n$", "timeout -k 20 0.5 volkit export data pipe")
	r.fails(124, "interrupted\n$", "timeout -k 20 0.5 volkit import new pipe")
	r.hasOnly("data")
}
