//go:build kubelet && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/volkit/volkit/kube/internal/testenv"
	"github.com/volkit/volkit/mount/mounttest"
)

const (
	// insideVar is set in the process that has the namespaces, to the directory of the node's files.
	insideVar = "VOLKIT_TEST_NODE_DIR"
	// nodeAddress is on the loopback device. kubelet takes none from 127.0.0.0/8.
	nodeAddress = "192.0.2.1"
)

// helpers are what the image plugin runs. The driver's image gets this machine's.
var helpers = strings.Fields("mount blkid mkfs.ext4 e2fsck e2undo debugfs resize2fs mkfs.xfs xfs_growfs")

// boot runs its arguments on a machine of their own, and as process 1 reaps orphans meanwhile.
// kubelet insists on some settings of the kernel that no namespace holds, so it is shown files in their place.
const boot = `
mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
for dir in lib log; do mkdir "$` + insideVar + `/$dir"; mount --bind "$` + insideVar + `/$dir" /var/$dir; done
show() { echo $2 >/run/sysctl-${1##*/}; mount --bind /run/sysctl-${1##*/} /proc/sys/$1; }
show vm/overcommit_memory 1
show vm/panic_on_oom 0
show kernel/panic 10
show kernel/panic_on_oops 1
show kernel/keys/root_maxkeys 1000000
show kernel/keys/root_maxbytes 25000000
mount --make-rshared /
busybox ip link set lo up
busybox ip address add ` + nodeAddress + `/32 dev lo
"$@"
exit
`

// inNamespaces reports whether this process has its own mounts, network and processes. If not, it runs the test in one that has.
func inNamespaces(t *testing.T) bool {
	if os.Getenv(insideVar) != "" {
		return true
	}
	if os.Geteuid() != 0 {
		mounttest.Skip(t, "needs root")
	}
	for _, name := range append(strings.Fields("containerd ctr runc busybox losetup ldd tar"), helpers...) {
		if _, err := exec.LookPath(name); err != nil {
			mounttest.Skip(t, err.Error()+": see docs/kubernetes.md")
		}
	}
	if _, err := os.Stat(asset("kubelet")); err != nil {
		mounttest.Skip(t, "needs kubelet in KUBEBUILDER_ASSETS: see docs/kubernetes.md")
	}
	dir := t.TempDir()
	out, err := exec.Command("go", "-C", "../../..", "build", "-buildvcs=false", "-o", dir, "./cmd/volkit").CombinedOutput()
	require.NoError(t, err, string(out))

	runtime.LockOSThread() // the death signal is sent when the thread that forked ends
	defer runtime.UnlockOSThread()
	cmd := exec.Command("sh", "-ec", boot, "boot", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=/run", insideVar + "=" + dir, "KUBEBUILDER_ASSETS=" + os.Getenv("KUBEBUILDER_ASSETS")}
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Run())
	return false
}

func asset(name string) string { return filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), name) }

// shell runs a script in the node's directory, and returns its output.
func shell(t require.TestingT, script string, args ...string) string {
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = os.Getenv(insideVar)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s %q: %s", script, args, out)
	return strings.TrimSpace(string(out))
}

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(os.Getenv(insideVar), name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// daemon runs a program until the test ends, with its log in /var/log.
func daemon(t *testing.T, path string, args ...string) {
	log, err := os.Create("/var/log/" + filepath.Base(path) + ".log")
	require.NoError(t, err)
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		assert.NoError(t, log.Close())
	})
}

// Pods share the node's network, so the CNI configuration only has to exist.
const containerdConfig = `
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:dev"
restrict_oom_score_adj = true
disable_apparmor = true
stream_server_address = "127.0.0.1"
cni = {conf_dir = %q, bin_dir = "/run/none"}
`

// kubelet leaves the machine's cgroups, settings and free space alone.
const kubeletConfig = `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
enableServer: false
readOnlyPort: 10255
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
protectKernelDefaults: true
makeIPTablesUtilChains: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
resolvConf: ""
volumePluginDir: /run/flex
volumeStatsAggPeriod: 1s
registerWithTaints: [{key: dedicated, effect: NoSchedule}]
`

// startNode starts a cluster of one tainted node. It has no controller for Deployments.
func startNode(t *testing.T) *cluster {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(shell(t, `tail -n 20 /var/log/*.log /var/log/pods/*/*/*.log 2>&1 | cut -c 1-600`))
		}
	})
	env := testenv.Env(t, func(server *envtest.APIServer) {
		// There is no kube-proxy, so the server listens at the very address of its Service.
		server.Address, server.Port = "127.0.0.1", "443"
		server.Configure().Set("service-cluster-ip-range", "127.0.0.0/24").Set("disable-admission-plugins", "TaintNodesByCondition")
	})
	kubeconfig := "--kubeconfig=" + writeFile(t, "kubeconfig", string(env.KubeConfig))
	daemon(t, asset("kube-scheduler"), kubeconfig, "--secure-port=0", "--leader-elect=false")
	daemon(t, asset("kube-controller-manager"), kubeconfig, "--secure-port=0", "--leader-elect=false", "--flex-volume-plugin-dir=/run/flex",
		"--root-ca-file="+writeFile(t, "ca.crt", string(env.Config.CAData)), "--feature-gates=WatchListClient=false",
		"--controllers=daemonset,serviceaccount,root-ca-cert-publisher,persistentvolume-binder,pvc-protection,pv-protection")

	network := writeFile(t, "cni/none.conf", `{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}`)
	daemon(t, "containerd", "--config="+writeFile(t, "containerd.toml", fmt.Sprintf(containerdConfig, filepath.Dir(network))))
	importImages(t)
	// Containers end with the namespaces, and their cgroups would not.
	t.Cleanup(func() {
		shell(t, `runc="runc --root /run/containerd/runc/k8s.io"; for id in $($runc list -q); do $runc delete -f $id || true; done`)
	})
	daemon(t, asset("kubelet"), kubeconfig, "--config="+writeFile(t, "kubelet.yaml", kubeletConfig), "--hostname-override=node-1", "--node-ip="+nodeAddress)
	return newCluster(t)
}

// layer packs BusyBox, volkit, this test and the helpers with their libraries, and prints the digest.
const layer = `
mkdir -p layer/bin layer/etc
mkdir -p layer/tmp/kubebuilder-envtest # package envtest makes it at every start, and a root may be read-only
cp volkit layer/bin/
cp "$1" layer/bin/test-binary
shift
for name in busybox "$@"; do cp "$(command -v $name)" layer/bin/$name; done
for name in sh sleep cat dd head stat sync; do ln -s busybox layer/bin/$name; done
cp --parents $(ldd layer/bin/* 2>/dev/null | grep -o '/[^ ]* (' | tr -d '(' | sort -u) layer/
cp /etc/mke2fs.conf layer/etc/
tar -C layer -cf layer.tar .
rm -r layer
sha256sum layer.tar | cut -d ' ' -f 1
`

// importImages gives containerd an image localhost/NAME:dev for each program. They differ only in what they run.
func importImages(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	digest := shell(t, layer, append([]string{self}, helpers...)...)
	entrypoints := map[string]string{"busybox": `["sleep", "3600"]`, "volkit": `["volkit"]`}
	for name := range programs {
		entrypoints[name] = `["test-binary"]`
	}
	var images []string
	for name, entrypoint := range entrypoints {
		writeFile(t, name+".json", fmt.Sprintf(`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]},
			"config": {"Entrypoint": %s, "Env": ["PATH=/bin", "%s=%s"]}}`, runtime.GOARCH, digest, entrypoint, asProgram, name))
		images = append(images, fmt.Sprintf(`{"Config": "%s.json", "RepoTags": ["localhost/%[1]s:dev"], "Layers": ["layer.tar"]}`, name))
	}
	writeFile(t, "manifest.json", "["+strings.Join(images, ",")+"]")
	eventually(t, func(t *assert.CollectT) { shell(t, "ctr version") })
	shell(t, "tar -c *.json layer.tar | ctr -n k8s.io images import -")
}
