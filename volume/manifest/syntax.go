package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	textunicode "golang.org/x/text/encoding/unicode"
)

const (
	maxDepth = 100
	// nodeCost is what a value counts towards MaxSize, beside its text, when an alias repeats it.
	nodeCost = 16

	tooDeep    = "nested deeper than the limit of 100 levels"
	unrendered = "this looks like a template that was not rendered: run it through helm template, envsubst or the like first"
)

// documents calls visit with each document of a file, until there is an error.
func (r *reader) documents(data []byte, visit func(*yaml.Node)) {
	text := r.decode(data)
	if r.stopped() {
		return
	}
	r.room += len(text) / bytesPerValue
	values := countValues(text, r.room)
	if values > r.room {
		r.failAt(0, tooDense)
		return
	}
	anchors := map[*yaml.Node]extent{}
	each := func(doc *yaml.Node) {
		if r.measure(doc, 0, anchors); r.err == nil {
			visit(doc)
		}
	}
	docs, jsonLine := r.parseJSON(text)
	if docs != nil {
		for _, doc := range docs {
			each(doc)
		}
		return
	}
	r.room -= values
	for decoder := yaml.NewDecoder(stoppable{r, strings.NewReader(text)}); r.err == nil; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return
		} else if err != nil && r.err == nil {
			r.syntaxError(text, err, jsonLine)
		}
		for _, root := range doc.Content {
			each(root)
		}
	}
}

// stoppable is how the YAML library is stopped in the middle of a document.
type stoppable struct {
	r    *reader
	text io.Reader
}

func (s stoppable) Read(p []byte) (int, error) {
	if s.r.stopped() {
		return 0, s.r.err
	}
	return s.text.Read(p)
}

// decode returns the text as UTF-8 with plain line ends and no byte-order marks.
func (r *reader) decode(data []byte) string {
	// YAML tells UTF-16 by its mark, or by the zero byte of a first character that is ASCII.
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		data = fromUTF16(data, textunicode.LittleEndian)
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		data = fromUTF16(data, textunicode.BigEndian)
	}
	// Files joined by cat have a mark at the start of each.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\n\ufeff", "\n")
	for i, c := range text {
		if c < ' ' && c != '\n' && c != '\t' || c == utf8.RuneError && !strings.HasPrefix(text[i:], "\ufffd") {
			r.failAt(1+strings.Count(text[:i], "\n"), "a control character, or a byte that is not UTF-8: save the file as UTF-8 text")
			break
		}
	}
	return text
}

// fromUTF16 gives a byte that is not UTF-8 where the input is broken, so that decode refuses it.
func fromUTF16(data []byte, order textunicode.Endianness) []byte {
	codec := textunicode.UTF16(order, textunicode.IgnoreBOM)
	text, _ := codec.NewDecoder().Bytes(data) // never fails: it puts U+FFFD for what is broken
	replacement := []byte("\ufffd")
	if !bytes.Contains(text, replacement) {
		return text
	}
	// A U+FFFD that the file really holds encodes back to the same bytes.
	if encoded, _ := codec.NewEncoder().Bytes(text); bytes.Equal(encoded, data) {
		return text
	}
	return bytes.ReplaceAll(text, replacement, []byte{0xff})
}

// parseJSON reads a stream of JSON values, or returns the line at which the text stops being one.
// YAML parsers refuse some JSON: several values in a row, and surrogate pairs.
// It counts its own values, as countValues reads such a stream as YAML would.
func (r *reader) parseJSON(text string) (docs []*yaml.Node, line int) {
	if start := strings.TrimSpace(text); start == "" || start[0] != '{' && start[0] != '[' {
		return nil, 0
	}
	data := []byte(text)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	open, counted := []*yaml.Node{{}}, int64(0)
	values := 0
	for line = 1; len(open) <= maxDepth+2; {
		if values > r.room {
			r.failAt(0, tooDense)
		}
		if r.stopped() {
			return nil, 0
		}
		token, err := decoder.Token()
		line += bytes.Count(data[counted:decoder.InputOffset()], []byte("\n"))
		counted = decoder.InputOffset()
		if errors.Is(err, io.EOF) && len(open) == 1 {
			break
		} else if err != nil {
			return nil, line
		}
		node, parent := &yaml.Node{Kind: yaml.ScalarNode, Line: line}, open[len(open)-1]
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case nil:
			node.Tag = "!!null"
		default:
			node.Tag, node.Style, node.Value = "!!str", yaml.DoubleQuotedStyle, fmt.Sprint(token)
		}
		parent.Content = append(parent.Content, node)
		values++
	}
	r.room -= values
	return open[0].Content, line // if cut short for its depth, measure refuses it
}

var (
	yamlMessage  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	slashComment = regexp.MustCompile(`(?m)^[ \t]*/[/*] `)
	// For these the library counts lines from 0.
	parserProblem = regexp.MustCompile(`^did not find expected (key|node content|'-'|',' or|<document)`)
)

// syntaxError words the YAML library's error. Its messages are fixed texts, but for the one about an anchor.
// They have to be matched: the library gives a syntax error no type, code or line field.
func (r *reader) syntaxError(text string, err error, jsonLine int) {
	m := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1])
	problem := m[2]
	if parserProblem.MatchString(problem) {
		line++
	}
	line = max(line, 1)
	if name, ok := strings.CutPrefix(problem, "unknown anchor '"); ok {
		before, _, _ := strings.Cut(text, "*"+strings.TrimSuffix(name, "' referenced"))
		r.failAt(1+strings.Count(before, "\n"), "an alias names no anchor: put quotes around a value that starts with *")
		return
	}
	if strings.Contains(problem, "max depth") {
		r.failAt(line, tooDeep)
		return
	}
	if comment := slashComment.FindStringIndex(text); comment != nil && strings.Count(text[:comment[0]], "\n") <= line {
		r.failAt(1+strings.Count(text[:comment[0]], "\n"), "neither JSON nor YAML has comments that start with /: remove it")
		return
	}
	if jsonLine > 1 && jsonLine >= line && !strings.Contains(text, "\n---") {
		r.failAt(jsonLine, "not valid JSON here or just above: check the commas, quotes and brackets, and that the file is whole")
		return
	}
	// The library names the start of the construct or the line after the slip, so a likely cause
	// is sought from the line before to the end of the document.
	n := 0
	for content := range strings.Lines(text) {
		rest := strings.TrimLeftFunc(content, unicode.IsSpace)
		indent := content[:len(content)-len(rest)]
		if n++; n < line-1 || strings.HasPrefix(rest, "#") {
			continue
		}
		switch {
		case n > line && strings.HasPrefix(content, "---"):
		case strings.Contains(indent, "\t"):
			r.failAt(n, "a tab in the indentation: YAML is indented with spaces")
		case strings.Trim(indent, " \n") != "":
			r.failAt(n, "a no-break space in the indentation: replace it with a plain space")
		case strings.Contains(rest, ":\u00a0"):
			r.failAt(n, "a no-break space after a colon: replace it with a plain space")
		case strings.HasPrefix(content, "```"):
			r.failAt(n, "a Markdown fence: remove the lines of backticks")
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "{%"), strings.Contains(rest, ": {{"):
			r.failAt(n, unrendered)
		default:
			continue
		}
		break
	}
	r.failAt(line, "not valid YAML here or below ("+problem+"): check the indentation, colons and quotes")
}

// extent is the size and depth of a node once its aliases are expanded.
type extent struct{ size, depth int }

// measure enforces the limits without expanding anything, so that later passes can follow aliases freely.
func (r *reader) measure(n *yaml.Node, level int, anchors map[*yaml.Node]extent) extent {
	e := extent{size: nodeCost + len(n.Value)}
	if n.Kind == yaml.AliasNode {
		var complete bool
		if e, complete = anchors[n.Alias]; !complete {
			r.failAt(n.Line, "an alias is inside its own anchor: write the value out")
		}
		if r.aliased += e.size; r.aliased > MaxSize {
			r.failAt(n.Line, fmt.Sprintf("aliases expand past the limit of %d MiB: use fewer", MaxSize>>20))
		}
	}
	if level+e.depth > maxDepth {
		r.failAt(n.Line, tooDeep)
	}
	for _, child := range n.Content {
		if r.err != nil {
			break
		}
		c := r.measure(child, level+1, anchors)
		e = extent{e.size + c.size, max(e.depth, c.depth+1)}
	}
	if n.Anchor != "" {
		anchors[n] = e
	}
	return e
}
