package csiserve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/volume"
)

// codeOf gives a code that callers take for a refusal only to an error that had no effect.
func codeOf(err error, e effect) codes.Code {
	doubt, permanent := e != looks && volume.MayHaveHappened(err), !volume.Retryable(err)
	switch {
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, volume.ErrPending):
		return codes.Aborted
	case errors.Is(err, volume.ErrUnavailable):
		return codes.Unavailable
	case doubt:
		return codes.Internal
	case errors.Is(err, volume.ErrExhausted):
		return codes.ResourceExhausted
	case errors.Is(err, volume.ErrNotFound):
		return codes.NotFound
	case errors.Is(err, volume.ErrConflict) && permanent && e == makes:
		return codes.AlreadyExists
	case errors.Is(err, volume.ErrConflict):
		return codes.FailedPrecondition
	case errors.Is(err, errors.ErrUnsupported):
		return codes.Unimplemented
	case errors.Is(err, fs.ErrPermission) && permanent:
		return codes.PermissionDenied
	case errors.Is(err, volume.ErrOutOfRange):
		return codes.OutOfRange
	case errors.Is(err, volume.ErrInvalid), permanent && !volume.MayHaveHappened(err):
		return codes.InvalidArgument
	case e != looks:
		return codes.FailedPrecondition // CSI's one code for "nothing happened, try later"
	}
	return codes.Internal
}

// issued checks the id of something that the plugin says it has made.
func issued(id string) error {
	if id == "" || len(id) > volume.MaxHandleSize {
		return fmt.Errorf("the plugin gave no id of 1 to %d bytes", volume.MaxHandleSize)
	}
	return nil
}

// unlessGone drops "not found", which CSI counts as success for an inverse.
func (s *server) unlessGone(id string, err error) error {
	if !errors.Is(err, volume.ErrNotFound) {
		return err
	}
	s.Host.Log().Info("took what is unknown for gone", slog.String("handle", id))
	return nil
}
