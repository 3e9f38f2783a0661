package mount

import (
	"context"
	"unsafe"

	"golang.org/x/sys/unix"
)

var _ Trimmer = (*kernel)(nil)

// ioctlTrim is FITRIM, which is the same on every architecture.
const ioctlTrim = 0xc0185879

// trimRange is struct fstrim_range.
type trimRange struct{ start, length, minLength uint64 }

func (k *kernel) Trim(ctx context.Context, req TrimRequest) error {
	if req.Offset < 0 || req.Length <= 0 {
		return pathError("trim", req.Path, invalid("the range is empty"))
	}
	span := &trimRange{start: uint64(req.Offset), length: uint64(req.Length)}
	return k.change(ctx, "trim", req.Path, func(path string) error {
		return k.onMountPoint(path, func(fd int) error {
			finishDeletions(fd)
			// Blocks are free only once the journal has their release.
			if err := unix.Syncfs(fd); err != nil {
				return err
			}
			_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlTrim, uintptr(unsafe.Pointer(span))) //nolint:gosec // The kernel reads the struct.
			if errno != 0 {
				return errno
			}
			return nil
		})
	})
}

// xfsEOFBlocks is struct xfs_fs_eofblocks.
type xfsEOFBlocks struct {
	version, flags uint32
	_              [120]byte
}

// finishDeletions waits for the worker in which xfs frees a deleted file's blocks, as XFS_IOC_FREE_EOFBLOCKS does and a sync does not.
func finishDeletions(fd int) {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil || stat.Type != unix.XFS_SUPER_MAGIC {
		return
	}
	all := &xfsEOFBlocks{version: 1}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), xfsRequest(58, unsafe.Sizeof(*all)), uintptr(unsafe.Pointer(all))) //nolint:gosec // The kernel reads the struct.
}
