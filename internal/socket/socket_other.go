//go:build !linux

package socket

import "syscall"

// ownerOnly has nothing to do where a socket has no mode before it is bound.
func ownerOnly(_, _ string, _ syscall.RawConn) error { return nil }

func reach(path string) (address string, done func(), _ error) { return path, func() {}, nil }
