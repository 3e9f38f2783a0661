// Package rootdir makes a root directory, and says what is wrong with one that cannot be used.
package rootdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// Remount is the way out for a root whose filesystem has failed.
const Remount = "see dmesg for the cause, stop the workloads, unmount what is under the root, detach the loop devices of its images (losetup -d), " +
	"unmount the filesystem and mount it afresh, then reconcile"

// Make creates root unless it exists.
func Make(root string) error {
	err := os.MkdirAll(root, 0o750)
	if err == nil {
		return nil
	}
	// MkdirAll gives "file exists" for whatever it cannot look at, and drops the reason.
	if inTheWay, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrExist) {
		_, statErr := os.Stat(inTheWay.Path)
		if errors.Is(statErr, fs.ErrNotExist) {
			return fmt.Errorf("%s is a link to nothing: mount or make what it leads to", inTheWay.Path)
		}
		if statErr != nil {
			err = statErr
		}
	}
	if Failed(err) {
		return Explain(err)
	}
	return fmt.Errorf("the root must be a writable directory: %w", err)
}

// Failed reports whether err is that of a filesystem which has shut down, or has lost its server.
func Failed(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ESTALE)
}

// Explain adds the cause and the way out to an error for which Failed holds.
func Explain(err error) error {
	return fmt.Errorf("the root's filesystem has failed or shut down: %w; %s", err, Remount)
}
