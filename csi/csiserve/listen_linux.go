package csiserve

import (
	"errors"
	"syscall"
)

// ownerOnly sets the mode that bind will give the socket's file, so that it is never open to others.
func ownerOnly(_, _ string, c syscall.RawConn) error {
	var chmod error
	err := c.Control(func(fd uintptr) { chmod = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmod)
}
