// Package check holds the limits on input that the kernel's Mounter and the fake share.
package check

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// maxText is the longest path that Linux takes. It is also what mount(2) reads of the
// options where a page is 4 KiB: it drops the rest without an error.
const maxText = 4095

// Invalid returns an fs.ErrInvalid that says why.
func Invalid(why string) error { return fmt.Errorf("%w: %s", fs.ErrInvalid, why) }

// Text refuses what a system call would not take whole. The error calls it by name.
func Text(name, text string) error {
	switch {
	case len(text) > maxText:
		return Invalid(fmt.Sprintf("%s must be at most %d bytes long", name, maxText))
	case strings.ContainsRune(text, 0):
		return Invalid(name + " holds a NUL byte")
	}
	return nil
}

// Mount refuses text that mount(8) would read as more, or less, than it is meant to be.
func Mount(source, fsType string, options []string) error {
	for _, arg := range [...]struct{ name, text string }{{"the source", source}, {"the filesystem type", fsType}} {
		if strings.HasPrefix(arg.text, "-") {
			return Invalid(arg.name + " starts with a dash")
		} else if err := Text(arg.name, arg.text); err != nil {
			return err
		}
	}
	for i, item := range options {
		for _, option := range Split(item) {
			if fault := optionFault(option); fault != "" {
				return Invalid(fmt.Sprintf("mount option %d %s", i+1, fault))
			}
		}
	}
	return Text("the list of mount options", strings.Join(options, ","))
}

// Split parts items at the commas outside double quotes. It drops space around an option, and empty options.
func Split(items ...string) []string {
	var options []string
	add := func(option string) {
		if option = strings.TrimSpace(option); option != "" {
			options = append(options, option)
		}
	}
	for _, item := range items {
		start := 0
		quoted := false
		for i, c := range item {
			switch {
			case c == '"':
				quoted = !quoted
			case c == ',' && !quoted:
				add(item[start:i])
				start = i + 1
			}
		}
		add(item[start:])
	}
	return options
}

func optionFault(option string) string {
	if name, _, _ := strings.Cut(option, "="); slices.Contains([]string{"bind", "rbind", "move", "remount"}, name) {
		return "acts on an existing mount: use Bind or SetReadOnly"
	}
	quoted := false
	for i, c := range option {
		switch {
		case c == 0:
			return "holds a NUL byte"
		case c == '\\' && (i+1 == len(option) || option[i+1] == '"'):
			return "has a backslash at its end or before a quote, which mount helpers read in different ways"
		case c == '"':
			quoted = !quoted
		}
	}
	if quoted {
		return "has an unbalanced double quote"
	}
	return ""
}
