//go:build !linux

package transfer

import (
	"errors"
	"os"
	"os/exec"
)

func createUnnamed(string) (*os.File, error)        { return nil, errors.ErrUnsupported }
func giveName(*os.File, string) error               { return errors.ErrUnsupported }
func startWithBind(*exec.Cmd, string, string) error { return errors.ErrUnsupported }
