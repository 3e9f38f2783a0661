package manager

import (
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/volume"
)

// Causes that are the manager's own. Its errors also wrap those of packages volume, mount and registry.
var (
	// ErrLocked means that another manager has the root open.
	ErrLocked = store.ErrLocked
	// ErrClosed means that Close was called.
	ErrClosed = store.ErrClosed
	// ErrDamaged means that the state file, or one volume's record in it, is missing or unreadable.
	ErrDamaged = store.ErrDamaged
	// ErrVersion means that the state file has a later format. It is left untouched.
	ErrVersion = store.ErrVersion
	// ErrNotMounted means that a plugin reported success and the kernel does not show the volume.
	ErrNotMounted = errors.New("the volume is not mounted")
	// ErrStillMounted means that a mount is left where teardown needs none.
	ErrStillMounted = errors.New("a mount is left behind")
	// ErrForeignMount means that something else has been mounted in a volume's place.
	ErrForeignMount = errors.New("something else is mounted")
)

func refusef(cause error, format string, args ...any) error {
	return volume.Refuse(fmt.Errorf("%w: %s", cause, fmt.Sprintf(format, args...)))
}

// failure names the operation and its subject, and keeps the verdicts of err.
func failure(op, subject string, err error) error {
	if err == nil {
		return nil
	}
	return &volume.Error{Op: op, Subject: subject, Err: err, NoEffect: !volume.MayHaveHappened(err), Permanent: !volume.Retryable(err)}
}

// harmless marks err as having had no effect, and keeps its verdict on retries.
func harmless(err error) error {
	if err == nil {
		return nil
	}
	return &volume.Error{Err: err, NoEffect: true, Permanent: !volume.Retryable(err)}
}

// owing marks the error of a teardown, which always leaves something changed: the intent stands.
func owing(err error) error {
	if err == nil {
		return nil
	}
	return &volume.Error{Err: err, Permanent: !volume.Retryable(err)}
}

// unanswered reports whether err tells nothing about the volume, as the plugin never got to judge the call.
func unanswered(err error) bool {
	return isAny(err, volume.ErrUnavailable, volume.ErrPending, context.DeadlineExceeded, context.Canceled, ErrClosed)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
