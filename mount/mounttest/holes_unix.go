//go:build linux || darwin

package mounttest

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// skipHole returns the first offset, from the given one, that may hold data, or io.EOF.
func skipHole(file *os.File, offset int64) (int64, error) {
	next, err := file.Seek(offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return 0, io.EOF
	case err != nil:
		return offset, nil //nolint:nilerr // The filesystem knows no holes.
	}
	return next, nil
}
