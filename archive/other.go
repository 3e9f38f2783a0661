//go:build !linux

package archive

import (
	"context"
	"errors"
	"io"
)

func write(context.Context, io.Writer, string, Options) error   { return errors.ErrUnsupported }
func extract(context.Context, io.Reader, string, Options) error { return errors.ErrUnsupported }
