package mounttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/volkit/volkit/mount"
)

// The size of every filesystem that was given none.
const fakeBytes, fakeInodes = 1 << 40, 1 << 26

// SetGroup implements mount.Mounter. It changes no file, and notes the group for Group.
func (f *Fake) SetGroup(ctx context.Context, req mount.GroupRequest) error {
	return f.at(ctx, OpSetGroup, req.Path, func(p place) error {
		switch gid, noted := f.notedGroup(p); {
		case req.GID < 0 || req.GID >= math.MaxUint32:
			return invalid(fmt.Sprintf("the group %d is not between 0 and %d", req.GID, int64(math.MaxUint32-1)))
		case p.kind == mount.Missing:
			return syscall.ENOENT
		case p.kind == mount.Symlink:
			return invalid("the path is a symlink: name what it points to")
		case p.on.ask() != nil:
			return p.on.ask()
		case noted && gid == req.GID, p.kind == mount.BlockDevice, p.kind == mount.CharDevice:
			return nil
		case p.on.readOnly:
			return syscall.EROFS
		}
		f.forgetGroups(p.data)
		f.groups[p.data] = req.GID
		return nil
	})
}

// Group implements Machine.
func (f *Fake) Group(path string) (int64, error) {
	gid := int64(os.Getegid())
	err := f.do(context.Background(), "", path, func() error {
		p, err := f.find(path)
		if noted, ok := f.notedGroup(p); ok {
			gid = noted
		}
		return err
	})
	return gid, err
}

func (f *Fake) notedGroup(p place) (int64, bool) {
	for dir := range ancestors(p.data) {
		if gid, ok := f.groups[dir]; ok {
			return gid, true
		}
	}
	return 0, false
}

func (f *Fake) forgetGroups(data string) {
	maps.DeleteFunc(f.groups, func(path string, _ int64) bool { return within(data, path) })
}

// Usage implements mount.Mounter. With or without Walk, it adds up the lengths of the files at the path.
func (f *Fake) Usage(ctx context.Context, req mount.UsageRequest) (mount.Usage, error) {
	if err := ctx.Err(); err != nil {
		err = &fs.PathError{Op: string(OpUsage), Path: req.Path, Err: fmt.Errorf("%w: %w", mount.ErrHung, err)}
		return mount.Usage{}, f.record(Call{Op: OpUsage, Path: req.Path}, err)
	}
	var usage mount.Usage
	err := f.do(ctx, OpUsage, req.Path, func() error {
		p, err := f.find(req.Path)
		if err == nil {
			err = p.on.ask()
		}
		if err != nil {
			return err
		}
		bytes, inodes, err := p.count()
		of := func(total, used int64) mount.Amount {
			return mount.Amount{Total: total, Used: used, Available: max(total-used, 0)}
		}
		usage = mount.Usage{Bytes: of(cmp.Or(p.on.fs.size, fakeBytes), bytes), Inodes: of(fakeInodes, inodes)}
		if d := f.disks[p.data]; d != nil {
			bytes = d.size // a loop device does not grow with its file
		}
		if p.kind == mount.BlockDevice {
			usage = mount.Usage{Bytes: mount.Amount{Total: bytes}}
		}
		return err
	})
	if err != nil {
		return mount.Usage{}, err
	}
	return usage, nil
}

// count adds up the tree at p, less the mounts in it.
func (p place) count() (bytes, inodes int64, err error) {
	seen := map[uint64]bool{}
	err = filepath.Walk(p.data, func(path string, info fs.FileInfo, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case p.on.children[path] == nil:
			id := fileID(path, info)
			if !seen[id] && info.Mode().IsRegular() {
				bytes += info.Size()
			}
			seen[id] = true
		case info.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	return bytes, int64(len(seen)), err
}
