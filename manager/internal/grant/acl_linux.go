package grant

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

// An ACL is stored in an extended attribute, as a version and then the entries.
const (
	attribute  = "system.posix_acl_access"
	version    = 2
	headerSize = 4
	entrySize  = 8
	// maxSize is the kernel's limit for any attribute.
	maxSize = 64 << 10
)

func readACL(dir string) (acl, error) {
	data := make([]byte, maxSize)
	size, err := unix.Getxattr(dir, attribute, data)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		info, err := os.Stat(dir)
		if err != nil {
			return nil, err
		}
		return fromMode(info.Mode()), nil
	}
	if err != nil {
		return nil, &fs.PathError{Op: "read the ACL of", Path: dir, Err: err}
	}
	list := make(acl, (size-headerSize)/entrySize)
	_, err = binary.Decode(data[headerSize:], binary.LittleEndian, list)
	return list, err
}

func writeACL(dir string, list acl) error {
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, list)
	if err != nil {
		return err
	}
	err = unix.Setxattr(dir, attribute, data, 0)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.E2BIG):
		err = fmt.Errorf("%w: the disk is full, or has no room in one ACL for more users: release another user's holders", err)
	case errors.Is(err, unix.EINVAL):
		err = fmt.Errorf("%w: this user namespace has no such user", err)
	}
	return &fs.PathError{Op: "set the ACL of", Path: dir, Err: err}
}

func ownerOf(dir string) (mount.Owner, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return mount.Owner{}, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	return mount.Owner{UID: int64(stat.Uid), GID: int64(stat.Gid)}, nil
}
