// Package limit checks users' text against the stated limits, before it is stored or sent.
package limit

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Text checks that texts are UTF-8 without NUL, and have at most size bytes together.
// An empty one counts as a byte, so that their number is bounded too. what names them in the error.
func Text(what string, size int, texts ...string) error {
	total := 0
	for _, text := range texts {
		total += max(len(text), 1)
		if total > size {
			return fmt.Errorf("the limit for the %s is %d bytes", what, size)
		}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return fmt.Errorf("the %s must be UTF-8 text without NUL", what)
		}
	}
	return nil
}

// Each is Text for texts that may each have size bytes.
func Each(what string, size int, texts ...string) error {
	for _, text := range texts {
		if err := Text(what, size, text); err != nil {
			return err
		}
	}
	return nil
}
