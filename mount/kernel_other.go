//go:build !linux

package mount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
)

var errNeedsLinux = fmt.Errorf("%w: real mounts need Linux", errors.ErrUnsupported)

type noKernel struct{}

func newKernel(Config) Mounter { return noKernel{} }

func unsupported(op, path string) error {
	return &fs.PathError{Op: op, Path: path, Err: errNeedsLinux}
}

func (noKernel) Bind(_ context.Context, req BindRequest) error {
	return unsupported("bind", req.Target)
}

func (noKernel) Mount(_ context.Context, req MountRequest) error {
	return unsupported("mount", req.Target)
}

func (noKernel) Unmount(_ context.Context, req UnmountRequest) error {
	return unsupported("unmount", req.Target)
}

func (noKernel) SetReadOnly(_ context.Context, path string) error {
	return unsupported("set read-only", path)
}

func (noKernel) SetGroup(_ context.Context, req GroupRequest) error {
	return unsupported("set group", req.Path)
}

func (noKernel) Usage(_ context.Context, req UsageRequest) (Usage, error) {
	return Usage{}, unsupported("measure", req.Path)
}

func (noKernel) Inspect(_ context.Context, path string) (Info, error) {
	return Info{}, unsupported("inspect", path)
}

func (noKernel) List(_ context.Context, dir string) ([]Entry, error) {
	return nil, unsupported("list", dir)
}

func (noKernel) Probe(_ context.Context, path string) error     { return unsupported("probe", path) }
func (noKernel) Remove(_ context.Context, path string) error    { return unsupported("remove", path) }
func (noKernel) RemoveAll(_ context.Context, path string) error { return unsupported("remove", path) }
func (noKernel) BootID() (string, error)                        { return "", unsupported("read", "boot id") }
