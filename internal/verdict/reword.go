package verdict

import "strings"

// Reword returns err with a part of its text replaced. Its causes and verdicts stay.
func Reword(err error, from, to string) error {
	return rewordedError{err, strings.ReplaceAll(err.Error(), from, to)}
}

type rewordedError struct {
	err  error
	text string
}

func (r rewordedError) Error() string { return r.text }
func (r rewordedError) Unwrap() error { return r.err }
