package capability

import (
	"errors"
	"fmt"
	"strings"
)

// Causes that callers can test for with errors.Is. A No gives errors.ErrUnsupported.
var (
	// ErrUnknownClass means that no class has the name, that it is another driver's, or that no one class is the default.
	ErrUnknownClass = errors.New("unknown class")
	// ErrUnknownFeature means that a name is not among Features.
	ErrUnknownFeature = errors.New("unknown feature")
	// ErrUnreachable means that the driver could not be asked. A later try may work.
	ErrUnreachable = errors.New("capability unknown")
)

// Err returns nil if the operation may go on. Otherwise its error has the reason, and wraps
// errors.ErrUnsupported for a No or ErrUnreachable for a driver that could not be asked.
func (a Answer) Err() error {
	switch {
	case a.cause != nil:
		return refusalError{a.Reason, a.cause}
	case a.Verdict == No:
		return fmt.Errorf("%w: %s", errors.ErrUnsupported, strings.Replace(a.Reason, errors.ErrUnsupported.Error()+": ", "", 1))
	case a.Unreachable:
		return fmt.Errorf("%w: %s", ErrUnreachable, strings.TrimSuffix(a.Reason, orDescribe))
	}
	return nil
}

// refusalError is a No that also wraps what the driver would have said to the call.
type refusalError struct {
	reason string
	cause  error
}

func (r refusalError) Error() string   { return r.reason }
func (r refusalError) Unwrap() []error { return []error{errors.ErrUnsupported, r.cause} }
