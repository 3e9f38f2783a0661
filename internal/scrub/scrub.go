// Package scrub keeps secrets, mount options and attribute values out of text that a driver
// or helper wrote, since they like to echo their input.
package scrub

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	mask = "[redacted]"
	// Shorter values, such as "true" and "ext4", would blank out ordinary words.
	minValue = 8
	// maxText bounds a message, which is logged and stored.
	maxText = 4 << 10
)

// List is a set of strings to hide. The zero value is empty and ready to use.
type List struct{ words []string }

// Secrets hides every value, however short.
func (l *List) Secrets(secret map[string]string) {
	for _, v := range secret {
		l.add(v)
		l.add(strings.TrimSpace(v))
		if len(v) >= minValue/2 {
			l.add(base64.StdEncoding.EncodeToString([]byte(v)))
		}
	}
}

// Values hides the values that are long enough to be told from ordinary words.
func (l *List) Values(values map[string]string) {
	for _, v := range values {
		l.addLong(v)
	}
}

// Options hides mount options, and the values in them, by the rule of Values.
func (l *List) Options(options []string) {
	for _, list := range options {
		l.addLong(list)
		for option := range strings.SplitSeq(list, ",") {
			l.addLong(option)
			_, value, _ := strings.Cut(option, "=")
			l.addLong(value)
		}
	}
}

func (l *List) addLong(v string) {
	if len(v) >= minValue {
		l.add(v)
	}
}

// add also takes the spellings that %q, JSON and URLs give to v.
func (l *List) add(v string) {
	if v == "" {
		return
	}
	quoted := strconv.Quote(v)
	l.words = append(l.words, v, quoted[1:len(quoted)-1], url.QueryEscape(v))
	if j, err := json.Marshal(v); err == nil {
		l.words = append(l.words, string(j[1:len(j)-1]))
	}
}

// Text returns text with everything on the list masked, cut to a bounded length.
func (l *List) Text(text string) string {
	slices.SortFunc(l.words, cmp.Compare)
	l.words = slices.Compact(l.words)
	// Mark first and replace afterwards, so that values which overlap are both hidden whole.
	hidden := make([]bool, min(len(text), maxText))
	for _, word := range l.words {
		window := text[:min(len(text), maxText+len(word)-1)]
		for from, marked := 0, 0; ; from++ {
			i := strings.Index(window[from:], word)
			if i < 0 {
				break
			}
			from += i
			for marked = max(marked, from); marked < min(from+len(word), len(hidden)); marked++ {
				hidden[marked] = true
			}
		}
	}
	var out strings.Builder
	for i, hide := range hidden {
		if !hide {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(mask)
		}
	}
	if len(text) > maxText {
		out.WriteString("...")
	}
	return strings.ToValidUTF8(out.String(), "?")
}

// Error returns err itself if its text is clean. Otherwise it returns an error with clean
// text that still answers errors.Is, but cannot be unwrapped to the original.
func (l *List) Error(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if clean := l.Text(text); clean != text {
		return &scrubbedError{text: clean, is: func(target error) bool { return errors.Is(err, target) }}
	}
	return err
}

type scrubbedError struct {
	text string
	is   func(error) bool // a closure, so that not even %#v reaches the original
}

func (e *scrubbedError) Error() string        { return e.text }
func (e *scrubbedError) Is(target error) bool { return e.is(target) }
