//go:build !linux

package csiserve

import "syscall"

// ownerOnly has nothing to do where a socket has no mode before it is bound.
func ownerOnly(_, _ string, _ syscall.RawConn) error { return nil }
