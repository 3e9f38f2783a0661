package mounttest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"
)

// superblock is all that a fake filesystem keeps on its device. It names a tree of files in the
// machine's store. That tree never changes, so copies of the device can share it.
type superblock struct {
	fsType string // empty if there is no filesystem
	size   int64
	tree   string
}

const (
	superblockFormat = "mounttest %s %d %s\n"
	emptyTree        = "-"
	headSize         = 4096
	extOffset        = 1024 // where ext3 and ext4 have their superblock; xfs has it at the start
)

func (s superblock) write(path string) error {
	head := make([]byte, headSize)
	offset := extOffset
	if s.fsType == "xfs" {
		offset = 0
	}
	copy(head[offset:], fmt.Sprintf(superblockFormat, s.fsType, s.size, s.tree))
	return writeDevice(path, head)
}

// realSignatures are the marks of what real tools make: ext2 to ext4, xfs, squashfs, erofs, LUKS, and a partition table or FAT.
var realSignatures = []struct {
	offset int
	magic  string
}{{1080, "\x53\xef"}, {0, "XFSB"}, {0, "hsqs"}, {1024, "\xe2\xe1\xf5\xe0"}, {0, "LUKS\xba\xbe"}, {510, "\x55\xaa"}}

func (f *Fake) readSuperblock(d *disk) (superblock, error) {
	device, err := os.Open(d.path)
	if err != nil {
		return superblock{}, err
	}
	defer device.Close() //nolint:errcheck // It was only read.
	head := make([]byte, headSize)
	if _, err := device.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return superblock{}, err
	}
	for _, offset := range []int{0, extOffset} {
		var s superblock
		_, err := fmt.Sscanf(string(head[offset:]), superblockFormat, &s.fsType, &s.size, &s.tree)
		if err == nil && filepath.IsLocal(s.tree) {
			return s, nil
		}
	}
	for _, signature := range realSignatures {
		if bytes.HasPrefix(head[signature.offset:], []byte(signature.magic)) {
			return superblock{}, f.admit("a filesystem or partition table that a real tool made")
		}
	}
	return superblock{}, nil
}

// filesystemOn returns the superblock of a whole filesystem that the driver for fsType reads.
func (f *Fake) filesystemOn(d *disk, fsType string) (superblock, error) {
	s, err := f.readSuperblock(d)
	readable := fsType == s.fsType || fsType == "" || fsType == "auto" || fsType == "ext4" && s.fsType == "ext3"
	switch {
	case err != nil:
		return s, err
	case s.fsType == "":
		return s, fmt.Errorf("the device has no filesystem: %w", syscall.EINVAL)
	case !readable:
		return s, fmt.Errorf("the device has %s, not %.40q: %w", s.fsType, fsType, syscall.EINVAL)
	case s.size > d.size:
		return s, fmt.Errorf("the filesystem is larger than its device: %w", syscall.EINVAL)
	}
	return s, nil
}

// load gives d a working copy of its files.
func (f *Fake) load(d *disk, s superblock) error {
	d.live = filepath.Join(f.store, "live"+rand.Text())
	if s.tree == emptyTree {
		return os.MkdirAll(d.live, 0o750)
	}
	saved := filepath.Join(f.store, s.tree)
	if _, err := os.Stat(saved); err != nil {
		return f.admit("a filesystem that another fake machine wrote")
	}
	return f.copyTree(d.live, saved)
}

// save makes d's bytes stand for its files as they are now.
func (f *Fake) save(d *disk) error {
	s, err := f.readSuperblock(d)
	if err != nil || s.fsType == "" || f.devices[d.path] { // it was overwritten, or cannot have changed
		return err
	}
	s.tree = "tree" + rand.Text()
	if err := f.copyTree(filepath.Join(f.store, s.tree), d.live); err != nil {
		return err
	}
	return s.write(d.path)
}

func (f *Fake) unload(d *disk) error {
	d.fs = nil
	if err := f.save(d); err != nil {
		return err
	}
	f.forgetGroups(d.live)
	return os.RemoveAll(d.live)
}

// copyTree copies directories, regular files and symlinks, with their modes and noted groups.
func (f *Fake) copyTree(to, from string) error {
	for path, gid := range maps.Clone(f.groups) {
		if within(from, path) {
			f.groups[to+path[len(from):]] = gid
		}
	}
	return filepath.Walk(from, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return copyEntry(to+path[len(from):], path, info.Mode())
	})
}

func copyEntry(to, from string, mode fs.FileMode) error {
	switch mode.Type() {
	case fs.ModeSymlink:
		link, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(link, to)
	case fs.ModeDir:
		if err := os.Mkdir(to, 0o700); err != nil {
			return err
		}
		return os.Chmod(to, mode|0o700) // without root, it could be neither filled nor deleted otherwise
	case 0:
		if err := copyFile(to, from); err != nil {
			return err
		}
		return os.Chmod(to, mode)
	}
	return nil
}

func copyFile(to, from string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close() //nolint:errcheck // It was only read.
	dst, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}

// hasData reports whether a file is not proven to hold only zeros.
func hasData(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close() //nolint:errcheck // It was only read.
	chunk := make([]byte, 64<<10)
	for offset := int64(0); ; offset += int64(len(chunk)) {
		offset, err = skipHole(file, offset)
		if err != nil {
			return !errors.Is(err, io.EOF)
		}
		n, err := file.ReadAt(chunk, offset)
		if bytes.Count(chunk[:n], []byte{0}) < n {
			return true
		}
		if err != nil {
			return !errors.Is(err, io.EOF)
		}
	}
}
