package scrub

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestText(t *testing.T) {
	var l List
	l.Secrets(map[string]string{"pin": "42", "key": "a\"b\nc\n", "one": "abcdef", "two": "defghi", "none": ""})
	l.Values(map[string]string{"fs": "ext4", "url": "10.0.0.1:/export"})
	l.Options([]string{"ro", "user=me,password=opensesame"})
	for text, want := range map[string]string{
		"pin 42":                      "pin [redacted]",
		`key "a\"b\nc\n"`:             `key "[redacted]"`,
		"YWJjZGVm":                    "[redacted]",
		"<abcdefghi>":                 "<[redacted]>",
		"ext4 ro on 10.0.0.1:/export": "ext4 ro on [redacted]",
		"bad password opensesame":     "bad password [redacted]",
	} {
		assert.Equal(t, want, l.Text(text))
	}
	cut := l.Text(strings.Repeat(".", maxText-3) + "opensesame")
	assert.True(t, strings.HasSuffix(cut, ".[redacted]..."), "a value that straddles the cut is hidden too")
}

func TestErrorKeepsItsCauseButNotItsText(t *testing.T) {
	var l List
	l.Secrets(map[string]string{"k": "hunter2"})
	err := l.Error(fmt.Errorf("login hunter2: %w", io.EOF))
	assert.ErrorIs(t, err, io.EOF)
	assert.NoError(t, errors.Unwrap(err))
	assert.NotContains(t, fmt.Sprintf("%v %#v", err, err), "hunter2")
	assert.Same(t, io.EOF, l.Error(io.EOF))
}
