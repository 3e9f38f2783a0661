package mounttest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/internal/check"
)

// Fake is a Machine whose mount table is in memory. It is safe for concurrent use and starts no goroutine.
type Fake struct {
	dir   string
	store string // holds the data of filesystems and devices; made when first needed

	mu      sync.Mutex
	host    *layer // the machine's own filesystem
	serial  uint64 // the last mount id
	bootID  string
	devices map[string]bool  // read-only or not, by real path
	groups  map[string]int64 // what SetGroup gave, by real path
	servers []*Server
	faults  []*Fault

	calls      []Call
	counts     map[Op]int
	unmodelled []string         // what the fake was asked for and gets wrong
	exports    map[string]bool  // the remote sources that were mounted
	disks      map[string]*disk // by real path; nil without WithDisks
}

var _ Machine = (*Fake)(nil)

// New returns a fake machine that is cleaned up with the test.
func New(t testing.TB) *Fake {
	t.Helper()
	base := scratch(t)
	f := newFake(filepath.Join(base, "m"), filepath.Join(base, "store"))
	t.Cleanup(func() {
		if err := f.Unmodelled(); err != nil {
			t.Log(err)
		}
		if err := errors.Join(f.Reboot(), os.RemoveAll(base)); err != nil {
			t.Errorf("clean up the fake machine: %v", err)
		}
	})
	if err := os.Mkdir(f.dir, 0o750); err != nil {
		t.Fatalf("make a scratch directory: %v", err)
	}
	return f
}

// NewAt returns a fake machine for use outside a test. Its Dir is dir, which must exist and is
// the caller's to delete. It keeps the data of filesystems and devices there, in ".mounttest".
func NewAt(dir string) *Fake {
	dir = canonical(dir)
	return newFake(dir, filepath.Join(dir, ".mounttest"))
}

func newFake(dir, store string) *Fake {
	host := &layer{id: 1, fs: &filesystem{fsType: "ext4", source: "host"}}
	return &Fake{
		dir: dir, store: store, host: host, serial: host.id, bootID: rand.Text(),
		devices: map[string]bool{}, groups: map[string]int64{}, counts: map[Op]int{}, exports: map[string]bool{},
	}
}

// hungError makes run wait for a server without the lock, and try again.
type hungError struct{ server *Server }

func (hungError) Error() string { return mount.ErrHung.Error() }

// ask stands for a request to l's filesystem.
func (l *layer) ask() error {
	switch err := l.fs.server.state(); {
	case errors.Is(err, mount.ErrHung):
		return hungError{l.fs.server}
	case err != nil:
		return fmt.Errorf("%w: %w", err, syscall.ENOTCONN)
	}
	return nil
}

// run does one operation under the lock, heeding ctx, faults, freezes and hung servers.
func (f *Fake) run(ctx context.Context, op Op, path string, step func() error) error {
	err := ctx.Err()
	for err == nil {
		f.mu.Lock()
		err = f.strike(op, path, step)
		err = cmp.Or(err, f.settle())
		f.mu.Unlock()
		var frozen frozenError
		if errors.As(err, &frozen) {
			select {
			case <-frozen.thawed:
			case <-ctx.Done():
			}
			err = ctx.Err()
			continue
		}
		hung, ok := errors.AsType[hungError](err)
		if !ok {
			break
		}
		if err = nil; !hung.server.wait(ctx) {
			err = fmt.Errorf("%w: %w", mount.ErrHung, ctx.Err())
		}
	}
	if _, named := errors.AsType[*fs.PathError](err); err == nil || named {
		return err
	}
	return &fs.PathError{Op: cmp.Or(string(op), "open"), Path: path, Err: err}
}

// at is do for an operation on whatever is at path, following no final symlink.
func (f *Fake) at(ctx context.Context, op Op, path string, step func(place) error) error {
	return f.do(ctx, op, path, func() error {
		p, err := f.walk(path, false)
		if err != nil {
			return err
		}
		return step(p)
	})
}

func invalid(why string) error { return check.Invalid(why) }

var errNotMounted = invalid("nothing is mounted there")

// mountPoint finds a place that can take a mount of the given kind.
func (f *Fake) mountPoint(path string, kind mount.Kind) (place, error) {
	p, err := f.walk(path, false)
	switch {
	case err != nil:
	case p.kind == mount.Missing:
		err = syscall.ENOENT
	case p.kind == mount.Symlink:
		err = invalid("the mount point is a symlink")
	case (p.kind == mount.Directory) != (kind == mount.Directory):
		err = fmt.Errorf("%w (%w)", invalid("the mount point is a "+p.kind.String()), syscall.ENOTDIR)
	}
	return p, err
}

// Bind implements mount.Mounter. It notes an ID map, and changes no owner.
func (f *Fake) Bind(ctx context.Context, req mount.BindRequest) error {
	call := Call{Op: OpBind, Path: req.Target, Source: req.Source, SubPath: req.SubPath, ReadOnly: req.ReadOnly, Flags: req.Flags, IDMap: req.IDMap}
	return f.answer(ctx, call, func() error {
		if err := req.IDMap.Validate(); err != nil {
			return err
		}
		source, err := f.find(req.Source)
		if err == nil && req.SubPath != "" {
			if source, err = f.subPath(source, req.SubPath); err != nil {
				return fmt.Errorf("sub-path %.256q: %w", req.SubPath, err)
			}
			err = f.ensurePoint(req.Target, source.kind)
		}
		if err != nil {
			return err
		}
		target, err := f.mountPoint(req.Target, source.kind)
		if err != nil {
			return err
		}
		clone := func(l *layer, root file) *layer {
			return &layer{fs: l.fs, root: root, flags: withFlags(l.flags, req.Flags), readOnly: l.readOnly || req.ReadOnly, idMapped: l.idMapped || !req.IDMap.IsZero()}
		}
		below := source.on.below(source.data)
		if !req.IDMap.IsZero() {
			if err := checkMappable(append(below, source.on)); err != nil {
				return err
			}
		}
		clones := map[*layer]*layer{source.on: clone(source.on, source.file)}
		f.attach(clones[source.on], target.on, target.data, target.path)
		for _, l := range below {
			parent := clones[l.parent]
			clones[l] = clone(l, l.root)
			f.attach(clones[l], parent, l.point, filepath.Join(parent.path, l.point[len(parent.root.data):]))
		}
		return nil
	})
}

// Unmount implements mount.Mounter.
func (f *Fake) Unmount(ctx context.Context, req mount.UnmountRequest) error {
	return f.answer(ctx, Call{Op: OpUnmount, Path: req.Target, Lazy: req.Lazy}, func() error {
		p, err := f.walk(req.Target, false)
		if err != nil {
			return err
		}
		if p.path == filepath.Dir(p.path) {
			return invalid("the path is the root directory")
		} else if !p.mounted() {
			return nil
		}
		if !req.Lazy && slices.ContainsFunc(p.on.tree(), func(l *layer) bool { return l.holds > 0 }) {
			return mount.ErrBusy
		}
		return p.on.detach()
	})
}

// SetReadOnly implements mount.Mounter.
func (f *Fake) SetReadOnly(ctx context.Context, path string) error {
	return f.at(ctx, OpSetReadOnly, path, func(p place) error {
		if p.kind == mount.Missing {
			return syscall.ENOENT
		} else if !p.mounted() {
			return errNotMounted
		}
		for _, l := range p.on.tree() {
			l.readOnly = true
		}
		return nil
	})
}

// Inspect implements mount.Mounter.
func (f *Fake) Inspect(ctx context.Context, path string) (mount.Info, error) {
	var info mount.Info
	err := f.at(ctx, OpInspect, path, func(p place) (err error) {
		if p.kind == mount.Missing {
			return nil
		}
		info = mount.Info{Kind: p.kind, Mounted: p.mounted(), ReadOnly: !p.writable(), MountID: p.on.id, FileID: p.id}
		if info.Mounted {
			info.Flags, info.IDMapped = p.on.commonAttributes()
		}
		switch p.kind {
		case mount.BlockDevice:
			info.ReadOnly = f.devices[p.data]
		case mount.Symlink:
			info.Link, err = os.Readlink(p.data)
		}
		return err
	})
	if err != nil {
		return mount.Info{}, err
	}
	return info, nil
}

// Probe implements mount.Mounter.
func (f *Fake) Probe(ctx context.Context, path string) error {
	if err := ctx.Err(); err != nil {
		return f.record(Call{Op: OpProbe, Path: path}, &fs.PathError{Op: string(OpProbe), Path: path, Err: fmt.Errorf("%w: %w", mount.ErrHung, err)})
	}
	return f.do(ctx, OpProbe, path, func() error {
		p, err := f.find(path)
		if err != nil {
			return err
		}
		return p.on.ask()
	})
}

// List implements mount.Mounter. It knows the fake's own mounts, and one filesystem at the root.
func (f *Fake) List(ctx context.Context, dir string) ([]mount.Entry, error) {
	var entries []mount.Entry
	err := f.do(ctx, OpList, dir, func() error {
		p, err := f.walk(dir, true)
		if err != nil || p.kind == mount.Missing {
			return err
		}
		var layers []*layer
		if p.path == filepath.Dir(p.path) {
			layers = append(layers, &layer{fs: f.host.fs, path: p.path})
		}
		// From the host down, since layers that a later mount hides are listed too.
		for _, l := range f.host.showing(p.path, p.path, layers) {
			entry := mount.Entry{Path: l.path, FSType: l.fs.fsType, Source: l.fs.source, Options: l.ownOptions()}
			if _, device := f.devices[l.root.data]; device && f.disks != nil {
				entry.FSType = "devtmpfs"
			}
			entries = append(entries, entry)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// showing appends the layers within l at and beneath dir, whose real path in l is data.
func (l *layer) showing(dir, data string, found []*layer) []*layer {
	found = append(found, l.below(data)...)
	for point := range ancestors(data) {
		if child := l.children[point]; child != nil && point != data {
			found = child.showing(dir, filepath.Join(child.root.data, dir[len(child.path):]), found)
		}
	}
	return found
}

// Remove implements mount.Mounter.
func (f *Fake) Remove(ctx context.Context, path string) error {
	return f.at(ctx, OpRemove, path, func(p place) error {
		switch {
		case p.kind == mount.Missing:
			return nil
		case p.mounted():
			return mount.ErrMounted
		case p.kind == mount.Socket || p.kind == mount.Pipe:
			return mount.ErrNotEmpty
		case p.kind == mount.File:
			if info, err := os.Lstat(p.data); err != nil {
				return err
			} else if info.Size() > 0 {
				return mount.ErrNotEmpty
			}
		}
		if p.on.readOnly {
			return syscall.EROFS
		}
		err := os.Remove(p.data)
		if errors.Is(err, fs.ErrExist) { // how package os reads "directory not empty"
			return mount.ErrNotEmpty
		} else if err == nil {
			delete(f.groups, p.data)
		}
		return err
	})
}

// RemoveAll implements mount.Mounter.
func (f *Fake) RemoveAll(ctx context.Context, path string) error {
	return f.at(ctx, OpRemoveAll, path, func(p place) error {
		switch below := p.on.below(p.data); {
		case p.kind == mount.Missing:
			return nil
		case p.mounted():
			return mount.ErrMounted
		case p.data == filepath.Dir(p.data):
			return invalid("the path is the root directory")
		case len(below) > 0:
			return &fs.PathError{Op: string(OpRemoveAll), Path: below[0].path, Err: mount.ErrMounted}
		case p.on.readOnly:
			return syscall.EROFS
		}
		f.forgetGroups(p.data)
		return os.RemoveAll(p.data)
	})
}

// BootID implements mount.Mounter.
func (f *Fake) BootID() (string, error) {
	f.mu.Lock()
	id := f.bootID
	err := f.strike(OpBootID, "", func() error { return nil })
	f.mu.Unlock()
	if err != nil {
		id = ""
		err = fmt.Errorf("%s: %w", OpBootID, err)
	}
	return id, f.record(Call{Op: OpBootID}, err)
}
