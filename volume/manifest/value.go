package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/volume"
)

// inputError is a fault at a place in a file.
type inputError struct {
	file string
	line int
	text string
}

func (e *inputError) Error() string { return place(e.file, e.line) + ": " + e.text }
func (e *inputError) Unwrap() error { return volume.ErrInvalid }

func place(file string, line int) string {
	if file == "" || strings.ContainsFunc(file, func(c rune) bool { return !unicode.IsPrint(c) }) {
		file = strconv.Quote(file)
	}
	if line == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(line)
}

// value is a field of an object, perhaps an absent one. Its methods report a fault to the reader
// and return a zero value, so that the code for each kind need not check at every step.
// No message repeats a value, since any of them may be a secret.
type value struct {
	r    *reader
	node *yaml.Node // nil if absent or null
	line int
	path string
}

func (v value) fail(format string, args ...any) {
	if v.r.err == nil {
		v.r.err = v.fault(format, args...)
	}
}

func (v value) fault(format string, args ...any) *inputError {
	parts := []string{v.r.object, v.path, fmt.Sprintf(format, args...)}
	return &inputError{v.r.file, v.line, strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")}
}

func (v value) present() bool { return v.node != nil }

func (v value) required() value {
	if v.node == nil || v.node.Kind == yaml.ScalarNode && v.node.Value == "" {
		v.fail("is required: add it")
	}
	return v
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (v value) child(name string, n *yaml.Node, line int) value {
	if n != nil {
		if n = resolve(n); n.Tag == "!!null" {
			n = nil
		}
	}
	if v.path != "" && name != "" && name[0] != '[' {
		name = "." + name
	}
	return value{v.r, n, line, v.path + name}
}

// is reports whether the value is present and has the given shape.
func (v value) is(kind yaml.Kind, mend string) bool {
	switch n := v.node; {
	case n == nil || v.r.stopped():
	case n.Kind == yaml.MappingNode && len(n.Content) > 0 && n.Content[0].Kind == yaml.MappingNode:
		v.fail(unrendered)
	case n.Kind != kind:
		v.fail("%s", mend)
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!map", "!!seq"}, n.Tag):
		v.fail("has a YAML tag: put quotes around a value that starts with !")
	default:
		return true
	}
	return false
}

// literal returns a scalar as it was typed, so that 3000, yes and 0755 need no quotes.
func (v value) literal() string {
	if !v.is(yaml.ScalarNode, "must be a single value: check the indentation, or put it in quotes") {
		return ""
	}
	if v.node.Style == 0 && strings.IndexAny(v.node.Value, "“”„‘’") == 0 {
		v.fail(`starts with a curly quote: use straight ones (")`)
	}
	return v.node.Value
}

var (
	placeholder = regexp.MustCompile(`\{\{.*\}\}|\$\{[A-Z_][A-Z0-9_]*(:?[-=].*)?\}`)
	helmValue   = regexp.MustCompile(`\{\{[^}]*\.(Values|Release|Chart)\.`)
	plainKey    = regexp.MustCompile(`^[\w./-]{1,317}$`)
	objectName  = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
)

// text returns a value in which no template has a place.
func (v value) text() string { return v.without(placeholder) }

// opaque returns a value for a driver, which may have templates of its own.
func (v value) opaque() string { return v.without(helmValue) }

func (v value) without(template *regexp.Regexp) string {
	s := v.literal()
	if strings.Contains(s, "{") && template.MatchString(s) {
		v.fail(unrendered)
	}
	return s
}

func (v value) name() string {
	s := v.text()
	if s != "" && (len(s) > 253 || !objectName.MatchString(s)) {
		v.fail("must be at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end")
	}
	return s
}

func (v value) oneOf(choices ...string) string {
	s := v.text()
	if s != "" && !slices.Contains(choices, s) {
		v.fail("unknown value: %s", mend(s, choices))
	}
	return s
}

// mend offers the choice that word probably meant, or else all of them.
func mend(word string, choices []string) string {
	return suggest.Hint(word, choices, "use one of "+strings.Join(choices, ", "))
}

func (v value) bool() bool {
	switch strings.ToLower(v.text()) {
	case "true", "yes", "y", "on":
		return true
	case "false", "no", "n", "off":
	default:
		if v.present() {
			v.fail("must be true or false")
		}
	}
	return false
}

func (v value) size() int64 {
	if !v.present() {
		return 0
	}
	size, err := quantity.Parse(v.text())
	if err != nil {
		v.fail("%v", err)
	}
	return size
}

func (v value) list() []value {
	if !v.is(yaml.SequenceNode, `must be a list: start each item with "- "`) {
		return nil
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.child("["+strconv.Itoa(i)+"]", n, n.Line)
	}
	return items
}

func (v value) texts() []string {
	var all []string
	for _, item := range v.list() {
		all = append(all, item.required().opaque())
	}
	return all
}

// dictionary reads a map with free keys. As in kubectl, a key with no value is left out.
func (v value) dictionary(read func(value) string) map[string]string {
	var all map[string]string
	m := v.mapping()
	for _, e := range m.entries {
		switch item := m.item(e); {
		case e.key == "":
			item.fail("has an empty key: name it or remove it")
		case strings.TrimSpace(e.key) != e.key:
			item.fail("a key starts or ends with a space, perhaps a no-break one: remove it")
		case !item.present() && strings.ContainsAny(e.key, ":="):
			item.fail(`has a key with no value: write "key: value", with a space after the colon`)
		case item.present():
			if all == nil {
				all = make(map[string]string, len(m.entries))
			}
			all[e.key] = read(item)
		}
	}
	return all
}

type entry struct {
	key  string
	line int
	node *yaml.Node
}

// mapping is a value's entries, with those of its merge keys, each key once.
type mapping struct {
	value
	entries []entry
}

func (v value) mapping() mapping {
	m := mapping{value: v}
	if v.present() {
		m.entries = make([]entry, 0, len(v.node.Content)/2)
		m.merge(v, make(map[string]origin, len(v.node.Content)/2))
	}
	return m
}

// origin says which YAML mapping gave a key, and where the key is among the entries.
type origin struct {
	from  *yaml.Node
	index int
}

func (m *mapping) merge(v value, seen map[string]origin) {
	if !v.is(yaml.MappingNode, `must be "key: value" lines: check the indentation, and the space after each colon`) {
		return
	}
	var merged []value
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := resolve(pair[0])
		e := entry{key.Value, pair[0].Line, pair[1]}
		switch first, again := seen[e.key]; {
		case key.Kind != yaml.ScalarNode:
			v.child("", nil, e.line).fail(unrendered)
		case key.Tag == "!!merge" && resolve(e.node).Kind == yaml.SequenceNode:
			merged = append(merged, v.child("", e.node, e.line).list()...)
		case key.Tag == "!!merge":
			merged = append(merged, v.child("", e.node, e.line))
		case !again:
			seen[e.key] = origin{v.node, len(m.entries)}
			m.entries = append(m.entries, e)
		case first.from == v.node && !equal(m.entries[first.index].node, e.node):
			m.item(e).fail(`a key is set differently on line %d: keep one, or put "---" between two objects`, m.entries[first.index].line)
		}
	}
	for _, other := range merged {
		m.merge(other, seen)
	}
}

func equal(a, b *yaml.Node) bool {
	a, b = resolve(a), resolve(b)
	return a.Kind == b.Kind && a.Value == b.Value && (a.Tag == "!!null") == (b.Tag == "!!null") && slices.EqualFunc(a.Content, b.Content, equal)
}

// item names an entry by its key only where that is safe: a slip can turn part of a secret into a key.
func (m mapping) item(e entry) value {
	if m.r.discreet || !plainKey.MatchString(e.key) {
		e.key = ""
	}
	return m.child(e.key, e.node, e.line)
}

func (m mapping) get(key string) value {
	for _, e := range m.entries {
		if e.key == key {
			return m.child(key, e.node, e.line)
		}
	}
	return m.child(key, nil, m.line)
}

// fields reads a mapping that may have only the given keys.
func (v value) fields(known ...string) mapping {
	m := v.mapping()
	for _, e := range m.entries {
		if v.r.err != nil || slices.Contains(known, e.key) {
			continue
		}
		hint := suggest.Hint(e.key, known, "check its indentation, or use one of "+strings.Join(known, ", "))
		if strings.ContainsRune(e.key, '\u00a0') {
			hint = "replace the no-break space in it with a plain one"
		}
		m.item(e).fail("unknown field: %s", hint)
	}
	return m
}
