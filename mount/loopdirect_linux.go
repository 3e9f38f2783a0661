package mount

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	smallSector = 512
	largeSector = 4096
)

func checkSectorSize(size int) error {
	if size != 0 && size != smallSector && size != largeSector {
		return invalid(fmt.Sprintf("the sector size must be 512 or 4096, not %d", size))
	}
	return nil
}

// suitsDirectIO reports whether a file's filesystem lies directly on one block device. For any other,
// such as overlayfs or FUSE, older kernels grant direct I/O at any sector size and then fail each request.
// It also leaves out btrfs and ZFS, whose checksums go wrong if a page changes while it is being written.
func suitsDirectIO(file *os.File) bool {
	var stat unix.Stat_t
	return fstat(int(file.Fd()), &stat) == nil && unix.Major(inodeOf(&stat).device) != 0
}

// goDirect turns direct I/O on for a device that may be in use, if the disk allows it.
// The kernel writes the file back first, and holds requests back for the moment of the switch.
func (l loop) goDirect(file *os.File) {
	if l.info.Flags&unix.LO_FLAGS_DIRECT_IO != 0 || !suitsDirectIO(file) {
		return
	}
	if err := unix.IoctlSetInt(l.fd(), unix.LOOP_SET_DIRECT_IO, 1); err == nil {
		dropCache(file)
	}
}

// dropCache frees the pages that mkfs, a copy or buffered I/O left of a file. That is for room and speed
// alone: the kernel writes such pages back before a direct read, and drops them after a direct write.
func dropCache(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
