package manifest

import (
	"fmt"
	"strings"
)

// A parsed value takes some 200 bytes however short its text, so MaxSize alone does not bound memory.
// One call may have freeValues, and one more for each bytesPerValue of its text.
const (
	freeValues    = 250_000
	bytesPerValue = 8
)

var tooDense = fmt.Sprintf("the manifests are denser than the limit of %d values plus one for each %d bytes: "+
	"leave out those that are not about storage", freeValues, bytesPerValue)

// otherBreaks are the line ends that YAML has beside "\n".
var otherBreaks = strings.NewReplacer("\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// countValues returns at least the number of nodes and comments that parsing text would build, without
// building any: the YAML library has no limit of its own. It stops once that passes limit.
func countValues(text string, limit int) int {
	c := counter{text: otherBreaks.Replace(text), values: documentValues, keyColumn: -1}
	for c.pos < len(c.text) && c.values <= limit {
		c.token()
	}
	return c.values
}

const (
	documentValues = 2 // the document and its root
	pairValues     = 2
)

// counter counts the places that punctuation makes for values. It follows YAML
// only as far as it takes to know which punctuation is inside a scalar or a comment.
type counter struct {
	text      string
	pos       int
	lineStart int
	values    int
	brackets  []byte // of the open flow collections
	indents   []int  // the columns of the open block collections
	keyColumn int    // where a key on this line would start, or -1
}

// at returns a byte ahead of pos. The text ends in line breaks.
func (c *counter) at(offset int) byte {
	if c.pos+offset >= len(c.text) {
		return '\n'
	}
	return c.text[c.pos+offset]
}

func isBlank(b byte) bool { return b == ' ' || b == '\t' || b == '\n' }

func (c *counter) column() int  { return c.pos - c.lineStart }
func (c *counter) inFlow() bool { return len(c.brackets) > 0 }

func (c *counter) indent() int {
	if len(c.indents) == 0 {
		return -1
	}
	return c.indents[len(c.indents)-1]
}

func (c *counter) advance() {
	if c.at(0) == '\n' {
		c.lineStart = c.pos + 1
		c.keyColumn = -1
	}
	c.pos++
}

func (c *counter) skipWhile(match func(byte) bool) {
	for c.pos < len(c.text) && match(c.text[c.pos]) {
		c.advance()
	}
}

func (c *counter) skipLine() { c.skipWhile(func(b byte) bool { return b != '\n' }) }

func (c *counter) atDocumentMarker() bool {
	if c.column() != 0 || !isBlank(c.at(3)) {
		return false
	}
	return strings.HasPrefix(c.text[c.pos:], "---") || strings.HasPrefix(c.text[c.pos:], "...")
}

func (c *counter) token() {
	b := c.at(0)
	switch {
	case isBlank(b):
		c.advance()
		return
	case b == '#', b == '%' && c.column() == 0:
		c.values++
		c.skipLine()
		return
	case c.atDocumentMarker():
		c.values += documentValues
		c.indents = nil
		c.pos += len("---")
		return
	}
	if !c.inFlow() {
		for c.indent() > c.column() {
			c.indents = c.indents[:len(c.indents)-1]
		}
		if c.keyColumn < 0 {
			c.keyColumn = c.column()
		}
	}
	switch {
	case strings.IndexByte("[]{},", b) >= 0, c.inFlow() && (b == '?' || b == ':'):
		c.flowIndicator(b)
	case (b == '-' || b == '?' || b == ':') && isBlank(c.at(1)):
		c.blockIndicator(b)
	case b == '"', b == '\'':
		c.skipQuoted(b)
	case b == '|', b == '>':
		c.skipBlockScalar()
	case b == '&', b == '*':
		c.pos++
		c.skipWhile(func(b byte) bool { return !isBlank(b) && strings.IndexByte("?:,]}", b) < 0 })
	case b == '!':
		c.skipWhile(func(b byte) bool { return !isBlank(b) })
	default:
		c.skipPlain()
	}
}

func (c *counter) flowIndicator(b byte) {
	c.pos++
	if b == '[' || b == '{' {
		c.brackets = append(c.brackets, b)
	}
	if !c.inFlow() {
		return
	}
	inMapping := c.brackets[len(c.brackets)-1] == '{'
	startsPair := b == '?' || b == ':'
	switch {
	case b == ']', b == '}':
		c.brackets = c.brackets[:len(c.brackets)-1]
	case inMapping && startsPair: // counted with the brace or the comma before it
	case inMapping, startsPair:
		c.values += pairValues
	default:
		c.values++
	}
}

func (c *counter) blockIndicator(b byte) {
	if b == '-' {
		c.values++
	} else {
		c.values += pairValues
	}
	if !c.inFlow() && c.keyColumn > c.indent() {
		c.indents = append(c.indents, c.keyColumn)
	}
	c.keyColumn = -1
	c.pos++
}

// skipQuoted takes a doubled single quote for the end of one scalar and the start of another.
func (c *counter) skipQuoted(quote byte) {
	c.pos++
	for c.pos < len(c.text) && c.at(0) != quote {
		if quote == '"' && c.at(0) == '\\' {
			c.pos++
		}
		c.advance()
	}
	c.pos++
}

func (c *counter) skipBlockScalar() {
	for {
		c.skipLine()
		c.skipWhile(isBlank)
		if c.pos >= len(c.text) || c.column() <= max(c.indent(), 0) {
			return
		}
	}
}

func (c *counter) skipPlain() {
	c.pos++
	for c.pos < len(c.text) {
		b := c.at(0)
		switch {
		case b == ':' && isBlank(c.at(1)), c.inFlow() && strings.IndexByte(",?[]{}", b) >= 0:
			return
		case !isBlank(b):
			c.pos++
			continue
		}
		c.skipWhile(isBlank)
		if c.at(0) == '#' || c.atDocumentMarker() || !c.inFlow() && c.column() <= c.indent() {
			return
		}
	}
}
