package mount

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	statxFlags = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT
	statxMask  = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_INO | unix.STATX_BTIME | unix.STATX_NLINK
	// maxLooks bounds how often a look is repeated because the mounts changed under it.
	maxLooks = 16
)

var errChanging = errors.New("its mount keeps changing, or is not in this process's mount table")

// localFilesystems have no server to wait for, and keep what they report about a file.
var localFilesystems = map[uint64]string{
	unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "xfs", unix.BTRFS_SUPER_MAGIC: "btrfs",
	unix.F2FS_SUPER_MAGIC: "f2fs", unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs",
	unix.OVERLAYFS_SUPER_MAGIC: "overlay", 0x2fc12fc1: "zfs",
}

// sight is what one look at a path found.
type sight struct {
	stat       unix.Statx_t
	mountID    uint64
	unique     bool // mountID is the kind that statmount takes, not the mount table's
	mounted    bool
	readOnly   bool       // of this mount alone
	attributes attributes // of this mount alone
	fsReadOnly bool       // of its filesystem; set only with unique
	local      string     // the filesystem's name, if it is in localFilesystems
	ext        bool       // ext4, or an older ext that its driver serves
	wholeFUSE  bool       // the root directory of a FUSE filesystem

	// Set only by lookInTable.
	stale bool // no path can open it, so stat has only its kind
	table *table
	path  string // as the table spells it
}

func (k *kernel) Inspect(ctx context.Context, path string) (Info, error) {
	info, err := atPath(ctx, k, "inspect", path, k.inspect)
	return info, pathError("inspect", path, err)
}

func (k *kernel) inspect(path string) (Info, error) {
	var s sight
	err := k.look(path, unix.AT_SYMLINK_NOFOLLOW, &s)
	info := Info{Kind: s.kind(), Mounted: s.mounted, MountID: s.publicMountID(), FileID: s.fileID(), ReadOnly: s.readOnly}
	if err == nil && s.mounted {
		var common attributes
		common, err = k.commonAttributes(path, &s)
		info.Flags = common.flags()
		info.IDMapped = common&unix.MOUNT_ATTR_IDMAP != 0
	}
	switch {
	case err != nil:
	case info.Kind == Symlink:
		info.Link, err = os.Readlink(path)
	case info.Kind == BlockDevice:
		info.ReadOnly, err = deviceReadOnly(s.stat.Rdev_major, s.stat.Rdev_minor)
	case info.Kind == Directory && info.ReadOnly:
		info.ReadOnly, err = k.readOnlyBeneath(path, &s)
	}
	switch {
	case isMissing(err):
		return Info{}, nil
	case err != nil:
		return Info{}, err
	}
	return info, nil
}

// look describes path in two system calls, or by the mount table where they do not serve.
// flags is AT_SYMLINK_NOFOLLOW or zero.
func (k *kernel) look(path string, flags int, s *sight) error {
	for try := 0; try < maxLooks && k.has(featureStatmount); try++ {
		err := unix.Statx(unix.AT_FDCWD, path, statxFlags|flags, statxMask|unix.STATX_MNT_ID_UNIQUE, &s.stat)
		if isMissing(err) {
			return err
		}
		if isAny(err, unix.EINTR) {
			continue
		}
		if err != nil || s.stat.Mask&unix.STATX_MNT_ID_UNIQUE == 0 {
			break
		}
		var r statmountReply
		if err = statmount(s.stat.Mnt_id, statmountSuperblock|statmountMount, &r); isMissing(err) {
			continue // unmounted between the two calls
		} else if err != nil {
			break
		}
		s.mountID, s.unique = s.stat.Mnt_id, true
		s.mounted = s.stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
		s.readOnly, s.local = r.readOnly(), localFilesystems[r.magic]
		s.attributes = attributes(r.attr)
		s.ext = r.magic == unix.EXT4_SUPER_MAGIC
		s.fsReadOnly = r.sbFlags&unix.MS_RDONLY != 0
		s.wholeFUSE = s.mounted && r.magic == unix.FUSE_SUPER_MAGIC && showsWholeFilesystem(s.mountID)
		return nil
	}
	if err := k.lookInTable(path, flags, false, s); err != nil {
		return err
	}
	// A disk that has shut down refuses statx, as does a stale mount. Each must keep the id that statx gave while it worked.
	refuses := s.stale || s.local != "" && s.stat.Mask == 0
	if refuses && k.has(featureStatmount) && statxGivesUniqueIDs() {
		if id, found := uniqueMountID(s.mountID); found {
			s.mountID = id
			s.unique = true
		}
	}
	return nil
}

// lookInTable is look for older kernels, and for filesystems that refuse even a cached
// stat: XFS after a shutdown, another user's FUSE mount. Set reread to rely on the paths
// of submounts, which move unnoticed when a directory above them is renamed.
func (k *kernel) lookInTable(path string, flags int, reread bool, s *sight) error {
	open := unix.O_PATH
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		open |= unix.O_NOFOLLOW
	}
	for try := range maxLooks {
		fd, err := openAt(unix.AT_FDCWD, path, open)
		if isAny(err, unix.ESTALE) {
			err = k.lookFromParent(path, s)
		} else if err == nil {
			err = k.lookAtFD(fd, reread || try > 0, s)
			closeFD(fd)
		}
		if !errors.Is(err, errChanging) {
			return err
		}
	}
	return errChanging
}

func (k *kernel) lookAtFD(fd int, reread bool, s *sight) (err error) {
	*s = sight{}
	if s.mountID, err = k.statFD(fd, &s.stat); err != nil {
		return err
	}
	if s.path, err = realPath(fd); err != nil {
		return err
	}
	if s.table, err = k.table.get(reread); err != nil {
		return err
	}
	m := s.table.byID[s.mountID]
	if m == nil {
		return errChanging
	}
	s.mounted, s.readOnly = s.path == m.Path, m.readOnly
	s.attributes = m.attributes()
	if s.stat.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		s.mounted = s.stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	// Renaming a directory moves the mounts beneath it, and poll does not tell.
	if !within(s.path, m.Path) || s.mounted && s.path != m.Path {
		return errChanging
	}
	s.ext = m.FSType == "ext4" || m.FSType == "ext3" || m.FSType == "ext2"
	for _, name := range localFilesystems {
		if name == m.FSType {
			s.local = name
		}
	}
	s.wholeFUSE = s.mounted && m.root == "/" && strings.HasPrefix(m.FSType, "fuse")
	return nil
}

// statFD fills stat and returns the id that the mount table has for the mount fd is on.
// If the filesystem refuses to answer, stat tells only a directory from a file.
func (k *kernel) statFD(fd int, stat *unix.Statx_t) (uint64, error) {
	err := again(func() error {
		return unix.Statx(fd, "", statxFlags|unix.AT_EMPTY_PATH, statxMask|unix.STATX_MNT_ID, stat)
	})
	if err == nil && stat.Mask&unix.STATX_MNT_ID != 0 && k.has(featureStatxMountID) {
		return stat.Mnt_id, nil
	}
	stat.Attributes_mask = 0 // the mount root attribute is as new as the mount id
	if isDenied(err) {
		var old unix.Stat_t
		err = again(func() error { return unix.Fstat(fd, &old) })
		dev, rdev := uint64(old.Dev), uint64(old.Rdev) //nolint:unconvert // narrower on some architectures
		*stat = unix.Statx_t{
			Mode: uint16(old.Mode), Ino: old.Ino,
			Dev_major: unix.Major(dev), Dev_minor: unix.Minor(dev), Rdev_major: unix.Major(rdev), Rdev_minor: unix.Minor(rdev),
		}
	}
	if isDead(err) || isAny(err, unix.EACCES) {
		*stat = unix.Statx_t{Mode: unix.S_IFREG}
		if dir, err := openAt(unix.AT_FDCWD, fdPath(fd), unix.O_PATH|unix.O_DIRECTORY); err == nil {
			closeFD(dir)
			stat.Mode = unix.S_IFDIR
		}
	} else if err != nil {
		return 0, err
	}
	text, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		return 0, procError(err)
	}
	_, rest, _ := strings.Cut(string(text), "mnt_id:")
	id, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseUint(strings.TrimSpace(id), 10, 64)
}

// procError hides its cause from errors.Is, lest a missing /proc read as a missing path.
func procError(err error) error { return errors.New("cannot read /proc: " + err.Error()) }

// realPath returns the path of fd as the mount table would spell it.
func realPath(fd int) (string, error) {
	path, err := os.Readlink(fdPath(fd))
	if err != nil {
		return "", procError(err)
	}
	// The kernel adds this to a bind whose source was deleted, but a name may end so too.
	if short, marked := strings.CutSuffix(path, " (deleted)"); marked {
		named, err := pin(unix.AT_FDCWD, path)
		if err != nil {
			return short, nil //nolint:nilerr // no file has the long name
		}
		closeFD(named)
	}
	return path, nil
}

// readOnlyBeneath says whether every mount that shows beneath a read-only directory is so too.
func (k *kernel) readOnlyBeneath(path string, s *sight) (bool, error) {
	if s.unique && everySubmount(s.mountID, func(id uint64) bool {
		var r statmountReply
		return statmount(id, statmountSuperblock|statmountMount, &r) == nil && r.readOnly()
	}) {
		return true, nil
	}
	// A writable one may be covered, or lie elsewhere in the mount. No rename takes one out from under its root.
	if s.unique || !s.mounted && len(s.table.byID[s.mountID].children) > 0 {
		if err := k.lookInTable(path, unix.AT_SYMLINK_NOFOLLOW, !s.mounted, s); err != nil {
			return false, err
		}
	}
	for _, m := range s.table.byID[s.mountID].visible(nil) {
		if !m.readOnly && within(m.Path, s.path) {
			return false, nil
		}
	}
	return s.readOnly, nil
}

// deviceReadOnly asks sysfs, since opening a device can block. One that is not there
// is not known to be read-only.
func deviceReadOnly(major, minor uint32) (bool, error) {
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/ro", major, minor))
	if isMissing(err) {
		return false, nil
	}
	return strings.HasPrefix(string(text), "1"), err
}

func (s *sight) kind() Kind {
	switch s.stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return Directory
	case unix.S_IFLNK:
		return Symlink
	case unix.S_IFBLK:
		return BlockDevice
	case unix.S_IFCHR:
		return CharDevice
	case unix.S_IFSOCK:
		return Socket
	case unix.S_IFIFO:
		return Pipe
	}
	return File
}

// fileID takes in the birth time, since device and inode numbers are used again. It leaves
// out what can change under a working mount: a server's birth times reach the cache late,
// a FUSE root learns its inode number at the first stat, and overlay copies files up.
func (s *sight) fileID() uint64 {
	st := &s.stat
	dev := unix.Mkdev(st.Dev_major, st.Dev_minor)
	switch {
	case s.kind() == BlockDevice:
		return hash(unix.Mkdev(st.Rdev_major, st.Rdev_minor))
	case s.wholeFUSE:
		return hash(dev, 1)
	case s.local == "" || s.local == "overlay" || st.Mask&unix.STATX_BTIME == 0:
		return hash(dev, st.Ino)
	}
	return hash(dev, st.Ino, uint64(st.Btime.Sec), uint64(st.Btime.Nsec))
}

// publicMountID adds to the table's id, which the next mount gets again, a mark of what the mount shows.
func (s *sight) publicMountID() uint64 {
	if s.unique || s.table == nil || s.table.byID[s.mountID] == nil {
		return s.mountID
	}
	m := s.table.byID[s.mountID]
	mark := crc32.ChecksumIEEE([]byte(m.device + " " + strings.TrimSuffix(m.root, "//deleted")))
	return markedID | uint64(mark)<<32 | s.mountID
}

// hash is FNV-1a. Its results are stored, so it must give the same in every process.
func hash(words ...uint64) uint64 {
	h := uint64(14695981039346656037)
	for _, w := range words {
		for range 8 {
			h, w = (h^w&0xff)*1099511628211, w>>8
		}
	}
	return h
}
