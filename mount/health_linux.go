package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// absentAttribute is an extended attribute that no file has.
const absentAttribute = "user.volkit.probe"

const emergencyOption = "emergency_ro"

var (
	errShutDown      = fmt.Errorf("%w: the filesystem has shut down, as it does after an error: see the kernel's log", ErrDead)
	errErrorReadOnly = fmt.Errorf("%w: the filesystem has turned read-only after an error: see the kernel's log", ErrDead)
	errDeleted       = fmt.Errorf("%w: what was bound here has been deleted", ErrDead)
)

// isDeleted reports whether only a bind still leads to what was seen. A device works without its name,
// and a server need not count links.
func (s *sight) isDeleted() bool {
	isDevice := s.kind() == BlockDevice || s.kind() == CharDevice
	return s.local != "" && !isDevice && s.stat.Mask&unix.STATX_NLINK != 0 && s.stat.Nlink == 0
}

// checkHealth finds the disk filesystems that have given up, which still answer statfs.
// It changes no file, and the mount's own read-only flag makes no difference.
func checkHealth(path string, s *sight) error {
	if !s.needsItsDisk() {
		return nil
	}
	// Both refuse to look for an attribute once they have shut down, even in the cache.
	_, err := unix.Getxattr(path, absentAttribute, nil)
	if isAny(err, unix.EIO) {
		return errShutDown
	}
	if s.ext && stoppedWriting(path, s) {
		return errErrorReadOnly
	}
	return nil
}

// needsItsDisk reports whether a file or directory of ext4 or xfs was seen. A device or a socket works without the filesystem that names it.
func (s *sight) needsItsDisk() bool {
	return (s.ext || s.local == "xfs") && (s.kind() == Directory || s.kind() == File)
}

// stoppedWriting says that an ext4 has turned read-only after an error. Each generation of Linux shows it in its own way:
//   - At first, the filesystem is marked read-only, as by a remount.
//   - Late releases of 6.1 mark nothing, and only abort the journal.
//   - From 6.6, it shuts down.
//   - From 6.15, it has the option emergency_ro.
func stoppedWriting(path string, s *sight) bool {
	if s.unique {
		return slices.Contains(filesystemOptions(s.mountID), emergencyOption) || s.fsReadOnly && hasAborted(path)
	}
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", s.stat.Dev_major, s.stat.Dev_minor))
	if err != nil {
		return false
	}
	name := filepath.Base(device)
	// The count outlives a mount, so it can prove only health.
	count, err := os.ReadFile("/sys/fs/ext4/" + name + "/errors_count")
	if err != nil || strings.TrimSpace(string(count)) == "0" {
		return false
	}
	// Not the mount table, whose cache does not see these changes.
	text, err := os.ReadFile("/proc/fs/ext4/" + name + "/options")
	options := strings.Fields(string(text))
	switch {
	case err != nil:
		return false
	case slices.Contains(options, emergencyOption):
		return true
	case slices.Contains(options, "ro"):
		return hasAborted(path)
	}
	return refusesTransaction(path, s)
}

// refusesTransaction asks an ext4 that calls itself writable for a change that changes nothing.
// Like any write, that waits while the filesystem is frozen.
func refusesTransaction(path string, s *sight) bool {
	if s.readOnly {
		// A read-only mount would refuse by itself, so ask through a copy that nobody else can see.
		clone, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return false
		}
		defer closeFD(clone)
		if err := unix.MountSetattr(clone, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return false
		}
		path = fdPath(clone)
	}
	if !isAny(unix.Removexattr(path, absentAttribute), unix.EROFS) {
		return false
	}
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Flags&unix.ST_RDONLY == 0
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
