package socket

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// ownerOnly sets the mode that bind will give the socket's file, so that it is never open to others.
func ownerOnly(_, _ string, c syscall.RawConn) error {
	var chmod error
	err := c.Control(func(fd uintptr) { chmod = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmod)
}

// reach returns an address for path that fits a socket's, and is valid until done is called.
func reach(path string) (address string, done func(), _ error) {
	if len(path) <= maxPath {
		return path, func() {}, nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)), func() { _ = dir.Close() }, nil
}
