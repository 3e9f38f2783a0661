//go:build lab && linux

package systemd

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab"
)

var files = map[string]string{
	// With nofail, only the mounts beneath it order this disk at shutdown.
	"/etc/fstab":          "/dev/vdb /var/lib/volkit ext4 nofail,x-systemd.device-timeout=0 0 0\n",
	"/etc/default/volkit": "VOLKIT_OPTIONS=\"-f /etc/volkit --repair-timeout 5m\"\nTMPDIR=/srv/tmp\n",
	"/etc/volkit/files.yaml": `
apiVersion: v1
kind: PersistentVolume
metadata: {name: files}
spec:
  accessModes: [ReadWriteMany]
  mountOptions: [nfsvers=4.2]
  nfs: {server: 127.0.0.1, path: /export}
`,
	"/srv/pool.yaml": "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: pool}, provisioner: volkit/image, parameters: {poolSize: 300Mi}}",
	// Emulation on a busy host outlasts the usual limits.
	"/etc/systemd/system/service.d/lab.conf": "[Service]\nTimeoutSec=10min\n",

	// The server stands for another machine, so it is there before remote filesystems, and after them.
	"/etc/systemd/system/nfs-server.service.d/lab.conf": "[Unit]\nWants=remote-fs-pre.target\nBefore=remote-fs-pre.target\n",
	"/etc/nfs.conf.d/lab.conf":                          "[nfsd]\nthreads=2\ngrace-time=10\nlease-time=10\n",
	"/etc/exports":                                      "/export 127.0.0.1(rw,no_root_squash,no_subtree_check)\n",

	"/etc/systemd/system/app.service": `
[Unit]
Wants=volkit.service
After=volkit.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh /srv/app start
ExecStop=/bin/sh /srv/app stop
[Install]
WantedBy=multi-user.target
`,
	// The service writes to its volumes as it starts and stops. It stops only once systemd has done all that it may do meanwhile.
	"/srv/app": `
while [ $1 = stop ] && systemctl list-jobs --no-legend | grep -v app.service | grep -q running; do sleep 0.5; done
for volume in data files; do
	path=$(cat /srv/$volume.path)
	echo $1 >>$path/log
	echo $1 $volume $(findmnt -no FSTYPE $path || echo bare) >>/share/app.log
done
`,
}

const (
	prepare = `
mkfs.ext4 -q /dev/vdb
mkdir -p /var/lib/volkit /export /srv/tmp /var/log/journal
journalctl --flush
systemctl enable --now nfs-server
systemctl enable --now volkit
volkit -f /srv/pool.yaml create data --size 32Mi
volkit create plain --size 16Mi
volkit acquire other plain
volkit acquire app data >/srv/data.path
volkit acquire app files >/srv/files.path
volkit create disk --size 16Mi --block
volkit acquire vm disk >/srv/disk.path
echo raw | dd of=$(cat /srv/disk.path) conv=fsync
volkit drivers add far --timeout 10m -- volkit --root {state} driver image --endpoint {endpoint} >/srv/added
volkit create remote --size 16Mi --class far
volkit acquire other remote >/srv/remote.path
echo far >$(cat /srv/remote.path)/file
systemctl enable --now app`
	// mounts has the ids too, so it changes if anything is mounted afresh.
	mounts = "grep /var/lib/volkit/ /proc/self/mountinfo | sort"
	loops  = "losetup --list --noheadings --output NAME,AUTOCLEAR,BACK-FILE | sort"

	readJournal = "journalctl --merge --no-pager --output cat"

	started = "start data ext4\nstart files nfs4\n"
	stopped = "stop data ext4\nstop files nfs4\n"
)

func TestUnits(t *testing.T) {
	units, err := filepath.Glob("../../../deploy/systemd/*")
	require.NoError(t, err)
	install := ""
	for _, unit := range units {
		text, err := os.ReadFile(unit)
		require.NoError(t, err)
		install += fmt.Sprintf("printf %%s %s >/etc/systemd/system/%s\n", lab.Quote(string(text)), filepath.Base(unit))
	}
	g := lab.Boot(t, lab.Config{Systemd: true, Disks: []int64{1 << 30}})
	g.Run("systemctl is-system-running --wait")
	g.Must(install)
	for name, text := range files {
		g.WriteFile(name, text)
	}
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := g.Try(readJournal) // the guest may be off
			t.Log(journal.Stdout)
		}
	})
	g.Must(prepare)
	appLog := func() string {
		text, err := os.ReadFile(filepath.Join(g.Share(), "app.log"))
		require.NoError(t, err)
		return string(text)
	}
	require.Equal(t, started, appLog())

	// A restart unmounts nothing.
	look := mounts + "; " + loops
	before := g.Must(look)
	require.Len(t, linesOf(g.Must(loops), "/image$"), 5)
	for _, script := range []string{"systemctl restart volkit", "systemctl reload volkit; systemctl is-active volkit", "systemctl restart volkit-driver-far", "systemctl stop volkit", "systemctl daemon-reload; systemctl start volkit"} {
		g.Must(script)
		assert.Equal(t, before, g.Must(look), script)
	}
	assert.NotZero(t, g.Run("systemctl stop volkit-shutdown").Status)
	assert.Equal(t, before, g.Must(look))

	g.Shutdown()

	// A service stops with its volumes in place.
	assert.Equal(t, started+stopped, appLog())

	g.Start()
	g.Run("systemctl is-system-running --wait")
	journal := g.Must(readJournal)

	// The root's disk is unmounted.
	assert.NotEmpty(t, linesOf(journal, `^Unmounted .*/var/lib/volkit\.$`))
	assert.Empty(t, linesOf(journal, `Failed unmounting .*volkit|ordering cycle`))

	// A service starts with its volumes in place.
	assert.True(t, strings.HasSuffix(appLog(), stopped+started), appLog())
	assert.Equal(t, "start\nstop\nstart", g.Must("cat $(cat /srv/data.path)/log"))
	assert.Equal(t, "start\nstop\nstart", g.Must("cat /export/log"))
	assert.Equal(t, "raw", g.Must("head -c 3 $(cat /srv/disk.path)"))
	g.Must("volkit reconcile")

	// A driver's unit starts at boot, and goes with the driver. One that fails shows why.
	assert.Regexp(t, `^driver far is ready: image.volkit, run by volkit-driver-far.service\n\nFEATURE +far\ncreate +yes`, g.Must("cat /srv/added"))
	assert.Equal(t, "far", g.Must("cat $(cat /srv/remote.path)/file"))
	assert.Contains(t, g.Must("volkit release other remote; volkit delete remote; volkit drivers rm far"), "stopped and removed")
	assert.NotZero(t, g.Run("systemctl cat volkit-driver-far").Status)
	failed := g.Run(`echo TOKEN=hunter22 >/srv/env; volkit drivers add bad --timeout 10m --env-file /srv/env -- sh -c 'echo "refused 100% of $TOKEN"; exit 3'`)
	assert.Equal(t, 1, failed.Status)
	assert.Contains(t, failed.Stderr, "refused 100% of ")
	assert.NotContains(t, failed.Stderr, "hunter22")
	assert.NotZero(t, g.Run("systemctl is-enabled volkit-driver-bad").Status)

	// Mounting leaves no traces.
	assert.Empty(t, linesOf(journal, "Kubernetes"))
	assert.Empty(t, g.Must("ls -A /srv/tmp"))

	// The agent starts beside a hung volume.
	g.Must("systemctl stop nfs-server; systemctl restart volkit")
	assert.Contains(t, g.Run("volkit status").Stdout, "hung")
}

func linesOf(text, pattern string) []string {
	return regexp.MustCompile("(?m)^.*("+pattern+").*$").FindAllString(text, -1)
}
