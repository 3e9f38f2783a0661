package transfer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/thread"
)

func createUnnamed(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
}

func giveName(file *os.File, path string) error {
	err := unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	return os.NewSyscallError("linkat", err)
}

// startWithBind starts cmd in a mount namespace of its own, in which source also shows at target.
// Nothing of that is left once the command has gone, but the empty parent of target.
func startWithBind(cmd *exec.Cmd, source, target string) error {
	parent := filepath.Dir(target)
	if err := os.MkdirAll(parent, 0o750); err != nil {
		return err
	}
	return thread.Spare(func() error {
		steps := []func() error{
			func() error { return unix.Unshare(unix.CLONE_NEWNS) },
			func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") },
			func() error { return unix.Mount("volkit", parent, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755") },
			func() error { return unix.Mkdir(target, 0o755) },
			func() error { return unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "") }, // and read-only, like source
		}
		for _, step := range steps {
			if err := step(); err != nil {
				return fmt.Errorf("cannot show the snapshot at %s, which needs root: %w", target, err)
			}
		}
		return cmd.Start()
	})
}
