//go:build !linux

package mounttest

import (
	"errors"
	"fmt"
)

func isolate() error { return isolated() }

func isolated() error { return fmt.Errorf("real mounts need Linux: %w", errors.ErrUnsupported) }

func newKernel(string) (Machine, func() error) { panic("unreachable: no process is isolated here") }
