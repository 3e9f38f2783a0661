//go:build !linux

package transfer

import (
	"errors"
	"os"

	"github.com/volkit/volkit/manager"
)

func createUnnamed(string) (*os.File, error)             { return nil, errors.ErrUnsupported }
func giveName(*os.File, string) error                    { return errors.ErrUnsupported }
func withBind(manager.Mount, string, func() error) error { return errors.ErrUnsupported }
