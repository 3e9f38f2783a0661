package mounttest

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/volkit/volkit/mount"
)

// ErrNotModelled marks an answer that the fake cannot give as the kernel would. It is no fault of the code under test.
var ErrNotModelled = errors.New("the fake machine does not model this: test on real mounts, with mounttest.Kernel or KernelWithDisks")

// The types of filesystem that the fake models: each shows just what was last written to its source.
var (
	memoryTypes = []string{"tmpfs", "ramfs"}
	diskTypes   = []string{"", "auto", "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "exfat", "ntfs", "ntfs3"}
	remoteTypes = []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "lustre", "9p", "virtiofs"}
)

// contentOptions choose which files a mount shows.
var contentOptions = []string{"lowerdir", "upperdir", "loop", "offset", "subvol", "subvolid", "snapshot", "prefixpath", "aname", "subdir-mount", "X-mount.subdir"}

// Unmodelled returns an error that wraps ErrNotModelled if the fake was ever asked for something that it
// gets wrong, and says what. Such a mount, an overlay for one, succeeds and is listed, but starts
// empty and keeps its writes to itself. A fake from New also logs this error when its test ends.
func (f *Fake) Unmodelled() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unmodelled) == 0 {
		return nil
	}
	return notModelled(strings.Join(f.unmodelled, "; "))
}

func notModelled(what string) error { return fmt.Errorf("%s: %w", what, ErrNotModelled) }

// admit notes something that the fake gets wrong, and returns it as an error.
func (f *Fake) admit(what string) error {
	if !slices.Contains(f.unmodelled, what) {
		f.unmodelled = append(f.unmodelled, what)
	}
	return notModelled(what)
}

// wrongContent says why the files of a mount would differ on the kernel, if they would.
// It names no source and no option's value, as those may hold secrets.
func (f *Fake) wrongContent(req mount.MountRequest) string {
	if slices.Contains(memoryTypes, req.FSType) {
		return ""
	}
	if !slices.Contains(diskTypes, req.FSType) && !slices.Contains(remoteTypes, req.FSType) {
		return fmt.Sprintf("the files of a mount of type %.40q", req.FSType)
	}
	for _, option := range req.Options {
		name, _, _ := strings.Cut(option, "=")
		if slices.Contains(contentOptions, name) {
			return fmt.Sprintf("the files of a mount with the option %q", name)
		}
	}
	if slices.Contains(remoteTypes, req.FSType) {
		return f.addExport(req.Source)
	}
	source, err := f.find(req.Source)
	switch {
	case err != nil:
		return ""
	case source.kind != mount.BlockDevice:
		return "the files of a mount whose source is a " + source.kind.String()
	case f.disks == nil && hasData(source.data):
		return "the files in a device's bytes"
	}
	return ""
}

// addExport notes a remote source. The fake keeps each apart, which is wrong for one inside another.
func (f *Fake) addExport(source string) (wrong string) {
	dir := strings.TrimRight(source, "/") + "/"
	for other := range f.exports {
		otherDir := strings.TrimRight(other, "/") + "/"
		if other != source && (strings.HasPrefix(dir, otherDir) || strings.HasPrefix(otherDir, dir)) {
			wrong = "the files that a remote export shares with one inside it"
		}
	}
	f.exports[source] = true
	return wrong
}

// explainMissing adds to a "no such file" at p that the kernel might have one.
func (p place) explainMissing(err error) error {
	if p.on == nil || p.on.fs.unmodelled == nil || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fmt.Errorf("%w (%w)", err, p.on.fs.unmodelled)
}
