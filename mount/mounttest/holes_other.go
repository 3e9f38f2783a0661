//go:build !linux && !darwin

package mounttest

import "os"

func skipHole(_ *os.File, offset int64) (int64, error) { return offset, nil }
