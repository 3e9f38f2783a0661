package thread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Spare runs f on a thread that then ends. That cannot be the first, which never does, and for which /proc/self stands.
func Spare(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f()
			return
		}
		defer runtime.UnlockOSThread()
		done <- Spare(f)
	}()
	return <-done
}
