package mount

import (
	"context"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

var _ Locator = (*kernel)(nil)

func (k *kernel) Locate(ctx context.Context, path string) (Location, error) {
	location, err := atPath(ctx, k, "locate", path, k.locate)
	return location, pathError("locate", path, err)
}

func (k *kernel) locate(path string) (Location, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); isDead(err) { // or it would pass for missing, and so for a part of the filesystem above
		return Location{}, fmt.Errorf("%w: %w", ErrDead, err)
	}
	path, rest := resolvePart(path)
	if path == "" {
		return Location{}, unix.ELOOP
	}
	// Asking for a directory sets off an automount, as a bind would.
	if fd, err := openAt(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY); err == nil {
		defer closeFD(fd)
	}
	location := Location{Path: filepath.Join(path, rest), MountPoint: path}
	var s sight
	for {
		if err := k.look(location.MountPoint, unix.AT_SYMLINK_NOFOLLOW, &s); err != nil {
			return Location{}, err
		}
		if s.mounted || location.MountPoint == "/" {
			break
		}
		location.MountPoint = filepath.Dir(location.MountPoint)
	}
	location.FSType = s.local
	if kind := s.kind(); kind != Directory && kind != File {
		return location, nil // opening a device or a pipe has effects
	}
	var err error
	switch s.local {
	case "xfs":
		location.ID, err = xfsUUID(location.MountPoint)
	case "ext4", "btrfs", "zfs":
		location.ID, err = filesystemID(path)
	}
	return location, err
}

// filesystemID is for the filesystems that derive statfs's id from what is on their disk. Others use the device's number.
func filesystemID(path string) (string, error) {
	var stat unix.Statfs_t
	if err := again(func() error { return unix.Statfs(path, &stat) }); err != nil {
		return "", err
	}
	return fmt.Sprintf("%08x%08x", uint32(stat.Fsid.Val[0]), uint32(stat.Fsid.Val[1])), nil //nolint:gosec // Only the bits matter.
}

// xfsGeometry is struct xfs_fsop_geom_v4, which has the same layout on every architecture.
type xfsGeometry struct {
	_    [64]byte
	uuid [16]byte
	_    [32]byte
}

// xfsRequest is _IOR('X', number, size).
func xfsRequest(number, size uintptr) uintptr {
	read := uintptr(2 << 30)
	if strings.HasPrefix(runtime.GOARCH, "ppc") || strings.HasPrefix(runtime.GOARCH, "mips") {
		read = 2 << 29
	}
	return read | size<<16 | 'X'<<8 | number
}

// xfsUUID asks by XFS_IOC_FSGEOMETRY_V4, as the request that serves all filesystems needs Linux 6.9.
func xfsUUID(path string) (string, error) {
	fd, err := openAt(unix.AT_FDCWD, path, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer closeFD(fd)
	var geometry xfsGeometry
	request := xfsRequest(124, unsafe.Sizeof(geometry))
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&geometry))) //nolint:gosec // The kernel fills the struct.
	if errno != 0 {
		return "", fmt.Errorf("ask xfs for its UUID: %w", errno)
	}
	return hex.EncodeToString(geometry.uuid[:]), nil
}
