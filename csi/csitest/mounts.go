package csitest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// Server returns the daemon behind a volume's latest mount under [DeadServer], or nil if it has had none.
func (d *Driver) Server(handle string) *mounttest.Server {
	if v := d.volume(handle); v != nil {
		return v.server.Load()
	}
	return nil
}

// show makes req.Target show req.Source, as well as the driver's habits let it.
func (s node) show(ctx context.Context, v *vol, req mount.BindRequest, isTarget bool) error {
	var err error
	switch m := s.d.disk.mounter; {
	case s.d.disk.absent():
	case isTarget && s.cfg.has(MountsNothing):
		err = os.MkdirAll(req.Target, 0o750)
	case isTarget && s.cfg.has(SymlinkTarget):
		if err = os.Symlink(req.Source, req.Target); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	case isTarget && s.cfg.has(StacksMounts) && s.d.disk.mounted(ctx, req.Target):
		err = m.Bind(ctx, req)
	case s.cfg.has(DeadServer, IgnoresReadOnly, BindsBareStaging, UnsharedTargets, LosesWrites, LateStage) && s.d.disk.mounted(ctx, req.Target):
		// Whatever is mounted will do.
	case s.cfg.has(DeadServer) && req.Source == v.data:
		err = s.mountServer(v, req.Target)
	default:
		err = mount.EnsureBind(ctx, m, req)
	}
	if err != nil {
		return internal(err)
	}
	s.d.owners.Store(req.Target, v)
	return nil
}

func (s node) mountServer(v *vol, path string) error {
	machine, err := s.d.disk.machine()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	server, err := machine.MountServer(path)
	if err == nil {
		v.server.Store(server)
	}
	return err
}

// hide undoes v's mount at path. Another volume's stays: v is not there, which is all that was asked.
func (s node) hide(ctx context.Context, v *vol, path string, undo func(context.Context, mount.Mounter, string) error) error {
	if s.d.taken(ctx, v, path) {
		return nil
	}
	if !s.d.disk.absent() {
		err := undo(ctx, s.d.disk.mounter, path)
		if errors.Is(err, mount.ErrBusy) && s.cfg.has(BusyAsInternal) {
			return errBusy
		}
		if err != nil {
			return internal(err)
		}
	}
	if !s.cfg.has(LeavesTarget) {
		s.d.owners.Delete(path)
	}
	return nil
}

var errBusy = status.Error(codes.Internal, "device or resource busy")

// peel removes one layer, and the mount point with the last.
func peel(ctx context.Context, m mount.Mounter, path string) error {
	if err := m.Unmount(ctx, mount.UnmountRequest{Target: path}); err != nil || (disk{m}).mounted(ctx, path) {
		return err
	}
	return mount.Clear(ctx, m, path)
}

// needShared fails under NeedsSharedRoot unless the mount that holds path's directory is shared.
func (s node) needShared(ctx context.Context, path string) error {
	if !s.cfg.has(NeedsSharedRoot) || s.d.disk.absent() {
		return nil
	}
	entries, err := s.d.disk.mounter.List(ctx, filepath.VolumeName(path)+string(filepath.Separator))
	if err != nil {
		return internal(err)
	}
	holder := paths.MountOf(filepath.Dir(path), entries)
	if !holder.Shared {
		return status.Errorf(codes.Internal, "%q is not on a shared mount", path)
	}
	return nil
}
