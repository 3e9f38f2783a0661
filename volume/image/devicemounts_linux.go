package image

import "golang.org/x/sys/unix"

// deviceNumber returns the number of the block device at path, or else 0. It does not wait for a hung mount.
func deviceNumber(path string) uint64 {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0
	}
	return unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)
}
