package mounttest

import (
	"context"
	"slices"
	"strings"
)

// mountFlags are the options, each with a "no" form, that belong to one mount and not to its filesystem.
var mountFlags = []string{"suid", "dev", "exec", "atime", "diratime"}

// Options returns all the options of the top mount at path: its own flags, as List gives them, and then
// the rest of those that its filesystem was mounted with. A bind shows the latter too.
func (f *Fake) Options(path string) ([]string, error) {
	var options []string
	err := f.at(context.Background(), "", path, func(p place) error {
		if !p.mounted() {
			return errNotMounted
		}
		options = slices.Concat(p.on.ownOptions(), p.on.fs.options)
		return nil
	})
	return options, err
}

func (l *layer) ownOptions() []string {
	mode := "rw"
	if l.readOnly {
		mode = "ro"
	}
	return append([]string{mode}, l.flags...)
}

// filesystemOptions leaves out what ownOptions covers.
func filesystemOptions(options []string) []string {
	return slices.DeleteFunc(slices.Clone(options), func(option string) bool {
		return option == "ro" || option == "rw" || slices.Contains(mountFlags, strings.TrimPrefix(option, "no"))
	})
}
