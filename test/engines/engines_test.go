//go:build engines && linux

package engines

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/enginetest"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// The class "far" is on a CSI driver, in a process of its own.
const manifests = `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: volkit/image,
 metadata: {name: near, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: far}, provisioner: image.volkit}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: near}, driver: volkit/image, deletionPolicy: Delete}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: far}, driver: image.volkit, deletionPolicy: Delete}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %s/pv}}}
`

const agentFlags = "-f m.yaml --csi /run/csi.sock"

// rig is a host with an agent, a driver and one engine, which scripts call "engine".
type rig struct {
	*testing.T
	host   *enginetest.Host
	engine string
}

func newRig(t *testing.T, engine string) *rig {
	t.Parallel()
	dir := mounttest.KernelWithDisks(t).Dir()
	if err := enginetest.Missing(); err != nil {
		mounttest.Skip(t, err.Error())
	}
	out, err := exec.Command("go", "build", "-buildvcs=false", "-race=false", "-o", filepath.Join(dir, "volkit"), "../../cmd/volkit").CombinedOutput()
	require.NoError(t, err, string(out))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "m.yaml"), fmt.Appendf(nil, manifests, dir), 0o600))
	host, err := enginetest.Start(dir)
	require.NoError(t, err)
	t.Cleanup(host.Stop)
	r := &rig{t, host, engine}
	r.startDriver()
	require.NoError(t, host.StartAgent(agentFlags))
	require.NoError(t, map[string]func() error{"docker": host.StartDocker, "podman": host.StartPodman}[engine]())
	return r
}

func (r *rig) startDriver() {
	require.NoError(r, r.host.Daemon("driver", "volkit driver image --endpoint /run/csi.sock", "volkit --csi /run/csi.sock -f m.yaml can far create"))
}

func (r *rig) try(script string) (string, error) {
	return r.host.Run(fmt.Sprintf(`engine() { %s "$@"; }
run() { engine run --network none --stop-signal KILL "${@:2}" %s sh -c "$1"; }
`, r.engine, enginetest.Image) + script)
}

func (r *rig) sh(script string) string {
	r.Helper()
	out, err := r.try(script)
	require.NoError(r, err)
	return out
}

func (r *rig) fails(want, script string) {
	r.Helper()
	out, err := r.try("exec 2>&1\n" + script)
	require.Error(r, err, script)
	assert.Contains(r, out, want)
}

func (r *rig) held() bool { return strings.Contains(r.sh("volkit status"), "docker-") }

// released waits a moment, as Podman cleans up after it has answered.
func (r *rig) released(within time.Duration) {
	r.Helper()
	require.NoError(r, r.host.Until("volkit status | grep 'No volume is in use'", within))
}

// promptly is far below the limit after which an idle volume goes anyway.
const promptly = 15 * time.Second

// kill waits until the daemon is reaped: its sockets stay open until its last thread ends, which may be after its first.
func (r *rig) kill(daemon string) {
	r.sh("kill -9 $(cat /run/" + daemon + ".pid)")
	require.NoError(r, r.host.Until("! test -e /proc/$(cat /run/"+daemon+".pid)", time.Minute))
}

func eachEngine(t *testing.T, test func(r *rig)) {
	t.Parallel()
	for _, engine := range []string{"docker", "podman"} {
		t.Run(engine, func(t *testing.T) { test(newRig(t, engine)) })
	}
}

func eachEngineAndClass(t *testing.T, test func(r *rig, class string)) {
	t.Parallel()
	for _, class := range []string{"near", "far"} {
		t.Run(class, func(t *testing.T) { eachEngine(t, func(r *rig) { test(r, class) }) })
	}
}

func TestLifecycle(t *testing.T) {
	eachEngineAndClass(t, func(r *rig, class string) {
		r.sh("engine volume create --driver volkit -o size=32m -o class=" + class + " -o label.team=web data")
		assert.Regexp(r, `data +`+class+` +32Mi`, r.sh("volkit ls --label team=web"))
		r.fails("from-snapshot", "engine volume create --driver volkit -o sise=1G other")

		assert.Equal(r, "hello\n7:8", r.sh(`run 'cat /seed/hello; stat -c %u:%g /seed/hello' --rm -v data:/seed`), "copy-up")
		r.released(promptly)
		assert.Equal(r, "hello", r.sh("volkit run data -- cat hello"))

		r.sh(`for name in one two; do run 'sleep 600' -d --name $name -v data:/v; done
engine exec one sh -c 'echo shared >/v/file'
engine cp two:/v/file copied; engine cp copied one:/v/back
engine stop two
engine cp one:/v/file copied
volkit prune --all`)
		assert.True(r, r.held(), "under a running container")
		r.fails("a container uses it", "volkit delete data")
		r.fails("a container uses it", "volkit release $(volkit status | grep -oE 'docker-[0-9a-f]{8}-[0-9a-f]{16}' | head -1)")
		assert.Equal(r, "shared", r.sh("engine restart one >/dev/null; engine exec one cat /v/back"))
		r.fails("No space left", "engine exec one dd if=/dev/zero of=/v/big bs=1M count=40")
		r.sh("engine exec one sh -c ': >/v/big'; volkit snapshot create data before; engine volume create --driver volkit -o from-volume=data clone")
		r.sh("engine exec one sh -c 'echo later >/v/file'; engine stop one")
		r.released(promptly)
		if r.engine == "docker" { // Podman mounts no plugin's volume for a container that has stopped
			assert.Equal(r, "later", r.sh("engine cp one:/v/file copied; cat copied"))
			r.released(promptly)
		}

		r.sh("engine volume create --driver volkit -o from-snapshot=before -o uid=70 -o gid=80 restored")
		assert.Equal(r, "shared\nshared\n70:80", r.sh("run 'cat /a/file /b/file; stat -c %u:%g /b' --rm -v clone:/a -v restored:/b"))
		r.sh("engine rm one two; engine volume rm data clone restored; volkit snapshot delete before")
		assert.Equal(r, "[]", r.sh("volkit ls -o json"))
		assert.Empty(r, r.sh("find root -name image -type f; grep $PWD/root/ /proc/self/mountinfo || true"))
	})
}

func TestKills(t *testing.T) {
	eachEngineAndClass(t, func(r *rig, class string) {
		r.sh("engine volume create --driver volkit -o size=32m -o class=" + class + " data; run 'sleep 600' -d --name one -v data:/v")
		mounts := r.sh("grep $PWD/root/ /proc/self/mountinfo")
		r.kill("agent")
		r.sh("volkit prune --all; engine exec one sh -c 'echo kept >/v/file'")
		assert.Contains(r, r.sh("volkit doctor || true"), "nothing serves Docker and Podman")
		require.NoError(r, r.host.StartAgent(agentFlags))
		assert.Equal(r, mounts, r.sh("grep $PWD/root/ /proc/self/mountinfo"))
		assert.Regexp(r, `\ndocker +ok .*\npodman +ok `, r.sh("volkit doctor || true"))
		assert.Equal(r, "kept", r.sh("run 'cat /v/file' --rm -v data:/v"))
		assert.True(r, r.held())
		r.sh("engine stop one")
		r.released(promptly)

		// The engine and its container die, and no Unmount comes.
		pid := r.sh("engine start one >/dev/null; engine inspect -f '{{.State.Pid}}' one")
		if r.engine == "docker" {
			r.kill("dockerd")
		} else {
			r.sh("kill -9 $(engine inspect -f '{{.State.ConmonPid}}' one)")
		}
		r.sh("volkit prune --all")
		assert.True(r, r.held(), "the container outlives its engine")
		r.sh("kill -9 " + pid)
		r.released(time.Minute)
		if r.engine == "docker" {
			require.NoError(r, r.host.StartDocker())
		}
		assert.Equal(r, "kept", r.sh("engine rm -f one >/dev/null || true; run 'cat /v/file' --rm -v data:/v"))
		r.released(promptly)
	})
}

func TestVolumesFromElsewhere(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.sh("mkdir pv; echo host >pv/file; volkit create made --size 16Mi --class far; volkit run made -- sh -c 'echo made >file'")
		if r.engine == "podman" {
			r.sh("engine volume reload")
		}
		assert.Equal(r, "host\nmade", r.sh("run 'cat /a/file /b/file' --rm -v pv:/a -v made:/b"))
		r.released(promptly)
		assert.Equal(r, "host", r.sh("engine volume rm pv >/dev/null; cat pv/file"))

		r.kill("driver")
		assert.Equal(r, "volkit", r.sh("engine volume inspect -f '{{.Driver}}' made"))
		r.fails("csi.sock", "run true --rm -v made:/v")
		r.startDriver()
		assert.Equal(r, "made", r.sh("run 'cat /v/file' --rm -v made:/v"), "no local volume shadows it")
	})
}

func TestCompose(t *testing.T) {
	r := newRig(t, "docker")
	r.sh(`cat >compose.yaml <<END
version: "3"
services:
  app: {image: ` + enginetest.Image + `, network_mode: none, volumes: ["sized:/seed", "bare:/v"], command: [sh, -c, "cat /seed/hello >/v/copied"]}
volumes:
  sized: {driver: volkit, driver_opts: {size: 64M, class: far}}
  bare: {driver: volkit}
END
docker-compose -f compose.yaml -p shop up`)
	r.released(promptly)
	assert.Regexp(t, `shop_bare +near +10Gi .*\nshop_sized +far +64Mi`, r.sh("volkit ls"))
	assert.Equal(t, "hello", r.sh("volkit run shop_bare -- cat copied"))
	assert.Equal(t, "hello", r.sh("run 'cat /seed/hello' --rm --volume-driver volkit -v /seed"), "an anonymous volume")
	r.sh("docker-compose -f compose.yaml -p shop down -v")
	assert.Equal(t, "[]", r.sh("volkit ls -o json"))
}
