//go:build !linux

package launch

import "errors"

func replaceWith(_, _ []string) error      { return errors.ErrUnsupported }
func inheritedFile(string) (string, error) { return "", errors.ErrUnsupported }
