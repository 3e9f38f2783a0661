//go:build lab && linux

package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const qemu = "qemu-system-x86_64"

var (
	// A reboot or a panic ends qemu.
	bare      = []string{"-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"}
	kvm       = []string{"-accel", "kvm", "-cpu", "host", "-smp", "2"}
	emulation = []string{"-accel", "tcg", "-cpu", "qemu64", "-smp", "1"}
)

// accelerator chooses KVM if that gets a kernel as far as its panic for want of a root, and quickly.
// Some nested hosts offer a /dev/kvm on which a stock kernel never starts. The answer holds until the host reboots.
func accelerator(t testing.TB, kernel string) []string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	dir := cached(t, "accelerator", string(boot), func(dir string) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		args := slices.Concat(bare, kvm, []string{"-m", "512", "-serial", "stdio", "-kernel", kernel, "-append", "console=ttyS0 panic=-1"})
		console, err := exec.CommandContext(ctx, qemu, args...).Output()
		if err == nil && strings.Contains(string(console), "Unable to mount root") {
			require.NoError(t, os.WriteFile(filepath.Join(dir, "kvm"), nil, 0o644))
		}
	})
	if _, err := os.Stat(filepath.Join(dir, "kvm")); err == nil {
		return kvm
	}
	return emulation
}

// arguments are for a qemu that runs in the guest's directory, with the command server's socket as descriptor 3.
func (g *Guest) arguments() []string {
	dir := kernelDir(g.t, g.config.Kernel)
	kernel := filepath.Join(dir, "vmlinux")
	// The kernel's self-tests take seconds under emulation, and its timer check fails on a busy host.
	line := "console=ttyS0 loglevel=5 panic=-1 no_timer_check cryptomgr.notests mitigations=off init_on_alloc=0"
	if g.config.Systemd {
		line += " lab.init=systemd systemd.mask=serial-getty@ttyS0.service systemd.mask=getty.target"
	}
	args := slices.Concat(bare, accelerator(g.t, kernel), []string{
		"-m", "2048",
		"-kernel", kernel,
		"-initrd", initramfs(g.t, dir),
		"-append", line + " " + g.config.Cmdline,
		"-chardev", "file,id=console,path=console,append=on",
		"-serial", "chardev:console",
		"-chardev", "socket,id=commands,fd=3",
		"-device", "virtio-serial",
		"-device", "virtserialport,chardev=commands,nr=1",
		"-device", "virtio-rng",
		"-virtfs", "local,security_model=none,mount_tag=modules,readonly=on,path=" + strings.ReplaceAll(dir, ",", ",,") + "/lib/modules",
		"-virtfs", "local,security_model=none,mount_tag=bin,readonly=on,path=bin",
		"-virtfs", "local,security_model=none,mount_tag=share,path=share",
	})
	// The host outlives every power cut, so it need not flush what qemu has written.
	for i := range 1 + len(g.config.Disks) {
		args = append(args, "-drive", fmt.Sprintf("file=disk%d,format=raw,if=virtio,cache=unsafe", i))
	}
	return args
}
