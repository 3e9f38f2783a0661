package mounttest

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/volkit/volkit/mount"
)

// AttachLoop implements mount.Disks. The device is a hard link to the file, which must
// therefore be on the same real filesystem as Dir.
func (f *FakeDisks) AttachLoop(ctx context.Context, req mount.LoopRequest) (mount.Loop, error) {
	var loop mount.Loop
	err := f.answer(ctx, Call{Op: OpAttachLoop, Path: req.File, ReadOnly: req.ReadOnly}, func() error {
		if err := checkSectorSize(req.SectorSize); err != nil {
			return err
		}
		p, err := f.find(req.File)
		if err != nil {
			return err
		}
		if p.kind != mount.File {
			return invalid("a loop device needs a regular file")
		}
		d := f.loopOf(p.data)
		if d == nil {
			d, err = f.newLoop(p, req.ReadOnly)
			if err != nil {
				return err
			}
		}
		if f.devices[d.path] != req.ReadOnly {
			return fmt.Errorf("%w: %s has the file with read-only set to %t: detach it first", mount.ErrBusy, d.path, !req.ReadOnly)
		}
		d.detaching = false
		loop = mount.Loop{Device: d.path, ReadOnly: req.ReadOnly}
		return nil
	})
	if err != nil {
		return mount.Loop{}, err
	}
	return loop, nil
}

// checkSectorSize is all that the fake makes of sectors: any filesystem mounts from any size.
func checkSectorSize(size int) error {
	if size != 0 && size != 512 && size != 4096 {
		return invalid(fmt.Sprintf("the sector size must be 512 or 4096, not %d", size))
	}
	return nil
}

func (f *Fake) newLoop(image place, readOnly bool) (*disk, error) {
	if image.on.readOnly && !readOnly {
		return nil, syscall.EROFS
	}
	if err := os.MkdirAll(f.store, 0o750); err != nil {
		return nil, err
	}
	d := &disk{path: filepath.Join(f.store, "loop"+rand.Text()), backing: image.data}
	if err := os.Link(d.backing, d.path); err != nil {
		return nil, fmt.Errorf("%w (%v)", f.admit("a loop device for a file that cannot be linked into the machine's directory"), err) //nolint:errorlint // The cause is no answer that the kernel would give.
	}
	f.disks[d.path] = d
	f.devices[d.path] = readOnly
	return d, d.measure()
}

// measure makes a loop device as large as the whole sectors of its file.
func (d *disk) measure() error {
	info, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	d.size = info.Size() / 512 * 512
	return nil
}

// loopOf returns the loop device of the file at a real path, or of one that is gone from there, or nil.
func (f *Fake) loopOf(data string) *disk {
	file, err := os.Stat(data)
	if err != nil {
		return f.loopFrom(data)
	}
	for _, d := range f.disks {
		node, err := os.Stat(d.path)
		if err == nil && d.backing != "" && os.SameFile(file, node) {
			return d
		}
	}
	return nil
}

// loopFrom returns a loop device that was made for a real path, whatever is there now, or nil.
func (f *Fake) loopFrom(data string) *disk {
	for _, d := range f.disks {
		if d.backing == data {
			return d
		}
	}
	return nil
}

// onLoop answers a call about a file that need not exist.
func (f *FakeDisks) onLoop(ctx context.Context, op Op, file string, step func(data string) error) error {
	return f.do(ctx, op, file, func() error {
		p, err := f.walk(file, true)
		if err != nil {
			return err
		}
		return step(p.data)
	})
}

// FindLoop implements mount.Disks.
func (f *FakeDisks) FindLoop(ctx context.Context, file string) (mount.Loop, error) {
	var loop mount.Loop
	err := f.onLoop(ctx, OpFindLoop, file, func(data string) error {
		d := f.loopOf(data)
		if d == nil {
			return fmt.Errorf("no loop device: %w", fs.ErrNotExist)
		}
		loop = mount.Loop{Device: d.path, ReadOnly: f.devices[d.path]}
		return nil
	})
	if err != nil {
		return mount.Loop{}, err
	}
	return loop, nil
}

// DetachLoop implements mount.Disks. Only its filesystem keeps a device in use: the fake sees no open file.
func (f *FakeDisks) DetachLoop(ctx context.Context, file string) error {
	return f.onLoop(ctx, OpDetachLoop, file, func(data string) error {
		for _, find := range []func(string) *disk{f.loopOf, f.loopFrom} {
			for d := find(data); d != nil; d = find(data) {
				if d.fs != nil {
					d.detaching = true
					return fmt.Errorf("%w: %s is still mounted", mount.ErrBusy, d.path)
				}
				if err := f.dropLoop(d); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// ResizeLoop implements mount.Disks.
func (f *FakeDisks) ResizeLoop(ctx context.Context, file string) error {
	return f.onLoop(ctx, OpResizeLoop, file, func(data string) error {
		if d := f.loopOf(data); d != nil {
			return d.measure()
		}
		return nil
	})
}

func (f *Fake) dropLoop(d *disk) error {
	delete(f.disks, d.path)
	delete(f.devices, d.path)
	return os.RemoveAll(d.path)
}
