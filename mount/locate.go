package mount

import "context"

// Locator is a Mounter that can tell which filesystem a path is on. The kernel's is one, and the fake is not.
type Locator interface {
	Mounter
	// Locate follows symlinks. For a path that does not exist, it describes where that would be made.
	// It asks nothing of a filesystem that has a server.
	Locate(ctx context.Context, path string) (Location, error)
}

// Location is the filesystem that a path is on, in terms that outlast a reboot and new device numbers.
type Location struct {
	// Path is the path that was asked about, without symlinks.
	Path string
	// MountPoint is the nearest one at or above Path.
	MountPoint string
	// FSType is ext4 (for ext2 and ext3 too), xfs, btrfs, zfs, f2fs, tmpfs, ramfs or overlay, and empty for any other.
	FSType string
	// ID tells one ext4, xfs, btrfs or zfs from another. It is empty for the rest.
	ID string
}

// AsLocator is AsDisks for a Locator.
func AsLocator(m Mounter) (Locator, bool) { return unwrapTo[Locator](m) }
