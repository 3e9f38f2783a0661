//go:build !linux

package engine

import "errors"

// Uses needs Linux.
type Uses struct{}

// Look gives errors.ErrUnsupported.
func Look(string) (*Uses, error) { return nil, errors.ErrUnsupported }

// Mounted reports true.
func (*Uses) Mounted(string) bool { return true }

// Touched reports true.
func (*Uses) Touched(string) bool { return true }
