package mounttest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/mount"
)

// flagOptions is in the order of the kernel's table.
var flagOptions = []struct {
	flag   mount.Flags
	option string
}{{mount.NoSuid, "nosuid"}, {mount.NoDev, "nodev"}, {mount.NoExec, "noexec"}}

// withFlags returns a layer's options with more flags.
func withFlags(options []string, flags mount.Flags) []string {
	var first []string
	for _, f := range flagOptions {
		if flags.Has(f.flag) || slices.Contains(options, f.option) {
			first = append(first, f.option)
		}
	}
	rest := slices.DeleteFunc(slices.Clone(options), func(option string) bool { return slices.Contains(first, option) })
	return append(first, rest...)
}

// commonAttributes returns what l shares with every layer that shows beneath it.
func (l *layer) commonAttributes() (flags mount.Flags, idMapped bool) {
	flags = mount.NoSuid | mount.NoDev | mount.NoExec
	idMapped = true
	for _, each := range l.tree() {
		if covered := each.children[each.root.data] != nil; covered {
			continue
		}
		idMapped = idMapped && each.idMapped
		for _, f := range flagOptions {
			if !slices.Contains(each.flags, f.option) {
				flags &^= f.flag
			}
		}
	}
	return flags, idMapped
}

// checkMappable refuses an ID map where the kernel does.
func checkMappable(layers []*layer) error {
	for _, l := range layers {
		if l.idMapped {
			return fmt.Errorf("%w: the source is ID-mapped already", errors.ErrUnsupported)
		}
		if !slices.Contains([]string{"ext4", "xfs", "btrfs", "tmpfs"}, l.fs.fsType) {
			return fmt.Errorf("%w: cannot ID-map a filesystem of type %q", errors.ErrUnsupported, l.fs.fsType)
		}
	}
	return nil
}
