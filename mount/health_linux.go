package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	errShutDown      = fmt.Errorf("%w: the filesystem has shut down, as it does after an I/O error: see the kernel's log", ErrDead)
	errErrorReadOnly = fmt.Errorf("%w: the filesystem has turned read-only after an error: see the kernel's log", ErrDead)
)

// checkHealth finds the disk filesystems that have given up, which still answer statfs.
// It writes nothing, so the mount's own read-only flag makes no difference.
func checkHealth(path string, s *sight) error {
	if !s.ext && s.local != "xfs" {
		return nil
	}
	if s.kind() != Directory && s.kind() != File {
		return nil // a device or a socket works without the filesystem that names it
	}
	if s.ext && hasEmergencyFlag(s) {
		return errErrorReadOnly
	}
	if s.ext && s.fsReadOnly && hasAborted(path) {
		return errErrorReadOnly
	}
	// Both refuse to look for an attribute once they have shut down, even in the cache.
	_, err := unix.Getxattr(path, "user.volkit.probe", nil)
	if isAny(err, unix.EIO) {
		return errShutDown
	}
	return nil
}

// hasEmergencyFlag is how ext4 shows an error since Linux 6.15, where it goes on calling itself writable.
func hasEmergencyFlag(s *sight) bool {
	const flag = "emergency_ro"
	if s.unique {
		return slices.Contains(filesystemOptions(s.mountID), flag)
	}
	// Not the mount table, which is long, and whose cache does not see this change.
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", s.stat.Dev_major, s.stat.Dev_minor))
	if err != nil {
		return false
	}
	options, err := os.ReadFile("/proc/fs/ext4/" + filepath.Base(device) + "/options")
	return err == nil && slices.Contains(strings.Fields(string(options)), flag)
}

// hasAborted tells why an ext4 is read-only on older kernels, whose flags are the same after an error
// as after a remount. Only after an error does fsync fail. On a read-only filesystem it does no I/O.
func hasAborted(path string) bool {
	fd, err := openAt(unix.AT_FDCWD, path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	return isAny(unix.Fsync(fd), unix.EROFS)
}
