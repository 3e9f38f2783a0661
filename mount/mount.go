package mount

import (
	"context"
	"errors"
	"math"
)

// Mounter is every look at, and change to, the kernel's mounts. Paths are absolute,
// and at most 4095 bytes long.
// Every method returns when its context ends, even if the kernel has not answered;
// the work may then still complete.
type Mounter interface {
	// Bind shows a directory or file, and the mounts beneath it, at a mount point
	// that exists. Each call adds a layer; EnsureBind is the idempotent form.
	Bind(ctx context.Context, req BindRequest) error
	// Mount mounts a filesystem on a directory that exists. Each call adds a layer,
	// or fails, even if the helper reports success. A helper that is still at work is killed
	// when ctx or this process ends; a daemon left by one that has finished lives on.
	Mount(ctx context.Context, req MountRequest) error
	// Unmount removes the top layer at a path, and the mounts beneath that layer.
	// It follows no final symlink, and does nothing where nothing is mounted.
	// A mount in use gives ErrBusy, and the root directory fs.ErrInvalid.
	Unmount(ctx context.Context, req UnmountRequest) error
	// SetReadOnly makes the mount at path, and those beneath it, read-only. Their other
	// restrictions stay, and other mounts of the same filesystem are not affected.
	SetReadOnly(ctx context.Context, path string) error
	// Inspect says what is at path without asking the filesystem mounted there, so it
	// also answers for a dead or hung mount. It follows no final symlink. A path that
	// does not exist is no error: an error means "cannot tell".
	Inspect(ctx context.Context, path string) (Info, error)
	// Probe asks the filesystem at path whether it works. It gives ErrDead, or ErrHung
	// when ctx ends first. Probes of one mount share one outstanding system call.
	Probe(ctx context.Context, path string) error
	// List returns the mounts at and beneath dir, one entry per layer, parents first.
	// It reads the whole mount table: prefer Inspect.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Remove deletes a mount point, if there is one: an empty directory, an empty file, a
	// symlink or a device node. It gives ErrMounted or ErrNotEmpty rather than lose data.
	Remove(ctx context.Context, path string) error
	// RemoveAll deletes a tree, if there is one. It follows no symlink and enters no
	// mount, not even one at path: it gives ErrMounted, naming the mount in its way.
	RemoveAll(ctx context.Context, path string) error
	// SetGroup lets a group use a tree, as a pod's fsGroup does. It does nothing if the root
	// is right already, and changes the root last, so one that was cut short can be repeated.
	// It passes over symlinks, device nodes and other mounts, and stops when ctx ends.
	SetGroup(ctx context.Context, req GroupRequest) error
	// Usage says how full the filesystem at a path is, or how large a block device.
	// Like Probe, it follows symlinks, and gives ErrDead, or ErrHung when ctx ends first.
	Usage(ctx context.Context, req UsageRequest) (Usage, error)
	// BootID returns a value that changes when the machine restarts.
	BootID() (string, error)
}

// BindRequest describes a bind mount. The new mount is no peer of its source:
// unmounting beneath one never unmounts beneath the other.
type BindRequest struct {
	Source string
	Target string
	// ReadOnly covers the mounts beneath Source too.
	ReadOnly bool
	// SubPath, if set, binds this directory or file beneath Source instead, and Bind creates a
	// missing mount point. Missing directories are made with Source's mode. Relative symlinks
	// that stay beneath Source are followed. An absolute path or symlink, a ".." in SubPath
	// and a symlink that climbs out give fs.ErrInvalid, even if the tree changes meanwhile.
	SubPath string
	// Flags are added to those that Source and the mounts beneath it have.
	Flags Flags
	// IDMap, if set, makes the bind and the mounts beneath it ID-mapped. No file is changed.
	// Where the kernel or a filesystem cannot, the error wraps errors.ErrUnsupported.
	IDMap IDMap
	// OwnerIfEmpty, if set, becomes the owner of the directory that is bound, if that holds
	// nothing but an empty lost+found. The fake of mounttest changes no owner.
	OwnerIfEmpty *Owner
}

// GroupRequest describes a change of group.
type GroupRequest struct {
	// Path is a directory or a file. A symlink is refused: see Follow.
	Path string
	// GID becomes every file's group. Owner and group may then read and write each, and
	// search each directory. Directories get the setgid bit, so that new files inherit GID.
	GID int64
}

// UsageRequest describes what to measure.
type UsageRequest struct {
	Path string
	// Walk makes Used count only the tree at Path, which takes a look at every file.
	// It follows no symlink in the tree, enters no other mount, and counts hard links once.
	Walk bool
}

// Usage is how full a filesystem is. A block device has only Bytes.Total.
type Usage struct {
	Bytes  Amount
	Inodes Amount
}

// Amount is a quantity of one resource. Available is what an ordinary user can still have.
type Amount struct {
	Total     int64 `json:"total"`
	Used      int64 `json:"used"`
	Available int64 `json:"available"`
}

// MountRequest describes a filesystem mount.
type MountRequest struct {
	// Source is a device, a remote export or a label. It cannot start with a dash.
	Source string
	Target string
	FSType string
	// Options are mount options. An item may join several, as SplitOptions reads them. More
	// than 4095 bytes in all are refused, as the kernel would cut them short. An error gives
	// a rejected option's place, as "mountOptions[0]", and no option or value of 8 bytes or more.
	Options []string
	// Added counts the items at the end of Options that the program has added to its user's. An error gives no place for those.
	Added int
}

// UnmountRequest describes an unmount.
type UnmountRequest struct {
	Target string
	// Lazy takes a busy mount out of sight at once. Whoever has files open keeps them.
	Lazy bool
	// Once gives ErrBusy at the first refusal, for a caller that expects it. Otherwise a use that lasts only a moment is waited out.
	Once bool
}

// Kind is the type of file at a path.
type Kind uint8

// The kinds of file.
const (
	Missing Kind = iota
	Directory
	File
	Symlink
	BlockDevice
	CharDevice
	Socket
	Pipe
)

// String returns the kind in words, such as "block device".
func (k Kind) String() string {
	names := [...]string{"nothing", "directory", "file", "symlink", "block device", "character device", "socket", "pipe"}
	if int(k) >= len(names) {
		return "unknown kind of file"
	}
	return names[k]
}

// Info is what is at a path. The zero value means that the path does not exist.
type Info struct {
	Kind Kind
	// Mounted says that the path is a mount point.
	Mounted bool
	// ReadOnly says that nothing can be written at or beneath the path. For a block
	// device it describes the device, as a read-only mount does not stop writes to one.
	ReadOnly bool
	// MountID identifies the mount that the path is on, in this mount namespace and boot.
	MountID uint64
	// FileID identifies the file or directory shown, in this boot. A bind has its source's.
	// An xfs that has shut down no longer tells it, and is known by its MountID alone.
	FileID uint64
	// Link is where a symlink points, as written in it.
	Link string
	// Flags are those that a mount point, and every mount that shows beneath it, all have.
	// IDMapped says that they all have an ID map. Neither is set for a path that is no mount point.
	Flags    Flags
	IDMapped bool
}

// markedID is set in a MountID whose upper half tells what the mount shows, and whose lower half is the kernel's number.
const markedID = 1 << 63

// IsOn reports whether the path is on the mount that had that MountID, which may have been stored by any release.
func (i Info) IsOn(mountID uint64) bool {
	return i.MountID == mountID || i.MountID&markedID != 0 && i.MountID&math.MaxUint32 == mountID
}

// Entry is one layer in the mount table.
type Entry struct {
	Path   string
	FSType string
	Source string
	// Options are the mount's own flags, such as "ro" and "nosuid", not the filesystem's.
	Options []string
	// Shared says that mounts made beneath Path propagate to other mount namespaces.
	Shared bool
}

// Errors that a Mounter wraps in an *fs.PathError. Where the platform has no
// mounts, the error is errors.ErrUnsupported.
var (
	// ErrBusy means that a process still uses the mount.
	ErrBusy = errors.New("mount is in use")
	// ErrDead means that the filesystem's server has gone: a FUSE daemon died, a handle is stale.
	// Or an ext4 or xfs has shut down, or turned read-only after an error; or the disk, or the filesystem
	// that has a loop device's file, has gone that way. Or the source of a bind has been deleted. Only a fresh mount can work.
	ErrDead = errors.New("mount is dead")
	// ErrHung means that the filesystem did not answer in time.
	ErrHung = errors.New("mount does not answer")
	// ErrMounted means that a mount is in the way.
	ErrMounted = errors.New("a mount is in the way")
	// ErrNotEmpty means that a mount point holds data of its own.
	ErrNotEmpty = errors.New("mount point holds data")
)
