package mount

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/volkit/volkit/internal/scrub"
)

// stockUtils is made on first use, because making it runs umount(8).
var stockUtils = sync.OnceValue(func() mountutils.Interface { return mountutils.New("") })

func (k *kernel) mountUtils() mountutils.Interface {
	if k.utils != nil {
		return k.utils
	}
	// A copy for each mount: the stock one notes without a lock whether systemd runs.
	if stock, ok := stockUtils().(*mountutils.Mounter); ok {
		return new(*stock)
	}
	return stockUtils()
}

func (k *kernel) Mount(ctx context.Context, req MountRequest) error {
	options := slices.Clone(req.Options) // the helper may outlive this call
	if err := checkMount(req); err != nil {
		return pathError("mount", req.Target, err)
	}
	return k.change(ctx, "mount", req.Target, func(target string) error {
		var s sight
		switch err := k.look(target, unix.AT_SYMLINK_NOFOLLOW, &s); {
		case err != nil:
			return err
		case s.kind() == Symlink:
			return errSymlink
		case s.kind() != Directory:
			return fmt.Errorf("%w (%w)", invalid("the mount point is a "+s.kind().String()), unix.ENOTDIR)
		}
		var hide scrub.List
		hide.Options(options)
		// Given no source, mount(8) would look the target up in /etc/fstab.
		return hide.Error(k.mountUtils().MountSensitive(cmp.Or(req.Source, "none"), target, req.FSType, nil, options))
	})
}

// checkMount refuses text that mount(8) would read as more than it is meant to be.
func checkMount(req MountRequest) error {
	switch {
	case strings.HasPrefix(req.Source, "-"):
		return invalid("the source starts with a dash")
	case strings.HasPrefix(req.FSType, "-"):
		return invalid("the filesystem type starts with a dash")
	case strings.ContainsRune(req.Source+req.FSType, 0):
		return invalid("the source or filesystem type holds a NUL byte")
	}
	for i, option := range req.Options {
		if fault := optionFault(option); fault != "" {
			return invalid(fmt.Sprintf("mount option %d %s", i+1, fault))
		}
	}
	return nil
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
		case c == ',' && !quoted:
			return "holds a comma: give each option by itself, or put the value in double quotes"
		}
	}
	if quoted {
		return "has an unbalanced double quote"
	}
	return ""
}
