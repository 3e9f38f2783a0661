package archive

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"os/user"
	"slices"
	"strconv"
	"strings"
)

const defaultACL = "system.posix_acl_default"

// aclRecords has, for each attribute that is an ACL, the keyword under which tar --acls keeps it as text.
var aclRecords = map[string]string{"system.posix_acl_access": "SCHILY.acl.access", defaultACL: "SCHILY.acl.default"}

// aclEntry has the layout of the kernel's posix_acl_xattr_entry. An attribute is aclVersion and then a list of them.
type aclEntry struct {
	Tag, Perm uint16
	ID        uint32
}

const (
	aclVersion = 2
	noID       = math.MaxUint32
)

// aclTags are those of entries that name nobody. That of an entry for a named user or group is twice as much.
var aclTags = map[string]uint16{"user": 0x01, "group": 0x04, "mask": 0x10, "other": 0x20}

func formatACL(attribute []byte) string {
	entries := make([]aclEntry, len(attribute)/binary.Size(aclEntry{}))
	_, _ = binary.Decode(attribute[min(4, len(attribute)):], binary.LittleEndian, entries) // the kernel wrote it
	var text strings.Builder
	for _, e := range entries {
		id := ""
		if e.ID != noID {
			id = strconv.FormatUint(uint64(e.ID), 10)
			e.Tag /= 2
		}
		for word, tag := range aclTags {
			if tag == e.Tag {
				fmt.Fprintf(&text, "%s:%s:%c%c%c\n", word, id, "-r"[e.Perm>>2&1], "-w"[e.Perm>>1&1], "-x"[e.Perm&1])
			}
		}
	}
	return text.String()
}

func parseACL(text string) ([]byte, error) {
	var entries []aclEntry
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == ',' }) {
		line, _, _ = strings.Cut(line, "#")
		if strings.TrimSpace(line) == "" {
			continue
		}
		entry, err := parseACLEntry(strings.Split(strings.TrimSpace(line), ":"))
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	return binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
}

// parseACLEntry reads TAG:WHO:PERMISSIONS, after which some tars put WHO's number.
func parseACLEntry(fields []string) (aclEntry, error) {
	entry := aclEntry{Tag: aclTags[fields[0]], ID: noID}
	if entry.Tag == 0 || len(fields) < 3 {
		return entry, fmt.Errorf("%.100q is no entry of one", strings.Join(fields, ":"))
	}
	for bit, letter := range "xwr" {
		if strings.ContainsRune(fields[2], letter) {
			entry.Perm |= 1 << bit
		}
	}
	who := fields[1]
	if who == "" {
		return entry, nil
	}
	if len(fields) > 3 {
		who = fields[3]
	}
	id, err := strconv.ParseUint(who, 10, 32)
	if err != nil {
		id, err = strconv.ParseUint(lookUp(fields[0], who), 10, 32)
	}
	if err != nil {
		return entry, fmt.Errorf("this machine has no %s %.100q: make the archive with tar --xattrs too, which keeps the numbers", fields[0], who)
	}
	entry.Tag *= 2
	entry.ID = uint32(id)
	return entry, nil
}

// lookUp returns the id of a user or a group, or "".
func lookUp(kind, name string) string {
	if kind == "user" {
		found, err := user.Lookup(name)
		if err != nil {
			return ""
		}
		return found.Uid
	}
	found, err := user.LookupGroup(name)
	if err != nil {
		return ""
	}
	return found.Gid
}
