package mount

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// lookFromParent is lookInTable for a mount that no path can open. Once an NFS client has seen that
// the directory which it mounted is deleted, every lookup of it gives ESTALE, except that of umount(2).
func (k *kernel) lookFromParent(path string, s *sight) error {
	dir, name := filepath.Split(path)
	fd, err := openAt(unix.AT_FDCWD, dir, unix.O_PATH)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	var parent sight
	if err := k.lookAtFD(fd, true, &parent); err != nil {
		return err
	}
	point := filepath.Join(parent.path, name)
	for _, m := range parent.table.byID[parent.mountID].visible(nil) {
		if m.Path == point {
			*s = sight{mountID: m.id, mounted: true, readOnly: m.readOnly, stale: true, table: parent.table, path: point}
			s.stat.Mode, err = coveredType(dir, name)
			return err
		}
	}
	return unix.ESTALE
}

// coveredType tells a directory from a file by the entry of the mount point, which is of its mount's kind.
func coveredType(dir, name string) (uint16, error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() == name && entry.IsDir() {
			return unix.S_IFDIR, nil
		}
	}
	return unix.S_IFREG, err
}

// checkNotDeleted asks an NFS server about the file at fd. While a Linux server has a deleted
// directory in its cache, statfs succeeds there, though nothing can be written.
func checkNotDeleted(fd int) error {
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_NLINK, &stat)
	if err == nil && stat.Nlink == 0 {
		return unix.ESTALE
	}
	return err
}
