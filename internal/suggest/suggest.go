// Package suggest finds the name that a mistyped one probably meant.
package suggest

import (
	"fmt"
	"strings"
)

// maxWord bounds the cost of one comparison. Nobody types a longer name.
const maxWord = 256

// Hint is the way out to offer for an unknown word: `did you mean "name"?` if a name is near, or else otherwise.
func Hint(word string, among []string, otherwise string) string {
	near := Nearest(word, among)
	if near == "" {
		return otherwise
	}
	return fmt.Sprintf("did you mean %q?", near)
}

// Nearest returns the name that is fewest edits from word, ignoring letter case, or "" if none is near.
// Near is one edit for every three bytes of word, at least one and at most three; swapping two neighbours
// is one edit. Of equally near names the least wins, so their order does not matter.
func Nearest(word string, among []string) string {
	if word == "" || len(word) > maxWord {
		return ""
	}
	word = strings.ToLower(word)
	best, limit := "", min(max(len(word)/3, 1), 3)
	for _, name := range among {
		if name == "" || len(name) > len(word)+limit {
			continue
		}
		if d := distance(word, strings.ToLower(name), limit); d < limit || d == limit && (best == "" || name < best) {
			best, limit = name, d
		}
	}
	return best
}

// distance counts the edits from a to b, or gives limit+1 if there are more. A small limit keeps it linear.
func distance(a, b string, limit int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch gap := max(len(a)-len(b), len(b)-len(a)); {
	case gap > limit:
		return limit + 1
	case a == "" || b == "":
		return gap
	case limit == 0:
		return 1
	}
	limit--
	d := min(distance(a[1:], b[1:], limit), distance(a[1:], b, limit), distance(a, b[1:], limit))
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		d = min(d, distance(a[2:], b[2:], limit))
	}
	return d + 1
}
