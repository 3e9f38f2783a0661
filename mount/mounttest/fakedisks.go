package mounttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/volkit/volkit/mount"
)

// FakeDisks is a Fake that is also a mount.Disks, so that a block plugin can be tested with no root.
//
// A loop device has the bytes of its file. Format writes a superblock of the fake's own, which Mount
// then demands. A filesystem's files follow its bytes: a copy of an image has them as they were at the
// last unmount or Freeze. They take no room in it, and only this machine can read them.
type FakeDisks struct{ *Fake }

var _ interface {
	Machine
	mount.Disks
	mount.Checker
} = (*FakeDisks)(nil)

// WithDisks gives the machine loop devices and filesystems. Call it before the first mount.
// The Fake itself is still no mount.Disks: hand the result to the code under test.
func (f *Fake) WithDisks() *FakeDisks {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.disks == nil {
		f.disks = map[string]*disk{}
	}
	return &FakeDisks{f}
}

// FakeWithDisks is New(t).WithDisks() in the shape of KernelWithDisks, as a suite's Config takes it.
func FakeWithDisks(t testing.TB) Machine {
	t.Helper()
	return New(t).WithDisks()
}

// EachWithDisks is Each for a test that needs loop devices and filesystems.
func EachWithDisks(t *testing.T, f func(t *testing.T, m Machine)) {
	t.Helper()
	t.Run("fake", func(t *testing.T) { f(t, FakeWithDisks(t)) })
	t.Run("kernel", func(t *testing.T) { f(t, KernelWithDisks(t)) })
}

// leastSize has the types that can be formatted, each with the smallest device that its mkfs takes.
var leastSize = map[string]int64{"ext3": 2 << 20, "ext4": 2 << 20, "xfs": 300 << 20}

var errDeviceMounted = fmt.Errorf("%w: the device is mounted", mount.ErrBusy)

func knownFilesystem(fsType string) error {
	if _, ok := leastSize[fsType]; !ok {
		return fmt.Errorf("%w: filesystem type %.40q is not ext4, ext3 or xfs", errors.ErrUnsupported, fsType)
	}
	return nil
}

// CanFormat implements mount.Disks, for a machine that has every tool.
func (f *FakeDisks) CanFormat(fsType string) error { return f.can(OpCanFormat, fsType) }

// CanGrowMounted implements mount.Disks, for a machine that has every tool and privilege.
func (f *FakeDisks) CanGrowMounted(fsType string) error { return f.can(OpCanGrowMounted, fsType) }

func (f *FakeDisks) can(op Op, fsType string) error {
	f.mu.Lock()
	err := f.strike(op, "", func() error { return knownFilesystem(fsType) })
	f.mu.Unlock()
	return f.record(Call{Op: op, FSType: fsType}, err)
}

// onDisk answers a call whose path is a block device or an image file.
func (f *FakeDisks) onDisk(ctx context.Context, call Call, step func(*disk) error) error {
	return f.answer(ctx, call, func() error {
		p, err := f.find(call.Path)
		if err != nil {
			return err
		}
		d, err := f.diskAt(p)
		if err != nil {
			return err
		}
		return step(d)
	})
}

// Examine implements mount.Disks. What a real mkfs or fdisk wrote gives ErrNotModelled.
func (f *FakeDisks) Examine(ctx context.Context, device string) (mount.Content, error) {
	var content mount.Content
	err := f.onDisk(ctx, Call{Op: OpExamine, Path: device}, func(d *disk) error {
		super, err := f.readSuperblock(d)
		content.Size = d.size
		switch {
		case err != nil:
			return err
		case d.size == 0:
			content.Description = "no bytes at all"
		case super.fsType != "":
			content.FSType = super.fsType
			content.Description = "a filesystem of type " + super.fsType
		case hasData(d.path):
			content.Description = "unrecognised data"
		default:
			content.Blank = true
			content.Description = "only zeros"
		}
		return nil
	})
	if err != nil {
		return mount.Content{}, err
	}
	return content, nil
}

// Format implements mount.Disks.
func (f *FakeDisks) Format(ctx context.Context, req mount.FormatRequest) error {
	return f.onDisk(ctx, Call{Op: OpFormat, Path: req.Device, FSType: req.FSType}, func(d *disk) error {
		if err := knownFilesystem(req.FSType); err != nil {
			return err
		}
		if err := checkSectorSize(req.SectorSize); err != nil {
			return err
		}
		// A journal takes 2048 blocks, and no block is smaller than a sector.
		switch least := max(leastSize[req.FSType], 2048*int64(req.SectorSize)); {
		case f.isMounted(d):
			return errDeviceMounted
		case f.devices[d.path]:
			return syscall.EROFS
		case d.size < least:
			return invalid(fmt.Sprintf("%s needs at least %d MiB", req.FSType, least>>20))
		}
		return superblock{fsType: req.FSType, size: d.size, tree: emptyTree}.write(d.path)
	})
}

// Grow implements mount.Disks.
func (f *FakeDisks) Grow(ctx context.Context, req mount.GrowRequest) error {
	return f.onDisk(ctx, Call{Op: OpGrow, Path: req.Device, FSType: req.FSType}, func(d *disk) error {
		if err := f.checkGrowth(d, req); err != nil {
			return err
		}
		super, err := f.filesystemOn(d, req.FSType)
		if err != nil {
			return err
		}
		super.size = d.size
		if d.fs != nil {
			d.fs.size = d.size
		}
		return super.write(d.path)
	})
}

func (f *FakeDisks) checkGrowth(d *disk, req mount.GrowRequest) error {
	if err := knownFilesystem(req.FSType); err != nil {
		return err
	}
	if req.MountPoint == "" {
		switch {
		case req.FSType == "xfs":
			return fmt.Errorf("%w: xfs grows only while it is mounted", errors.ErrUnsupported)
		case f.isMounted(d):
			return errDeviceMounted
		case f.devices[d.path]:
			return syscall.EROFS
		}
		return nil
	}
	at, err := f.find(req.MountPoint)
	switch {
	case err != nil:
		return err
	case at.on.fs != d.fs:
		return invalid("the device is not what is mounted at " + req.MountPoint)
	case at.on.readOnly:
		return syscall.EROFS
	}
	return d.fs.writable()
}

// Check implements mount.Checker. The fake's filesystems have no errors: inject mount.ErrDamaged with Fail.
func (f *FakeDisks) Check(ctx context.Context, device string) error {
	return f.onDisk(ctx, Call{Op: OpCheck, Path: device}, func(*disk) error { return nil })
}

// Freeze implements mount.Disks. It holds back WriteFile, but not writes to a path from Resolve.
func (f *FakeDisks) Freeze(ctx context.Context, path string) error {
	return f.at(ctx, OpFreeze, path, func(p place) error {
		fs := p.on.fs
		switch {
		case p.kind == mount.Missing:
			return syscall.ENOENT
		case p.kind != mount.Directory:
			return syscall.ENOTDIR
		case !p.mounted():
			return errNotMounted
		case fs == f.host.fs:
			return f.admit("freezing the machine's own filesystem")
		case fs.disk == nil:
			return fmt.Errorf("%w: only a filesystem on a block device can be frozen", errors.ErrUnsupported)
		case fs.thawed != nil:
			return fmt.Errorf("%w: it is frozen already", mount.ErrBusy)
		}
		if err := f.save(fs.disk); err != nil {
			return err
		}
		fs.thawed = make(chan struct{})
		return nil
	})
}

// Thaw implements mount.Disks.
func (f *FakeDisks) Thaw(ctx context.Context, path string) error {
	return f.at(ctx, OpThaw, path, func(p place) error {
		if p.mounted() {
			p.on.fs.thaw()
		}
		return nil
	})
}

// frozenError makes a call wait for a thaw without the lock, and try again.
type frozenError struct{ thawed chan struct{} }

func (frozenError) Error() string { return "the filesystem is frozen" }

// writable stands for the start of a write.
func (fs *filesystem) writable() error {
	if fs.thawed != nil {
		return frozenError{fs.thawed}
	}
	return nil
}

func (fs *filesystem) thaw() {
	if fs.thawed != nil {
		close(fs.thawed)
		fs.thawed = nil
	}
}

// ShowsDevice reports whether path is the device, or is on its filesystem.
// It stands in for comparing device numbers, which the fake's mounts do not have.
func (f *FakeDisks) ShowsDevice(path, device string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	at, err := f.find(path)
	if err != nil {
		return false
	}
	node, err := f.find(device)
	if err != nil || node.kind != mount.BlockDevice {
		return false
	}
	d := at.on.fs.disk
	return at.data == node.data || d != nil && d.path == node.data
}

// disk is a block device or, only while a call lasts, an image file.
type disk struct {
	path string // the real file that has its bytes
	size int64
	fs   *filesystem // while it is mounted
	live string      // the directory with the files of fs

	backing   string // the real path of a loop device's file
	detaching bool   // the loop device goes with its last user
}

func (f *Fake) diskAt(p place) (*disk, error) {
	if d := f.disks[p.data]; d != nil {
		return d, nil
	}
	_, own := f.devices[p.data]
	switch {
	case p.kind == mount.BlockDevice && !own:
		return nil, f.admit("a real block device")
	case p.kind != mount.BlockDevice && p.kind != mount.File:
		return nil, invalid("it is neither a block device nor a regular file")
	}
	info, err := os.Stat(p.data)
	if err != nil {
		return nil, err
	}
	d := &disk{path: p.data, size: info.Size()}
	if own {
		f.disks[d.path] = d
	}
	return d, nil
}

// isMounted also covers an image file whose loop device is.
func (f *Fake) isMounted(d *disk) bool {
	loop := f.loopOf(d.path)
	return d.fs != nil || loop != nil && loop.fs != nil
}

// needsDisk reports whether a mount is of a filesystem on a block device, on a machine that has those.
func (f *Fake) needsDisk(req mount.MountRequest) bool {
	return f.disks != nil && slices.Contains(diskTypes, req.FSType)
}

// mountDisk makes l show the filesystem on the request's device.
func (f *Fake) mountDisk(l *layer, req mount.MountRequest) error {
	device, err := f.find(req.Source)
	if err != nil {
		return fmt.Errorf("the device does not exist: %w", syscall.ENOENT)
	}
	d, err := f.diskAt(device)
	if err != nil {
		return err
	}
	super, err := f.filesystemOn(d, req.FSType)
	if err != nil {
		return err
	}
	if d.fs == nil {
		if err := f.load(d, super); err != nil {
			return err
		}
		d.fs = l.fs
		d.fs.disk = d
		d.fs.fsType = super.fsType
		d.fs.size = super.size
	}
	l.fs = d.fs
	l.readOnly = l.readOnly || f.devices[d.path]
	l.root, err = f.stat(d.live)
	return err
}

// settle puts away each filesystem that has lost its last user, and frees the loop devices that waited for that.
func (f *Fake) settle() (err error) {
	for _, d := range f.disks {
		if d.fs != nil && d.fs.layers == 0 && d.fs.holds == 0 && d.fs.thawed == nil {
			err = errors.Join(err, f.unload(d))
		}
		if d.detaching && d.fs == nil {
			err = errors.Join(err, f.dropLoop(d))
		}
	}
	return err
}

// shutDownDisks is Reboot's part, after the mounts have gone.
func (f *Fake) shutDownDisks() error {
	for _, d := range f.disks {
		d.detaching = d.backing != ""
		if d.fs != nil {
			d.fs.thaw()
			d.fs.holds = 0
		}
	}
	return f.settle()
}
