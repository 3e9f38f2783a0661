package csitest

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/mount"
)

// node does the work of calls that judge has passed.
type node struct {
	csi.UnimplementedNodeServer
	cfg *Config
	d   *Driver
}

func (s node) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	if !flightOf(ctx).serves(false) {
		return nil, errOtherSocket
	}
	return &csi.NodeGetInfoResponse{NodeId: s.cfg.NodeID, MaxVolumesPerNode: int64(s.cfg.MaxVolumes), AccessibleTopology: s.cfg.topology()}, nil
}

func (s node) isBlock(c *csi.VolumeCapability) bool {
	return c.GetBlock() != nil && !s.cfg.has(BlockAsDirectory)
}

func (s node) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	f, c := flightOf(ctx), req.GetVolumeCapability()
	v := f.vol
	want := &step{path: f.Path, capability: c, boot: s.d.disk.boot(), bare: s.isBlock(c) || s.cfg.has(StagesNothing, MountsNothing)}
	if s.d.live(ctx, v.staged) {
		if !v.staged.same(want) {
			return nil, status.Error(codes.AlreadyExists, "the volume is staged here with another capability")
		}
		if err := s.needShared(ctx, f.Path); err != nil {
			return nil, err
		}
	}
	err := s.remake(f, f.Path)
	switch {
	case err != nil:
	case s.isBlock(c):
		_, err = s.d.disk.device(v, false)
	case !want.bare:
		err = s.show(ctx, v, mount.BindRequest{Source: v.data, Target: f.Path}, false)
	}
	if err != nil {
		return nil, err
	}
	s.applyGroup(v, c)
	if !f.overtaken.Load() {
		v.staged = want
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// remake makes a directory that the caller may have deleted while a late call ran.
func (s node) remake(f *flight, dir string) error {
	if !s.cfg.has(LateStage) && !f.overtaken.Load() || s.d.disk.absent() || s.d.disk.mounted(s.d.life, dir) {
		return nil
	}
	return internal(os.MkdirAll(dir, 0o750))
}

func (s node) NodeUnstageVolume(ctx context.Context, _ *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	f := flightOf(ctx)
	v, staged := f.vol, f.vol.staged.at(f.Path)
	there := staged && s.d.live(ctx, v.staged) || !s.d.disk.absent() && s.d.disk.mounted(ctx, f.Path)
	if there {
		if err := s.needShared(ctx, f.Path); err != nil {
			return nil, err
		}
	}
	if s.cfg.has(CountsPublishes) {
		for path, n := range v.publishes {
			if n > 0 {
				return nil, status.Errorf(codes.FailedPrecondition, "the volume is still published at %q", path)
			}
		}
	}
	undo := mount.UnmountAll
	if s.cfg.has(RemovesStaging) {
		undo = mount.Clear
	}
	if v.targets[f.Path] == nil && !s.cfg.has(LeavesStaging) {
		if err := s.hide(ctx, v, f.Path, undo); err != nil {
			return nil, err
		}
	}
	v.unstage(f.Path)
	if staged && s.cfg.has(LosesWrites) {
		if err := s.d.disk.wipe(v); err != nil {
			return nil, err
		}
	}
	return &csi.NodeUnstageVolumeResponse{}, s.cfg.undone(there)
}

// undone is the answer to an undoing that has worked.
func (c *Config) undone(wasThere bool) error {
	if !wasThere && c.has(NotFoundWhenGone) {
		return status.Error(codes.NotFound, "there is nothing to undo")
	}
	return nil
}

func (s node) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	f, c := flightOf(ctx), req.GetVolumeCapability()
	v, late := f.vol, f.overtaken.Load()
	want := &step{
		path: f.Path, capability: c, readOnly: req.GetReadonly() && !s.cfg.has(IgnoresReadOnly),
		boot: s.d.disk.boot(), bare: s.cfg.has(SymlinkTarget, MountsNothing),
	}
	mode := c.GetAccessMode().GetMode()
	single := mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER || mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	repeat, staged := s.d.live(ctx, v.targets[f.Path]), s.d.live(ctx, v.staged)
	switch {
	case repeat && !v.targets[f.Path].same(want):
		return nil, status.Error(codes.AlreadyExists, "the volume is published here with other arguments")
	case single && s.cfg.SingleTarget && s.d.otherTarget(ctx, v, f.Path) != nil:
		return nil, status.Errorf(codes.FailedPrecondition, "a %v volume is published at another target already", mode)
	case f.stages() && !staged && !late && !s.cfg.has(BindsBareStaging):
		// No breach: the mount went from outside, perhaps just after the caller looked.
		return nil, status.Error(codes.FailedPrecondition, "nothing is mounted at the staging path: stage again")
	}

	bind := mount.BindRequest{Source: v.data, Target: f.Path}
	bind.ReadOnly = req.GetReadonly() || v.attached != nil && v.attached.readOnly || slices.Contains(mount.SplitOptions(c.GetMount().GetMountFlags()), "ro") ||
		mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	enforce := bind.ReadOnly && !s.cfg.has(IgnoresReadOnly)
	if !s.isBlock(c) {
		bind.ReadOnly = enforce
	}
	err := s.remake(f, filepath.Dir(f.Path))
	switch {
	case err != nil:
	case s.cfg.has(UnsharedTargets) && !repeat && (!s.isBlock(c) || !enforce):
		bind.Source, err = s.d.disk.private(v, s.isBlock(c))
	case s.isBlock(c):
		bind.Source, err = s.d.disk.device(v, enforce)
	case f.stages() && !want.bare && (staged && !v.staged.bare || !staged && !late):
		bind.Source = req.GetStagingTargetPath()
	}
	if err == nil {
		err = s.show(ctx, v, bind, true)
	}
	if err != nil {
		return nil, err
	}
	s.applyGroup(v, c)
	v.dormant.Store(false)
	if !repeat {
		v.publishes[f.Path]++
	}
	if !late {
		v.targets[f.Path], v.lastPublished = want, c
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

// stages says whether the call's volume is staged before it is published.
func (f *flight) stages() bool { return f.cfg.Stage && !f.ephemeral() }

func (f *flight) ephemeral() bool { return f.vol != nil && f.vol.ephemeral }

// asksEphemeral says whether the call would create an inline volume.
func (f *flight) asksEphemeral() bool {
	req, ok := f.Request.(*csi.NodePublishVolumeRequest)
	return ok && req.GetVolumeContext()["csi.storage.k8s.io/ephemeral"] == "true"
}

// admitEphemeral makes the record of an inline volume, which exists only once its publish has acted.
func (d *Driver) admitEphemeral(f *flight) error {
	if !f.cfg.Ephemeral || !f.asksEphemeral() || f.Handle == "" || d.volume(f.Handle) != nil {
		return nil
	}
	v, err := d.newVolume(f.cfg, f.Handle)
	if err != nil {
		return internal(err)
	}
	v.ephemeral = true
	v.dormant.Store(true)
	d.volumes.LoadOrStore(f.Handle, v)
	return nil
}

// applyGroup hands the volume's root to the group that a capability names.
func (s node) applyGroup(v *vol, c *csi.VolumeCapability) {
	group := c.GetMount().GetVolumeMountGroup()
	v.mountGroup = cmp.Or(group, v.mountGroup)
	if gid, err := strconv.Atoi(group); err == nil && !s.d.disk.absent() && os.Chown(v.data, -1, gid) == nil {
		_ = os.Chmod(v.data, 0o770|os.ModeSetgid) // like Chown, it may be denied; the record stands
	}
}

func (s node) NodeUnpublishVolume(ctx context.Context, _ *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	f := flightOf(ctx)
	v := f.vol
	count, known := v.publishes[f.Path]
	if !known && s.cfg.has(UnknownTargetFails) {
		return nil, status.Errorf(codes.Internal, "%q was never published", f.Path)
	}
	there := s.d.live(ctx, v.targets[f.Path]) || !s.d.disk.absent() && s.d.disk.mounted(ctx, f.Path)
	undo := mount.Clear
	switch {
	case s.cfg.has(StacksMounts):
		undo = peel
	case s.cfg.has(LeavesTarget):
		undo = mount.UnmountAll
	}
	if !v.staged.at(f.Path) && !s.cfg.has(LeavesMount) {
		if err := s.hide(ctx, v, f.Path, undo); err != nil {
			return nil, err
		}
	}
	delete(v.targets, f.Path)
	if count > 0 {
		v.publishes[f.Path] = 0
		if s.cfg.has(CountsPublishes) {
			v.publishes[f.Path] = count - 1
		}
	}
	if (v.ephemeral || there && !f.stages() && s.cfg.has(LosesWrites)) && s.d.otherTarget(ctx, v, "") == nil {
		v.dormant.Store(v.ephemeral)
		if err := s.d.disk.wipe(v); err != nil {
			return nil, err
		}
	}
	return &csi.NodeUnpublishVolumeResponse{}, s.cfg.undone(there)
}

// internal makes an INTERNAL answer of an error, if there is one.
func internal(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Internal, err.Error())
}
