package mount

import (
	"context"
	"errors"
)

// Disks is a Mounter that also handles loop devices and the filesystems on block devices.
// The kernel's is one, and so is a fake with disks. Helper programs that it needs and cannot find give
// an error that wraps exec.ErrNotFound and names the package to install.
type Disks interface {
	Mounter
	// AttachLoop returns the loop device of a file, making one only if the file, by whatever
	// name, has none. A device that was waiting to be detached is kept after all.
	// The device uses direct I/O where the file's disk allows it, so that no page is cached twice.
	// It takes an flock on the file meanwhile, so the caller must not hold one.
	AttachLoop(ctx context.Context, req LoopRequest) (Loop, error)
	// FindLoop returns the loop device of a file, or fs.ErrNotExist. It goes by device and inode,
	// and also finds the device of a file that was deleted from that path while attached,
	// as long as no other file has taken its place.
	FindLoop(ctx context.Context, file string) (Loop, error)
	// DetachLoop frees what FindLoop finds, and the device of any file that this one replaced.
	// A device that is still in use, perhaps in another mount namespace, gives ErrBusy
	// and frees itself when that ends.
	DetachLoop(ctx context.Context, file string) error
	// ResizeLoop makes the loop device of a file, if it has one, as large as the file is now.
	ResizeLoop(ctx context.Context, file string) error
	// Examine says what is on a device or image file. It writes nothing.
	Examine(ctx context.Context, device string) (Content, error)
	// Format makes an empty filesystem that Linux 5.10 can mount, whatever is there. Call Examine first.
	// A device that is mounted gives ErrBusy, and one too small for a journal fs.ErrInvalid.
	// Like Grow, it goes on to its end in the background if ctx ends.
	Format(ctx context.Context, req FormatRequest) error
	// Grow makes a filesystem fill its device. It gives errors.ErrUnsupported
	// where that needs the filesystem mounted and it is not, or the reverse.
	Grow(ctx context.Context, req GrowRequest) error
	// CanFormat says why this machine cannot make a filesystem of that type, if it cannot.
	CanFormat(fsType string) error
	// CanGrowMounted says why this machine cannot grow a mounted filesystem of that type, if it cannot.
	CanGrowMounted(fsType string) error
	// Freeze makes the filesystem mounted at path consistent on its device, and holds back writes.
	// That outlasts the process, so record it first. Frozen already, it gives ErrBusy.
	Freeze(ctx context.Context, path string) error
	// Thaw undoes Freeze. It does nothing to a filesystem that is not frozen, or not mounted.
	Thaw(ctx context.Context, path string) error
}

// Checker is a Mounter that can check a filesystem. The kernel's is one.
type Checker interface {
	Mounter
	// Check readies the filesystem on a writable device for writing. If it is an ext2, ext3 or ext4 that is marked
	// as having errors, Check makes the repairs that need no human. If those are not enough it takes them back and
	// gives ErrDamaged, and if such a filesystem is mounted, ErrBusy. It goes on in the background if ctx ends.
	Check(ctx context.Context, device string) error
}

// ErrDamaged means that a filesystem needs repairs that only a human should decide on.
var ErrDamaged = errors.New("the filesystem is damaged")

// LoopRequest describes a loop device.
type LoopRequest struct {
	File string
	// ReadOnly must agree with the device that the file has already, if any, or the error is ErrBusy.
	ReadOnly bool
	// SectorSize is 512 or 4096, and 0 means 512. It counts only for a new device. A filesystem mounts
	// only from sectors no larger than those it was made for, but some disks do direct I/O only in 4096.
	SectorSize int
	// NoDiscard makes the device refuse discards, so that neither fstrim nor mkfs takes the file's room away.
	NoDiscard bool
}

// Loop is a loop device.
type Loop struct {
	// Device is a path such as /dev/loop3. It means nothing after a reboot or a detach.
	Device   string
	ReadOnly bool
}

// Content is what is on a device. At most one of Blank and FSType is set. With neither,
// the device holds something else, such as a partition table or a damaged filesystem.
type Content struct {
	// Size is the device's, in bytes.
	Size int64
	// Blank says that the device was read, and found to hold only zeros.
	Blank  bool
	FSType string
	// Description is for messages: "a dos partition table", "unrecognised data".
	Description string
}

// FormatRequest describes a new filesystem.
type FormatRequest struct {
	// Device is a block device or an image file.
	Device string
	FSType string
	// SectorSize is the largest that the filesystem must mount from: 512 or 4096, and 0 means 512.
	// At 4096, ext3 and ext4 need 8 MiB.
	SectorSize int
}

// GrowRequest describes a filesystem to grow.
type GrowRequest struct {
	Device string
	FSType string
	// MountPoint is where it is mounted, or empty if it is not.
	MountPoint string
}

// ErrNoDisks means that a Mounter is not a Disks.
var ErrNoDisks = errors.New("this mounter has no loop or block devices: they need Linux and real mounts")

// AsDisks returns m as a Disks, or else the first that is one among those that it
// wraps. A wrapper shows what it wraps by a method "Unwrap() Mounter".
func AsDisks(m Mounter) (Disks, error) {
	disks, ok := unwrapTo[Disks](m)
	if !ok {
		return nil, ErrNoDisks
	}
	return disks, nil
}

// AsChecker is AsDisks for a Checker.
func AsChecker(m Mounter) (Checker, bool) { return unwrapTo[Checker](m) }

func unwrapTo[T Mounter](m Mounter) (T, bool) {
	for {
		found, ok := m.(T)
		wrapper, wraps := m.(interface{ Unwrap() Mounter })
		if ok || !wraps {
			return found, ok
		}
		m = wrapper.Unwrap()
	}
}
