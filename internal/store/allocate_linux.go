package store

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a range of the file blocks of its own, where the filesystem can.
func allocate(f *os.File, from, to int64) error {
	for {
		err := unix.Fallocate(int(f.Fd()), 0, from, to-from)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
