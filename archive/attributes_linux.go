package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/verdict"
)

const attributePrefix = "SCHILY.xattr."

// GNU tar's way to put "=" in a keyword.
var (
	escapeName   = strings.NewReplacer("%", "%25", "=", "%3D")
	unescapeName = strings.NewReplacer("%25", "%", "%3D", "=")
)

// node is a file whose metadata can be read and set, without following a symbolic link.
type node interface {
	listAttributes(buffer []byte) (int, error)
	getAttribute(name string, buffer []byte) (int, error)
	setAttribute(name string, value []byte) error
	removeAttribute(name string) error
	stat(*unix.Stat_t) error
	chown(uid, gid int) error
	chmod(mode uint32) error
}

// openNode is a descriptor.
type openNode int

func (n openNode) listAttributes(b []byte) (int, error) { return unix.Flistxattr(int(n), b) }
func (n openNode) getAttribute(name string, b []byte) (int, error) {
	return unix.Fgetxattr(int(n), name, b)
}
func (n openNode) setAttribute(name string, value []byte) error {
	return unix.Fsetxattr(int(n), name, value, 0)
}
func (n openNode) removeAttribute(name string) error { return unix.Fremovexattr(int(n), name) }
func (n openNode) stat(to *unix.Stat_t) error        { return unix.Fstat(int(n), to) }
func (n openNode) chown(uid, gid int) error          { return unix.Fchown(int(n), uid, gid) }
func (n openNode) chmod(mode uint32) error           { return unix.Fchmod(int(n), mode) }

// namedNode is a link, a device or a pipe, which cannot be opened without effects.
type namedNode struct {
	parent int
	name   string
}

func (n namedNode) path() string { return fmt.Sprintf("/proc/self/fd/%d/%s", n.parent, n.name) }

func (n namedNode) listAttributes(b []byte) (int, error) { return unix.Llistxattr(n.path(), b) }
func (n namedNode) getAttribute(name string, b []byte) (int, error) {
	return unix.Lgetxattr(n.path(), name, b)
}
func (n namedNode) setAttribute(name string, value []byte) error {
	return unix.Lsetxattr(n.path(), name, value, 0)
}
func (n namedNode) removeAttribute(name string) error { return unix.Lremovexattr(n.path(), name) }
func (n namedNode) stat(to *unix.Stat_t) error {
	return unix.Fstatat(n.parent, n.name, to, unix.AT_SYMLINK_NOFOLLOW)
}
func (n namedNode) chown(uid, gid int) error {
	return unix.Fchownat(n.parent, n.name, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
}
func (n namedNode) chmod(mode uint32) error { return unix.Fchmodat(n.parent, n.name, mode, 0) }

func setRecord(header *tar.Header, key, value string) {
	if header.PAXRecords == nil {
		header.PAXRecords = map[string]string{}
	}
	header.PAXRecords[key] = value
}

// The kernel clears as much memory as a reader offers, so a small buffer comes first.
const (
	usualAttribute = 1 << 10
	maxAttribute   = 64 << 10
)

func readWith(scratch []byte, read func([]byte) (int, error)) (string, error) {
	n, err := read(scratch[:usualAttribute])
	if errors.Is(err, unix.ERANGE) {
		n, err = read(scratch[:maxAttribute])
	}
	if err != nil {
		return "", err
	}
	return string(scratch[:n]), nil
}

// readAttributes puts a file's extended attributes and ACLs in its header.
func readAttributes(file node, header *tar.Header, scratch []byte) error {
	names, err := readWith(scratch, file.listAttributes)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	if err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		if strings.HasPrefix(name, "trusted.SGI_ACL_") { // xfs's second name for an ACL
			continue
		}
		value, err := readWith(scratch, func(b []byte) (int, error) { return file.getAttribute(name, b) })
		if errors.Is(err, unix.ENODATA) {
			continue
		}
		if err != nil {
			return err
		}
		setRecord(header, attributePrefix+escapeName.Replace(name), value)
		if key, isACL := aclRecords[name]; isACL {
			setRecord(header, key, formatACL([]byte(value)))
		}
	}
	return nil
}

// attributesOf returns those that an entry has, by name. An ACL's numbers count before its text, which may have names.
func attributesOf(header *tar.Header) (map[string]string, error) {
	attributes := map[string]string{}
	for key, value := range header.PAXRecords {
		if name, ok := strings.CutPrefix(key, attributePrefix); ok && !strings.HasPrefix(name, "trusted.SGI_ACL_") {
			attributes[unescapeName.Replace(name)] = value
		}
	}
	for name, key := range aclRecords {
		if text := header.PAXRecords[key]; text != "" && attributes[name] == "" {
			acl, err := parseACL(text)
			if err != nil {
				return nil, verdict.Invalidf("its ACL: %w", err)
			}
			attributes[name] = string(acl)
		}
	}
	return attributes, nil
}

// applyMetadata gives a file its entry's owner, mode and attributes, in that order: a change of owner
// clears the setuid bit and capabilities, and one of mode changes the ACL. inherited says that it may have its parent's ACL.
func (x *extractor) applyMetadata(file node, header *tar.Header, inherited bool) error {
	if max(uint64(header.Uid), uint64(header.Gid)) >= noID { // chown would take it for another, such as root
		return verdict.Invalidf("Linux has no owner %d:%d", header.Uid, header.Gid)
	}
	attributes, err := attributesOf(header)
	if err != nil {
		return err
	}
	if inherited {
		for name := range aclRecords {
			_ = file.removeAttribute(name) // it need not have both
		}
	}
	// A look costs far less than a change, which goes through the journal.
	var now unix.Stat_t
	if err := file.stat(&now); err != nil {
		return err
	}
	if int(now.Uid) != header.Uid || int(now.Gid) != header.Gid {
		if err := file.chown(header.Uid, header.Gid); err != nil {
			return fmt.Errorf("set its owner: %w", err)
		}
	}
	if mode := uint32(header.Mode & 0o7777); now.Mode&0o7777 != mode && header.Typeflag != tar.TypeSymlink {
		if err := file.chmod(mode); err != nil {
			return fmt.Errorf("set its mode: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		err := file.setAttribute(name, []byte(attributes[name]))
		switch {
		case err == nil || name == "security.selinux": // a mount with a label of its own refuses others
		case errors.Is(err, unix.EOPNOTSUPP) && !isPortable(name):
			x.leaveOut(header.Name, name)
		default:
			return fmt.Errorf("set its attribute %q, which the volume's filesystem must be able to hold: %w", name, err)
		}
	}
	return nil
}

// isPortable tells Linux's own attributes from those of one filesystem or another system, such as system.nfs4_acl and com.apple.provenance.
func isPortable(attribute string) bool {
	space, _, _ := strings.Cut(attribute, ".")
	return space == "user" || space == "trusted" || space == "security" || aclRecords[attribute] != ""
}

// maxLeftOut bounds the warnings, and the memory for them.
const maxLeftOut = 100

// leaveOut warns once of each attribute, as every file may have it.
func (x *extractor) leaveOut(path, attribute string) {
	if x.warn == nil || len(x.leftOut) == maxLeftOut || slices.Contains(x.leftOut, attribute) {
		return
	}
	x.leftOut = append(x.leftOut, attribute)
	x.warn(fmt.Sprintf("the attribute %q means nothing to this filesystem, and is left out of %.300q and any other file", attribute, path))
}
