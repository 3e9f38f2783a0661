package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// screen is stdout or stderr. Only raw lets a control character through.
type screen struct {
	w                io.Writer
	terminal, colour bool

	mu      sync.Mutex
	pending bool // a progress line is showing
	failed  error
}

func newScreen(w io.Writer) *screen {
	f, ok := w.(*os.File)
	terminal := ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
	return &screen{w: w, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

func (s *screen) raw(text string) { s.put(text, false) }

func (s *screen) put(text string, pending bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending {
		text = "\r\x1b[K" + text
	}
	_, err := io.WriteString(s.w, text)
	s.pending, s.failed = pending, cmp.Or(s.failed, err)
}

func (s *screen) linef(format string, args ...any) { s.raw(clean(fmt.Sprintf(format, args...)) + "\n") }

// message prints text that may have several lines. The later ones are indented, so that none can pass for ours.
func (s *screen) message(text string) {
	indent := ""
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		if line != "" {
			s.linef("%s%s", indent, strings.TrimLeft(line, "\t"))
		}
		indent = "  "
	}
}

// Write takes one entry of the log, whose fields are JSON in either format.
func (s *screen) Write(entry []byte) (int, error) {
	s.linef("%s", cleanJSON(strings.TrimSuffix(string(entry), "\n")))
	return len(entry), nil
}

// clean shows what a terminal would act on, or what reorders text, as escapes.
func clean(text string) string {
	return escape(text, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// cleanJSON is clean for JSON, whose encoders leave some control characters as they are.
func cleanJSON(text string) string {
	return escape(text, func(r rune) string {
		if r == '\n' { // only between values
			return "\n"
		}
		return fmt.Sprintf(`\u%04x`, r)
	})
}

func escape(text string, as func(rune) string) string {
	var b strings.Builder
	for _, r := range text { // bad UTF-8 comes as the replacement character
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			b.WriteString(as(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// columns is how many a text takes on a terminal.
func columns(text string) int {
	n := utf8.RuneCountInString(text)
	for _, r := range text {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n++
		} else if unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
			n--
		}
	}
	return n
}

// colourOf returns the colour of a word that answers a question or names a state, or else 0.
func colourOf(word string) int {
	const red, green, yellow = 31, 32, 33
	switch word {
	case "yes", "ok", "ready":
		return green
	case "unknown", "warning", "acquiring", "releasing", "creating", "deleting", "expanding":
		return yellow
	case "no", "problem", "broken", "hung", "down", "damaged", "FAILED":
		return red
	}
	return 0
}

const gap = 2

// table aligns rows, of which the first is the heading.
func (s *screen) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	last := len(widths) - 1 // it is not padded, so one long cell there costs no more than its own row
	for _, row := range rows {
		for i := range row {
			row[i] = clean(row[i])
			widths[i] = max(widths[i], columns(row[i]))
		}
	}
	var b strings.Builder
	for _, row := range rows {
		line := ""
		for i, cell := range row {
			pad := ""
			if i < last {
				pad = strings.Repeat(" ", widths[i]-columns(cell)+gap)
			}
			if code := colourOf(cell); s.colour && code != 0 {
				cell = fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, cell)
			}
			line += cell + pad
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	s.raw(b.String())
}

// size writes bytes for people, to three digits.
func size(bytes int64) string {
	value, unit := float64(bytes), 0
	for ; value >= 999.5; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.3g%s", value, []string{"B", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}[unit])
}
