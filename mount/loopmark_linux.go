package mount

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// The kernel cannot be asked for the loop device of a file. Two things on the file
// itself answer instead, in any process, with nothing stored and nothing to clean up:
//
//   - A device that this package attaches has a mark: a read lock on one byte, far past the file's end, whose
//     offset is the device's number. The lock is on the device's own open file, so it lasts as long as the device.
//   - A write lease is granted only on a file that nobody else has open, so not on one with a device, whoever made that.
const (
	firstMark = 1 << 62
	markCount = 1 << 20 // as many as there are minor numbers
)

// isLocal reports whether a filesystem's locks, leases and times are known to be this kernel's own.
func isLocal(filesystem *unix.Statfs_t) bool {
	const zfsMagic = 0x2fc12fc1
	switch uint32(filesystem.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, zfsMagic:
		return true
	}
	return false
}

func isLocalFile(file *os.File) bool {
	var filesystem unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &filesystem) == nil && isLocal(&filesystem)
}

// markFile marks the open file that a device has just been given. Without a mark, it is only slower to find.
func markFile(file *os.File, device string) {
	var number int64
	if _, err := fmt.Sscanf(device, "loop%d", &number); err == nil && isLocalFile(file) {
		_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: firstMark + number, Len: 1})
	}
}

// markedDevice returns the name, such as "loop3", that a file is marked with, or "".
func markedDevice(file *os.File) string {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: firstMark, Len: markCount}
	if !isLocalFile(file) || unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_RDLCK || lock.Len != 1 {
		return ""
	}
	return fmt.Sprintf("loop%d", lock.Start-firstMark)
}

// isOnlyOpener reports whether it is certain that nothing else has the file open.
func isOnlyOpener(file *os.File) bool {
	if !isLocalFile(file) {
		return false
	}
	// An open during the lease signals its holder. Unlike SIGIO, SIGURG ends no process, and Go programs expect it.
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETSIG, int(unix.SIGURG)); err != nil {
		return false
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file would end it too
	return true
}
