//go:build lab && linux

package lab

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab/internal/wire"
)

// Kernel is the name of a Debian release, and stands for its stock kernel.
type Kernel string

// The kernels of the lab.
const (
	Linux61  Kernel = "bookworm"
	Linux510 Kernel = "bullseye"
)

// patience bounds a boot, a shutdown and Await. It is for emulation on a busy host.
const patience = 10 * time.Minute

// Config describes a guest. The zero value is Linux61 with the quick init.
type Config struct {
	Kernel Kernel
	// Systemd boots systemd. Otherwise init is a script, which is much quicker and starts no udev.
	Systemd bool
	// Disks are the sizes in bytes of empty disks: /dev/vdb, /dev/vdc and so on.
	Disks []int64
	// Cmdline is added to the kernel's command line.
	Cmdline string
}

// Guest is a virtual machine and its disks, which last until the test ends.
// Its methods fail the test if the lab itself fails, so only Try may be called from other goroutines.
type Guest struct {
	t      testing.TB
	config Config
	dir    string
	*boot
}

// boot is the latest run of qemu.
type boot struct {
	process *os.Process
	ended   chan struct{}
	client  *rpc.Client
}

// Boot makes a guest and starts it. It first builds whatever the cache lacks, which takes minutes.
// If the test fails, the end of the console is logged.
func Boot(t testing.TB, config Config) *Guest {
	t.Helper()
	config.Kernel = cmp.Or(config.Kernel, Linux61)
	g := &Guest{t: t, config: config, dir: t.TempDir(), boot: &boot{}}
	require.NoError(t, os.Mkdir(g.at("bin"), 0o755))
	require.NoError(t, os.Mkdir(g.Share(), 0o755))
	host(t, "", "cp", "--sparse=always", rootImage(t), g.at("disk0"))
	for i, size := range config.Disks {
		disk := g.at(fmt.Sprint("disk", i+1))
		require.NoError(t, os.WriteFile(disk, nil, 0o600))
		require.NoError(t, os.Truncate(disk, size))
	}
	g.Build("test/lab/guest")
	g.Build("cmd/volkit")
	t.Cleanup(func() {
		g.PowerCut()
		if t.Failed() {
			lines := strings.Split(g.Console(), "\n")
			t.Logf("the console ends:\n%s", strings.Join(lines[max(0, len(lines)-60):], "\n"))
		}
	})
	g.Start()
	return g
}

// For returns the same guest for use in a subtest, which its methods then fail.
func (g *Guest) For(t testing.TB) *Guest {
	view := *g
	view.t = t
	return &view
}

// Start boots a guest that is off, on the disks as they are, and returns once it runs scripts.
// Under systemd that is early in the boot: to wait for the rest, run "systemctl is-system-running --wait".
func (g *Guest) Start() {
	g.t.Helper()
	conn, theirs := socketPair(g.t)
	var stderr strings.Builder
	cmd := exec.Command(qemu, g.arguments()...)
	cmd.Dir = g.dir
	cmd.Stderr = &stderr
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(g.t, cmd.Start())
	require.NoError(g.t, theirs.Close())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	g.process = cmd.Process
	g.ended = ended

	require.NoError(g.t, conn.SetReadDeadline(time.Now().Add(patience)))
	if _, err := io.ReadFull(conn, make([]byte, len(wire.Greeting))); err != nil {
		g.PowerCut()
		g.t.Fatalf("the guest did not boot: %v\n%s", err, &stderr)
	}
	require.NoError(g.t, conn.SetReadDeadline(time.Time{}))
	g.client = rpc.NewClient(conn)
}

func socketPair(t testing.TB) (ours net.Conn, theirs *os.File) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fds[0]), "host")
	ours, err = net.FileConn(file)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	return ours, os.NewFile(uintptr(fds[1]), "guest")
}

// PowerCut kills qemu. The guest's cache is lost, and every write that reached a disk is kept.
func (g *Guest) PowerCut() {
	if g.process == nil {
		return
	}
	_ = g.process.Kill() // it may have ended
	<-g.ended
	if g.client != nil {
		_ = g.client.Close()
	}
}

// Shutdown turns the guest off in good order: through systemd, or else after a sync.
func (g *Guest) Shutdown() {
	g.t.Helper()
	script := "sync; busybox poweroff -f"
	if g.config.Systemd {
		script = "systemctl poweroff"
	}
	g.client.Go(wire.Run, script, &Result{}, nil)
	select {
	case <-g.ended:
	case <-time.After(patience):
		g.t.Fatal("the guest did not shut down")
	}
	g.PowerCut()
}

// Reboot is Shutdown and then Start.
func (g *Guest) Reboot() {
	g.t.Helper()
	g.Shutdown()
	g.Start()
}

// Share is the host's directory that the guest sees as /share. The guest does not cache it,
// so what it wrote there survives a power cut.
func (g *Guest) Share() string { return g.at("share") }

// Console returns what the guest has printed on its console, in all its boots.
func (g *Guest) Console() string {
	data, _ := os.ReadFile(g.at("console")) // there is none before the first boot
	return strings.ReplaceAll(string(data), "\r", "")
}

func (g *Guest) at(name string) string { return filepath.Join(g.dir, name) }
