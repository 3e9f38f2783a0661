package mount

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// lostAndFound is a directory that mkfs and fsck make.
const lostAndFound = "lost+found"

// giveIfEmpty changes the owner of what fd holds, if that is an empty directory and there is an owner to give it to.
func giveIfEmpty(fd int, owner *Owner) error {
	if owner == nil {
		return nil
	}
	var stat unix.Stat_t
	if err := fstat(fd, &stat); err != nil {
		return err
	}
	hasUser := owner.UID < 0 || owner.UID == int64(stat.Uid)
	hasGroup := owner.GID < 0 || owner.GID == int64(stat.Gid)
	if !isDir(&stat) || hasUser && hasGroup {
		return nil
	}
	empty, err := isUnused(fd)
	if err != nil || !empty {
		return err
	}
	err = again(func() error { return unix.Fchownat(fd, "", int(owner.UID), int(owner.GID), unix.AT_EMPTY_PATH) })
	if !isAny(err, unix.EPERM, unix.EACCES, unix.EOPNOTSUPP, unix.ENOSYS, unix.EINVAL) {
		return err
	}
	if hasUser || stat.Mode&0o007 == 0o007 { // the user can write as it is
		return nil
	}
	return fmt.Errorf("%w: the filesystem does not let its empty directory be given to user %d (%s): set the owner on its server, or in its mount options",
		errors.ErrUnsupported, owner.UID, err.Error())
}

// isUnused reports whether a directory holds nothing, or only a lost+found that is empty.
// One that this process may not read, as on an export that squashes root, is somebody's.
func isUnused(dir int) (bool, error) {
	names, err := firstNames(dir, ".")
	if len(names) == 1 && names[0] == lostAndFound {
		names, err = firstNames(dir, lostAndFound)
	}
	if isAny(err, unix.EACCES, unix.ENOTDIR, unix.ELOOP) {
		return false, nil
	}
	return len(names) == 0, err
}

// firstNames returns up to two names from a directory.
func firstNames(parent int, name string) ([]string, error) {
	fd, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close() //nolint:errcheck // Nothing was written.
	names, err := dir.Readdirnames(2)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}
