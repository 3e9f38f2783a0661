package enginetest

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Image is the name of the one image. It has BusyBox, and /seed with a file "hello", both owned by 7:8.
const Image = "localhost/probe"

// Host is a set of namespaces, in which commands run as on a machine of their own.
type Host struct {
	dir  string
	init *exec.Cmd
}

// Missing says which program a Host needs and this machine lacks, if any.
func Missing() error {
	for _, program := range []string{"nsenter", "busybox", "dockerd", "docker", "docker-compose", "podman"} {
		if _, err := exec.LookPath(program); err != nil {
			return err
		}
	}
	return nil
}

// boot covers the places that the engines write to whatever they are told, and makes the image. As process 1 it then reaps orphans.
const boot = `
mount --make-rprivate /
mount -t proc proc /proc
for dir in /run /dev/shm /opt /etc/docker /etc/cni /var/lib/containers /var/lib/cni; do if [ -d $dir ]; then mount -t tmpfs tmpfs $dir; fi; done
mount --make-rshared /
mkdir podman
mount --bind podman podman # runc makes the mount beneath a container's root private, and that must not be the one beneath ours
mount --make-private podman
mkdir -p image/bin image/seed
cp "$(command -v busybox)" image/bin/
for tool in sh cat ls stat sleep dd touch true; do ln -s busybox image/bin/$tool; done
echo hello >image/seed/hello
chown -R 7:8 image/seed
tar -C image -cf image.tar .
echo '{}' >daemon.json
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
cat >containers.conf <<END
[containers]
default_ulimits = []
[engine]
lock_type = "file"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "/run/podman-tmp"
volume_plugin_timeout = 120
[engine.volume_plugins]
volkit = "/run/docker/plugins/volkit.sock"
END
cat >storage.conf <<END
[storage]
driver = "vfs"
graphroot = "$PWD/podman"
runroot = "/run/podman-storage"
END
echo ready
while :; do sleep 3600 & wait; done
`

// Start makes a host whose files are in dir. It has no network but its own loopback, which is down.
func Start(dir string) (*Host, error) {
	h := &Host{dir: dir, init: exec.Command("sh", "-ec", boot)} //nolint:noctx // Stop ends it.
	h.init.Dir = dir
	h.init.Stderr = os.Stderr
	h.init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	stdout, err := h.init.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := h.init.Start(); err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return nil, errors.Join(errors.New("the host did not start"), h.init.Wait())
	}
	return h, nil
}

// Stop ends every process of the host, and with them its mounts.
func (h *Host) Stop() {
	_ = h.init.Process.Kill()
	_ = h.init.Wait()
}

// Run runs a shell script on the host, in its directory, and returns its output. There volkit is dir's own, on the root "root".
func (h *Host) Run(script string) (string, error) {
	pid := strconv.Itoa(h.init.Process.Pid)
	cmd := exec.Command("nsenter", "-t", pid, "-m", "-n", "-p", "-w", "timeout", "--foreground", "180", "bash", "-ec", "set -o pipefail\n"+script) //nolint:gosec,noctx // A test's own.
	cmd.Env = []string{
		"PATH=" + h.dir + ":" + os.Getenv("PATH"), "HOME=" + h.dir, "VOLKIT_ROOT=" + filepath.Join(h.dir, "root"), "DOCKER_HOST=unix:///run/docker.sock",
		"CONTAINERS_CONF=" + filepath.Join(h.dir, "containers.conf"), "CONTAINERS_STORAGE_CONF=" + filepath.Join(h.dir, "storage.conf"),
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// Until repeats a script until it succeeds, for up to the limit.
func (h *Host) Until(script string, limit time.Duration) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		if _, err := h.Run(script); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Daemon starts a command in the background, with its log in NAME.log and its id in /run/NAME.pid, and waits until ready succeeds.
func (h *Host) Daemon(name, command, ready string) error {
	if _, err := h.Run(fmt.Sprintf("setsid %s >>%s.log 2>&1 </dev/null & echo $! >/run/%[2]s.pid", command, name)); err != nil {
		return err
	}
	if err := h.Until(ready, time.Minute); err != nil {
		log, _ := os.ReadFile(filepath.Join(h.dir, name+".log"))
		return fmt.Errorf("%w\n%s", err, log)
	}
	return nil
}

// StartAgent starts "volkit agent --docker" with more flags.
func (h *Host) StartAgent(flags string) error {
	return h.Daemon("agent", "volkit agent --docker "+flags, "curl -sf --unix-socket root/agent.sock http://volkit/v1/ls")
}

// StartDocker starts the daemon, and gives it the image.
func (h *Host) StartDocker() error {
	const flags = "--config-file daemon.json --data-root $PWD/docker --exec-root /run/docker --pidfile /run/docker-own.pid -H unix:///run/docker.sock " +
		"--bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false"
	if err := h.Daemon("dockerd", "dockerd "+flags, "docker version"); err != nil {
		return err
	}
	_, err := h.Run("docker image inspect " + Image + " || docker import image.tar " + Image)
	return err
}

// StartPodman gives Podman the image.
func (h *Host) StartPodman() error {
	_, err := h.Run("podman import --signature-policy policy.json image.tar " + Image)
	return err
}
