// Package obstacle has the errors that name what is in an operation's way, so that a higher layer which knows more of that can give better advice.
package obstacle

import "fmt"

// HolderError names a holder that must go first.
type HolderError struct {
	Workload, Name string
	// Why follows the holder's name, as in "has the volume".
	Why string
}

func (h HolderError) Error() string { return h.Advise("release it first") }

// Advise is Error with another way out.
func (h HolderError) Advise(wayOut string) string {
	return fmt.Sprintf("holder %q %s; %s", h.Workload+"/"+h.Name, h.Why, wayOut)
}

// MissingClassError has a name that no class of a kind has.
type MissingClassError struct {
	Kind, Name string
	// Hint says what may have been meant.
	Hint string
}

func (c MissingClassError) Error() string {
	return fmt.Sprintf("there is no %s %.256q: %s", c.Kind, c.Name, c.Hint)
}
