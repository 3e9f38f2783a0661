package grant

import (
	"cmp"
	"io/fs"
	"math"
	"slices"

	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
)

// The tags of acl(5), in the order that the kernel wants.
const (
	tagOwner       = 0x01
	tagUser        = 0x02
	tagOwningGroup = 0x04
	tagGroup       = 0x08
	tagMask        = 0x10
	tagOther       = 0x20
)

const (
	// search is the x bit.
	search = 1
	// noID is the id of an entry that names nobody.
	noID = math.MaxUint32
)

// entry has the layout of the kernel's posix_acl_xattr_entry.
type entry struct {
	Tag  uint16
	Perm uint16
	ID   uint32
}

// acl is a directory's access ACL.
type acl []entry

// fromMode returns the ACL of a directory that has only a mode.
func fromMode(mode fs.FileMode) acl {
	return acl{
		{Tag: tagOwner, Perm: uint16(mode >> 6 & 7), ID: noID},
		{Tag: tagOwningGroup, Perm: uint16(mode >> 3 & 7), ID: noID},
		{Tag: tagOther, Perm: uint16(mode & 7), ID: noID},
	}
}

// edit changes a directory's ACL, and writes it only if it differs.
func edit(dir string, change func(acl) acl) error {
	before, err := readACL(dir)
	if err != nil {
		return err
	}
	after := change(slices.Clone(before))
	if slices.Equal(before, after) {
		return nil
	}
	return writeACL(dir, after)
}

// find returns the entry with that tag and id, or nil.
func (a acl) find(tag uint16, id int64) *entry {
	at := slices.IndexFunc(a, func(e entry) bool { return e.Tag == tag && int64(e.ID) == id })
	if at < 0 {
		return nil
	}
	return &a[at]
}

func (e entry) isNamed() bool { return e.Tag == tagUser || e.Tag == tagGroup }

// withSearch lets a user search, and gives nobody else anything new.
func (a acl) withSearch(uid int64) acl {
	if a.find(tagMask, noID) == nil {
		a = append(a, entry{Tag: tagMask, Perm: a.find(tagOwningGroup, noID).Perm, ID: noID})
	}
	if mask := a.find(tagMask, noID); mask.Perm&search == 0 {
		mask.Perm |= search
		for i, e := range a {
			if e.isNamed() || e.Tag == tagOwningGroup { // the mask was all that held it back
				a[i].Perm &^= search
			}
		}
	}
	if a.find(tagUser, uid) == nil {
		a = append(a, entry{Tag: tagUser, ID: uint32(uid)})
	}
	a.find(tagUser, uid).Perm |= search
	slices.SortFunc(a, func(x, y entry) int { return cmp.Or(cmp.Compare(x.Tag, y.Tag), cmp.Compare(x.ID, y.ID)) })
	return a
}

// withoutSearch undoes withSearch. An entry that allows more is the operator's, and stays.
func (a acl) withoutSearch(uid int64) acl {
	found := a.find(tagUser, uid)
	if found == nil || found.Perm&^search != 0 {
		return a
	}
	ours := *found
	a = slices.DeleteFunc(a, func(e entry) bool { return e == ours })
	if slices.ContainsFunc(a, entry.isNamed) {
		return a
	}
	a.find(tagOwningGroup, noID).Perm &= a.find(tagMask, noID).Perm
	return slices.DeleteFunc(a, func(e entry) bool { return e.Tag == tagMask })
}

// letsSearch is the access check of acl(5), for a directory that belongs to owner.
func (a acl) letsSearch(owner mount.Owner, user record.User) bool {
	if user.UID == owner.UID {
		return a.find(tagOwner, noID).Perm&search != 0
	}
	mask := uint16(search)
	if e := a.find(tagMask, noID); e != nil {
		mask &= e.Perm
	}
	if e := a.find(tagUser, user.UID); e != nil {
		return e.Perm&mask != 0
	}
	inGroup := false
	for _, e := range a {
		matches := e.Tag == tagOwningGroup && owner.GID == user.GID || e.Tag == tagGroup && int64(e.ID) == user.GID
		if matches && e.Perm&mask != 0 {
			return true
		}
		inGroup = inGroup || matches
	}
	return !inGroup && a.find(tagOther, noID).Perm&search != 0
}
