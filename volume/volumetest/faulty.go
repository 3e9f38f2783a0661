package volumetest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// faulty lets the suite step into a plugin's calls to any Machine, the kernel included.
type faulty struct {
	mounttest.Machine
	trap atomic.Pointer[trap]

	mu     sync.Mutex
	mounts []mount.MountRequest
}

// takeMounts returns the filesystem mounts that were asked for since it was last called.
func (f *faulty) takeMounts() []mount.MountRequest {
	f.mu.Lock()
	defer f.mu.Unlock()
	mounts := f.mounts
	f.mounts = nil
	return mounts
}

// Unwrap lets [mount.AsDisks] find the machine's loop devices.
func (f *faulty) Unwrap() mount.Mounter { return f.Machine }

// trap takes the place of one call to the Mounter.
type trap struct {
	left   atomic.Int32
	spring func(ctx context.Context, act func() error) error
	op     atomic.Pointer[string] // the method that sprang it
}

// arm sets a trap for the nth call from now. disarm returns the method that it caught, if any.
func (f *faulty) arm(n int32, spring func(ctx context.Context, act func() error) error) (disarm func() string) {
	t := &trap{spring: spring}
	t.left.Store(n)
	t.op.Store(new(""))
	f.trap.Store(t)
	return func() string {
		f.trap.Store(nil)
		return *t.op.Load()
	}
}

func (f *faulty) pass(ctx context.Context, op string, act func() error) error {
	t := f.trap.Load()
	if t == nil || t.left.Add(-1) != 0 {
		return act()
	}
	t.op.Store(&op)
	return t.spring(ctx, act)
}

// look is pass for a call that returns something, which a failed call does not.
func look[T any](ctx context.Context, f *faulty, op, path string, get func(context.Context, string) (T, error)) (T, error) {
	var got, zero T
	err := f.pass(ctx, op, func() (err error) {
		got, err = get(ctx, path)
		return err
	})
	if err != nil {
		return zero, err
	}
	return got, nil
}

func (f *faulty) Bind(ctx context.Context, req mount.BindRequest) error {
	return f.pass(ctx, "Bind", func() error { return f.Machine.Bind(ctx, req) })
}

func (f *faulty) Mount(ctx context.Context, req mount.MountRequest) error {
	noted := req
	noted.Options = slices.Clone(req.Options)
	f.mu.Lock()
	f.mounts = append(f.mounts, noted)
	f.mu.Unlock()
	return f.pass(ctx, "Mount", func() error { return f.Machine.Mount(ctx, req) })
}

func (f *faulty) Unmount(ctx context.Context, req mount.UnmountRequest) error {
	return f.pass(ctx, "Unmount", func() error { return f.Machine.Unmount(ctx, req) })
}

func (f *faulty) SetReadOnly(ctx context.Context, path string) error {
	return f.pass(ctx, "SetReadOnly", func() error { return f.Machine.SetReadOnly(ctx, path) })
}

func (f *faulty) Probe(ctx context.Context, path string) error {
	return f.pass(ctx, "Probe", func() error { return f.Machine.Probe(ctx, path) })
}

func (f *faulty) Remove(ctx context.Context, path string) error {
	return f.pass(ctx, "Remove", func() error { return f.Machine.Remove(ctx, path) })
}

func (f *faulty) RemoveAll(ctx context.Context, path string) error {
	return f.pass(ctx, "RemoveAll", func() error { return f.Machine.RemoveAll(ctx, path) })
}

func (f *faulty) Inspect(ctx context.Context, path string) (mount.Info, error) {
	return look(ctx, f, "Inspect", path, f.Machine.Inspect)
}

func (f *faulty) List(ctx context.Context, dir string) ([]mount.Entry, error) {
	return look(ctx, f, "List", dir, f.Machine.List)
}
