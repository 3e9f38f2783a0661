//go:build !linux

package image

import (
	"context"
	"errors"
	"os"
)

// Without Linux there is no mount.Disks, and every call fails before it gets here.

func shows(string, string) bool                                    { return false }
func claimed(string) (bool, error)                                 { return false, errors.ErrUnsupported }
func syncFilesystem(string, string) error                          { return errors.ErrUnsupported }
func reflink(_, _ *os.File) error                                  { return errors.ErrUnsupported }
func copySparse(context.Context, *os.File, *os.File, *meter) error { return errors.ErrUnsupported }
func preallocate(context.Context, string, int64) error             { return errors.ErrUnsupported }
func nextData(string, int64) (int64, bool)                         { return 0, false }
