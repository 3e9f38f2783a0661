package mount

import (
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What to ask statmount(2) for. x/sys has the call's number but not its types.
const (
	statmountSuperblock = 0x1
	statmountMount      = 0x2
	statmountRoot       = 0x8
	statmountOptions    = 0x80 // Linux 6.11
)

// listmountRoot stands for the root mount in listmount(2).
const listmountRoot = ^uint64(0)

// mountIDRequest is struct mnt_id_req.
type mountIDRequest struct {
	size  uint32
	_     uint32
	id    uint64
	param uint64
}

// statmountReply is struct statmount without its strings, for which every look would have to grow its stack.
type statmountReply struct {
	_       [4]byte
	options uint32
	mask    uint64
	_       [8]byte
	magic   uint64
	sbFlags uint32
	_       [20]byte
	tableID uint32
	_       [4]byte
	attr    uint64
	_       [32]byte
	root    uint32
	_       [404]byte
}

// statmountTextReply has room for one string.
type statmountTextReply struct {
	statmountReply
	text [1024]byte
}

func (r *statmountReply) readOnly() bool {
	return r.attr&unix.MOUNT_ATTR_RDONLY != 0 || r.sbFlags&unix.MS_RDONLY != 0
}

func statmount[Reply statmountReply | statmountTextReply](id, mask uint64, reply *Reply) error {
	req := mountIDRequest{size: unix.MNT_ID_REQ_SIZE_VER0, id: id, param: mask}
	_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, uintptr(unsafe.Pointer(&req)), uintptr(unsafe.Pointer(reply)), unsafe.Sizeof(*reply), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// showsWholeFilesystem says that a mount's root is its filesystem's.
func showsWholeFilesystem(id uint64) bool {
	var r statmountTextReply
	return statmount(id, statmountRoot, &r) == nil && r.root < uint32(len(r.text)) && unix.ByteSliceToString(r.text[r.root:]) == "/"
}

// everySubmount says that ok is certain to hold for every mount beneath a mount, at any depth.
func everySubmount(id uint64, ok func(id uint64) bool) bool {
	req := mountIDRequest{size: unix.MNT_ID_REQ_SIZE_VER0, id: id}
	var ids [64]uint64
	for {
		n, _, errno := unix.Syscall6(unix.SYS_LISTMOUNT, uintptr(unsafe.Pointer(&req)), uintptr(unsafe.Pointer(&ids)), uintptr(len(ids)), 0, 0, 0)
		if errno != 0 {
			return false
		}
		for _, sub := range ids[:n] {
			if !ok(sub) {
				return false
			}
		}
		if int(n) < len(ids) {
			return true
		}
		req.param = ids[n-1]
	}
}

// filesystemOptions returns the options of a mount's filesystem, if the kernel tells them.
func filesystemOptions(id uint64) []string {
	var r statmountTextReply
	if statmount(id, statmountOptions, &r) != nil || r.mask&statmountOptions == 0 || r.options >= uint32(len(r.text)) {
		return nil
	}
	return strings.Split(unix.ByteSliceToString(r.text[r.options:]), ",")
}

// statxGivesUniqueIDs is false on an old kernel, and under a filter that denies statx.
func statxGivesUniqueIDs() bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, "/proc", statxFlags, unix.STATX_MNT_ID_UNIQUE, &stat)
	return err == nil && stat.Mask&unix.STATX_MNT_ID_UNIQUE != 0
}

// uniqueMountID turns an id of the mount table into one that statmount takes, by a look at every mount.
func uniqueMountID(tableID uint64) (unique uint64, found bool) {
	everySubmount(listmountRoot, func(id uint64) bool {
		var r statmountReply
		if statmount(id, statmountMount, &r) == nil && uint64(r.tableID) == tableID {
			unique = id
			found = true
		}
		return !found
	})
	return unique, found
}
