//go:build !linux

package bytelock

import (
	"errors"
	"os"
)

func lock(*os.File, string, Mode) error { return errors.ErrUnsupported }

func unlock(*os.File) {}
