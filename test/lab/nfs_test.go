//go:build lab && linux

package lab_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/test/lab"
)

const (
	exportDisk = `
mkfs.ext4 -q /dev/vdb
mkdir /export
mount /dev/vdb /export
modprobe -a nfsd nfsv3 nfsv4
mount -t nfsd nfsd /proc/fs/nfsd
mkdir -p /run/rpcbind
rpcbind
rpc.statd --no-notify
exportfs -o rw,no_root_squash,no_subtree_check 127.0.0.1:/export
rpc.mountd`
	startServer = "rpc.nfsd --grace-time 10 --lease-time 10 4"
	stopServer  = "rpc.nfsd 0"
	// muteServer takes connections on the server's port, and never answers.
	muteServer = "busybox nc -ll -p 2049 -e sleep 600 >/dev/null 2>&1 & echo $!"

	nfsVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: files}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  mountOptions: [nfsvers=%s, proto=tcp, port=2049]
  nfs: {server: 127.0.0.1, path: %s}
`
)

func TestNFS(t *testing.T) {
	onEachKernel(t, lab.Config{Disks: []int64{256 << 20}}, func(t *testing.T, g *lab.Guest) {
		g.Must(exportDisk)
		for _, version := range []string{"3", "4.2"} {
			t.Run("v"+version, func(t *testing.T) {
				t.Run("conformance", func(t *testing.T) {
					c := newClient(t, g, version)
					env := []string{"VOLKIT_NFS_EXPORT=" + c.export, "VOLKIT_NFS_VERSION=" + version}
					c.Test(lab.GoTest{Package: "volume/nfs", Run: "^TestConformanceOnAServer$", Env: env})
				})
				t.Run("stopped", func(t *testing.T) { newClient(t, g, version).stoppedServer() })
				t.Run("released", func(t *testing.T) { newClient(t, g, version).releaseWhileHung() })
				// A server that has forgotten the old directory says that it is stale. One that has not says that it has no links.
				t.Run("stale", func(t *testing.T) { newClient(t, g, version).replacedDirectory("exportfs -f") })
				t.Run("deleted", func(t *testing.T) { newClient(t, g, version).replacedDirectory("true") })
				t.Run("refusing", func(t *testing.T) {
					c := newClient(t, g, version)
					c.Must(stopServer)
					c.deadServer()
				})
				t.Run("mute", func(t *testing.T) {
					c := newClient(t, g, version)
					c.Must(stopServer)
					server := c.Must(muteServer)
					defer c.Must("kill -- -$(ps -o pgid= " + server + " | tr -d ' ')")
					c.Await("grep -q ':0801 0*:0000 0A' /proc/net/tcp /proc/net/tcp6")
					c.deadServer()
				})
			})
		}
	})
}

// client is a root of volkit's, with one volume, "files", on a running server.
type client struct {
	*lab.Guest
	*require.Assertions
	version string
	export  string // the volume's directory on the server
	root    string
	volkit  string // the command, with its flags
}

func newClient(t *testing.T, g *lab.Guest, version string) client {
	c := client{Guest: g.For(t), Assertions: require.New(t), version: version}
	c.Must(startServer)
	c.export = c.Must("mktemp -d -p /export")
	c.root = c.Must("mktemp -d -p /srv")
	c.WriteFile(c.root+".yaml", fmt.Sprintf(nfsVolume, version, c.export))
	c.volkit = fmt.Sprintf("volkit --root %[1]s -f %[1]s.yaml ", c.root)
	return c
}

func (c client) acquire(workload string) string {
	path := c.Must(c.volkit + "acquire " + workload + " files")
	c.Contains(c.Must("findmnt -no OPTIONS "+path), ",vers="+c.version+",")
	return path
}

func (c client) volumes() []node.VolumeStatus {
	var status node.Status
	c.NoError(json.Unmarshal([]byte(c.Must(c.volkit+"status -o json")), &status))
	return status.Volumes
}

func (c client) requireState(want manager.State) {
	volumes := c.volumes()
	c.Len(volumes, 1)
	c.Equal(want, volumes[0].State, volumes[0].Error)
}

func (c client) requireNothingLeft() {
	c.Empty(c.volumes())
	c.NotContains(c.Must("cat /proc/mounts"), c.root)
}

func (c client) stoppedServer() {
	path := c.acquire("web")
	c.Must("echo before >" + path + "/file")
	mountID := "awk '$5 == \"" + path + "\" { print $1 }' /proc/self/mountinfo"
	before := c.Must(mountID)

	c.Must(stopServer)
	c.Must("(echo meanwhile >>" + path + "/file; touch " + c.root + ".written) &")
	c.requireState(manager.StateHung)
	c.Contains(c.Must(c.volkit+"status"), "next:  mend the server")
	c.Equal(1, c.Run(c.volkit+"reconcile").Status)
	refusal := c.Run(c.volkit + "acquire web files")
	c.Equal(1, refusal.Status)
	c.Empty(refusal.Stdout)

	c.Must(startServer)
	c.Await("test -e " + c.root + ".written")
	c.Must(c.volkit + "reconcile")
	c.requireState(manager.StateReady)
	c.Equal(before, c.Must(mountID), "a hung mount is waited for, not replaced")
	c.Equal("before\nmeanwhile", c.Must("cat "+c.export+"/file"))
	c.Must(c.volkit + "release web")
	c.requireNothingLeft()
}

func (c client) releaseWhileHung() {
	c.Must("echo kept >" + c.acquire("web") + "/file")
	c.Must(stopServer)
	c.requireState(manager.StateHung)
	c.Must(c.volkit + "release web --force")
	c.requireNothingLeft()
	c.Equal("kept", c.Must("cat "+c.export+"/file"))
}

// replacedDirectory replaces the export's directory, and then runs a script on the server.
func (c client) replacedDirectory(then string) {
	paths := []string{c.acquire("web"), c.acquire("backup --read-only")}
	replace := fmt.Sprintf("rm -r %[1]s; mkdir %[1]s; echo new >%[1]s/file; %[2]s", c.export, then)
	c.Must(replace)
	c.requireState(manager.StateBroken)
	c.Contains(c.Run("stat -f "+paths[0]).Stderr, "Stale file handle")

	c.Equal(2, strings.Count(c.Must(c.volkit+"reconcile"), "repaired"))
	c.requireState(manager.StateReady)
	for _, path := range paths {
		c.Equal("new", c.Must("cat "+path+"/file"))
	}
	c.Contains(c.Run("touch "+paths[1]+"/other").Stderr, "Read-only file system")

	c.Must(replace)
	c.requireState(manager.StateBroken)
	c.Must(c.volkit + "prune --all")
	c.requireNothingLeft()
}

// deadServer ends a mount.nfs in each way. Left alone it would try for two minutes or more, so the time limits tell.
func (c client) deadServer() {
	const (
		running = "pgrep -r R,S,D -x mount.nfs"
		started = "timeout 60 sh -c 'until " + running + "; do sleep 0.2; done'"
		gone    = "timeout 20 sh -c 'while " + running + "; do sleep 0.2; done'"
	)
	release := "timeout 45 " + c.volkit + "release web"

	for _, flag := range []string{"--timeout 15s", "--step-timeout 15s"} {
		c.Must(fmt.Sprintf("(%sacquire web files %s || echo $? >%s.status) &", c.volkit, flag, c.root))
		c.Must(started)
		c.Await("test -s " + c.root + ".status")
		c.Equal("1", c.Must(fmt.Sprintf("cat %[1]s.status; rm %[1]s.status", c.root)))
		c.Must(gone)
		c.Must(release)
		c.requireNothingLeft()
	}

	for _, end := range []string{release, "kill -TERM $agent", "kill -KILL $agent"} {
		agent := c.Must(c.volkit + "agent & echo $!")
		c.Await("busybox netstat -lx | grep -q " + c.root + "/agent.sock")
		c.Must(c.volkit + "acquire web files &")
		c.Must(started)
		c.Must("agent=" + agent + "; " + end)
		c.Must(gone)
		c.Run("kill " + agent)
		c.Await("! kill -0 " + agent)
		c.Must(release)
		c.requireNothingLeft()
	}
}
