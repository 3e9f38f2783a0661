package transfer

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/archive"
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

func roomAt(path string) (room, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return room{}, err
	}
	block := int64(stat.Frsize) //nolint:unconvert // Frsize is narrower on 32 bits.
	return room{
		total:     int64(stat.Blocks) * block,
		free:      int64(stat.Bavail) * block,
		freeFiles: int64(stat.Ffree),
		used:      archive.Usage{Bytes: int64(stat.Blocks-stat.Bfree) * block, Files: int64(stat.Files - stat.Ffree), BlockSize: block},
	}, nil
}

// taken returns the room that a file has, in usual blocks. Its names share it.
func taken(info fs.FileInfo) int64 {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.IsDir() {
		return roundUp(info.Size(), usualBlock)
	}
	return roundUp(stat.Blocks*512, usualBlock) / max(1, int64(stat.Nlink))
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
