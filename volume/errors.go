package volume

import (
	"errors"
	"fmt"
)

// Causes that callers can test for with errors.Is. A step that a plugin lacks gives errors.ErrUnsupported.
var (
	// ErrInvalid means that the request must be corrected.
	ErrInvalid = errors.New("invalid request")
	// ErrOutOfRange is the ErrInvalid with which a plugin refuses a size that it cannot serve. It wraps that, and reads the same.
	ErrOutOfRange = fmt.Errorf("%w", ErrInvalid)
	// ErrNotFound means that the volume, or something else that was named, does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the request cannot stand beside what exists or is in use.
	ErrConflict = errors.New("conflict")
	// ErrExhausted means that the node or the storage has no room.
	ErrExhausted = errors.New("no room")
	// ErrUnavailable means that the driver could not be reached, or did not answer.
	ErrUnavailable = errors.New("driver unavailable")
	// ErrPending means that an earlier call on the volume is still running.
	ErrPending = errors.New("an earlier call is still running")
)

// Error is a failed operation, with what a caller needs to decide its next move.
// When errors wrap each other, the outermost Error speaks for all.
type Error struct {
	// Op and Subject say what was tried, and on what. Both may be empty.
	Op      string
	Subject string
	Err     error
	// NoEffect says that the operation certainly did nothing, so nothing has to be undone.
	NoEffect bool
	// Permanent says that the same request will fail again until something is corrected.
	Permanent bool
}

// Error returns the operation, the subject and the cause.
func (e *Error) Error() string {
	switch {
	case e.Op == "":
		return fmt.Sprint(e.Err)
	case e.Subject == "":
		return fmt.Sprintf("%s: %v", e.Op, e.Err)
	}
	return fmt.Sprintf("%s %q: %v", e.Op, e.Subject, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Refuse marks err as a step that did nothing and that a retry will not help. It keeps nil.
func Refuse(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Err: err, NoEffect: true, Permanent: true}
}

// Postpone marks err as a step that did nothing and may work later. It keeps nil.
func Postpone(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Err: err, NoEffect: true}
}

// MayHaveHappened reports whether the step that failed with err may have had an effect, or may yet have one.
func MayHaveHappened(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return err != nil && (!ok || !e.NoEffect)
}

// Retryable reports whether repeating the step that failed with err can help.
func Retryable(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return err != nil && (!ok || !e.Permanent)
}
