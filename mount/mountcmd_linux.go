package mount

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

var mountProgram = helper{"mount", "mount or util-linux"}

// maxOutput bounds what is read of a mount helper's output.
const maxOutput = 64 << 10

// runMount runs mount(8), and returns what it printed.
func (k *kernel) runMount(ctx context.Context, source, target, fsType string, options []string) (string, error) {
	program, err := mountProgram.find()
	if err != nil {
		return "", err
	}
	args := []string{program}
	if fsType != "" {
		args = append(args, "-t", fsType)
	}
	if len(options) > 0 {
		args = append(args, "-o", strings.Join(options, ","))
	}
	args = append(args, source, target)
	if mayStartDaemon(fsType) {
		args = slices.Concat(k.scopeCommand(ctx), args)
	}
	return runInGroup(ctx, args)
}

func mayStartDaemon(fsType string) bool {
	return !slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "ramfs", "overlay", "nfs", "nfs4"}, fsType)
}

// scopeCommand returns what to put before a command to run it in a systemd scope, or nothing
// without systemd. In our own unit, a FUSE daemon would be killed when the service stops.
func (k *kernel) scopeCommand(ctx context.Context) []string {
	if known := k.scope.Load(); known != nil {
		return *known
	}
	// The key makes concurrent mounts share one probe.
	scope, _ := run(ctx, &k.calls, callKey{class: "systemd"}, "", func() ([]string, error) {
		if known := k.scope.Load(); known != nil {
			return *known, nil
		}
		found := probeSystemd(ctx)
		if ctx.Err() == nil {
			k.scope.Store(&found)
		}
		return found, nil
	})
	return scope
}

func probeSystemd(ctx context.Context) []string {
	base := []string{"systemd-run", "--scope", "--quiet", "--collect", "--no-ask-password", "--description=volkit mount helper"}
	// A new systemd expands a "$" in the arguments unless told not to. An old one does neither.
	for _, flags := range [][]string{{"--expand-environment=no", "--"}, {"--"}} {
		scope := slices.Concat(base, flags)
		if _, err := runInGroup(ctx, slices.Concat(scope, []string{"true"})); err == nil {
			return scope
		}
	}
	return nil
}

// runInGroup runs a command in a process group that is killed if ctx or this process ends
// first. Whatever the command leaves running when it exits, such as a FUSE daemon, lives on.
func runInGroup(ctx context.Context, args []string) (string, error) {
	// Not a pipe: a daemon that kept it would hold up the wait, and die of SIGPIPE once we have gone.
	fd, err := unix.MemfdCreate("mount helper output", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return "", fmt.Errorf("memfd_create: %w", err)
	}
	output := os.NewFile(uintptr(fd), "output")
	defer closeFile(output)

	group, dismiss := startGuard()
	defer dismiss()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...) //nolint:gosec // The program is fixed, and check.Mount has passed the rest.
	cmd.Stdout = output
	cmd.Stderr = output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Cancel = func() error {
		if group == 0 {
			return unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		}
		return unix.Kill(-group, unix.SIGKILL)
	}
	err = cmd.Run()

	// The seal keeps a daemon's log from filling memory.
	_, _ = unix.FcntlInt(output.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	text, _ := io.ReadAll(io.NewSectionReader(output, 0, maxOutput))
	return string(text), err
}

// guardScript waits for the end of its input, which comes when this process dies, however it dies.
const guardScript = `trap '' HUP INT TERM; read -r line; kill -s KILL 0`

// startGuard starts a process group whose leader kills it if this process dies before dismiss.
// A parent-death signal would reach mount(8) alone, and not the helper that it forks.
// In an image without a shell there is no guard, and group is zero.
func startGuard() (group int, dismiss func()) {
	guard := exec.Command("/bin/sh", "-c", guardScript) //nolint:noctx // dismiss ends it.
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// guard keeps the pipe open until Wait.
	if _, err := guard.StdinPipe(); err != nil {
		return 0, func() {}
	}
	if err := guard.Start(); err != nil {
		return 0, func() {}
	}
	return guard.Process.Pid, func() {
		_ = guard.Process.Kill()
		_ = guard.Wait()
	}
}
