//go:build !linux

package transfer

import (
	"errors"
	"io/fs"
	"os"

	"github.com/volkit/volkit/manager"
)

func createUnnamed(string) (*os.File, error)             { return nil, errors.ErrUnsupported }
func giveName(*os.File, string) error                    { return errors.ErrUnsupported }
func roomAt(string) (room, error)                        { return room{}, errors.ErrUnsupported }
func taken(info fs.FileInfo) int64                       { return info.Size() }
func withBind(manager.Mount, string, func() error) error { return errors.ErrUnsupported }
