// Package verdict builds errors that carry the two verdicts of a volume.Error: whether
// the operation may have happened, and whether a retry can help.
package verdict

import (
	"errors"
	"fmt"
	"strings"

	"github.com/volkit/volkit/volume"
)

// Refusef is a request that did nothing and will fail again. cause is the sentinel that callers test for.
func Refusef(cause error, format string, args ...any) error {
	return volume.Refuse(because(cause, fmt.Errorf(format, args...)))
}

// Invalidf is Refusef with volume.ErrInvalid.
func Invalidf(format string, args ...any) error {
	return Refusef(volume.ErrInvalid, format, args...)
}

// Postponef is a request that did nothing and may work later.
func Postponef(cause error, format string, args ...any) error {
	return volume.Postpone(because(cause, fmt.Errorf(format, args...)))
}

// because puts the cause before err, unless err names it already.
func because(cause, err error) error {
	if strings.Contains(err.Error(), cause.Error()+": ") {
		return fmt.Errorf("%.0w%w", cause, err) // wrapped, and not printed
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// Wrap names the operation and its subject, and keeps both verdicts of err. It keeps nil.
func Wrap(op, subject string, err error) error {
	if err == nil {
		return nil
	}
	return &volume.Error{Op: op, Subject: subject, Err: err, NoEffect: !volume.MayHaveHappened(err), Permanent: !volume.Retryable(err)}
}

// NoEffect marks err as having done nothing, and keeps its verdict on retries. It keeps nil.
func NoEffect(err error) error {
	if err == nil {
		return nil
	}
	return &volume.Error{Err: err, NoEffect: true, Permanent: !volume.Retryable(err)}
}

// HadEffect marks err as having changed something, such as a recorded intent, and keeps its verdict on retries. It keeps nil.
func HadEffect(err error) error {
	if err == nil {
		return nil
	}
	return &volume.Error{Err: err, Permanent: !volume.Retryable(err)}
}

// IsAny is errors.Is for several targets.
func IsAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
