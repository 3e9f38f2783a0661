package mount

import (
	"slices"

	"golang.org/x/sys/unix"
)

// attributes is a set of the kernel's MOUNT_ATTR_ bits.
type attributes uint64

// reportedAttributes are those of Info.Flags and Info.IDMapped.
const reportedAttributes = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_IDMAP

// spellings has each attribute as the mount table, mount(2) and this package know it. A remount drops
// those that it does not repeat. It keeps the atime flags by itself, as long as it names none.
var spellings = []struct {
	attribute attributes
	option    string
	remount   uintptr
	flag      Flags
}{
	{unix.MOUNT_ATTR_RDONLY, "ro", unix.MS_RDONLY, 0},
	{unix.MOUNT_ATTR_NOSUID, "nosuid", unix.MS_NOSUID, NoSuid},
	{unix.MOUNT_ATTR_NODEV, "nodev", unix.MS_NODEV, NoDev},
	{unix.MOUNT_ATTR_NOEXEC, "noexec", unix.MS_NOEXEC, NoExec},
	{unix.MOUNT_ATTR_NOSYMFOLLOW, "nosymfollow", unix.MS_NOSYMFOLLOW, 0},
	{unix.MOUNT_ATTR_IDMAP, "idmapped", 0, 0},
}

// restrictions returns what req adds to its source's attributes, but for its ID map.
func (req BindRequest) restrictions() attributes {
	var set attributes
	if req.ReadOnly {
		set = unix.MOUNT_ATTR_RDONLY
	}
	for _, s := range spellings {
		if req.Flags&s.flag != 0 {
			set |= s.attribute
		}
	}
	return set
}

func (m *tableMount) attributes() attributes {
	var set attributes
	for _, s := range spellings {
		if slices.Contains(m.Options, s.option) {
			set |= s.attribute
		}
	}
	return set
}

func (a attributes) flags() Flags {
	var flags Flags
	for _, s := range spellings {
		if a&s.attribute != 0 {
			flags |= s.flag
		}
	}
	return flags
}

func (a attributes) remountFlags() uintptr {
	flags := uintptr(unix.MS_REMOUNT | unix.MS_BIND)
	for _, s := range spellings {
		if a&s.attribute != 0 {
			flags |= s.remount
		}
	}
	return flags
}

// commonAttributes returns the reported attributes that a mount point shares with every mount that shows beneath it.
func (k *kernel) commonAttributes(path string, s *sight) (attributes, error) {
	common := s.attributes & reportedAttributes
	if common == 0 {
		return 0, nil
	}
	if s.unique {
		allAlike := everySubmount(s.mountID, func(id uint64) bool {
			var r statmountReply
			return statmount(id, statmountMount, &r) == nil && attributes(r.attr)&common == common
		})
		if allAlike {
			return common, nil
		}
		// The one that differs may be covered.
		s = new(sight)
		if err := k.lookInTable(path, unix.AT_SYMLINK_NOFOLLOW, false, s); err != nil {
			return 0, err
		}
	}
	for _, m := range s.table.byID[s.mountID].visible(nil) {
		common &= m.attributes()
	}
	return common, nil
}
