package transfer

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/thread"
	"github.com/volkit/volkit/manager"
)

func createUnnamed(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
}

func giveName(file *os.File, path string) error {
	err := unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	return os.NewSyscallError("linkat", err)
}

// withBind calls start in a new mount namespace, in which source also shows at target.
// Nothing of that is left once what it started has gone, but the empty parent of target.
func withBind(source manager.Mount, target string, start func() error) error {
	parent := filepath.Dir(target)
	if err := os.MkdirAll(parent, 0o750); err != nil {
		return err
	}
	return thread.Spare(func() error {
		steps := []func() error{
			func() error { return unix.Unshare(unix.CLONE_NEWNS) },
			func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") },
			func() error { return unix.Mount("volkit", parent, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755") },
			func() error { return makeMountPoint(target, source.Block) },
			func() error { return unix.Mount(source.Path, target, "", unix.MS_BIND|unix.MS_REC, "") }, // and read-only, like source
		}
		for _, step := range steps {
			if err := step(); err != nil {
				return fmt.Errorf("cannot show the snapshot at %s, which needs root: %w", target, err)
			}
		}
		return start()
	})
}

func makeMountPoint(path string, forDevice bool) error {
	if forDevice {
		return os.WriteFile(path, nil, 0o600)
	}
	return unix.Mkdir(path, 0o755)
}
