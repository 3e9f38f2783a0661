package csitest

import (
	"context"
	"slices"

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
	return &csi.NodeGetInfoResponse{NodeId: s.cfg.NodeID}, nil
}

func (s node) NodeGetCapabilities(ctx context.Context, _ *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	if !flightOf(ctx).serves(false) {
		return nil, errOtherSocket
	}
	reply := &csi.NodeGetCapabilitiesResponse{}
	add := func(on bool, rpc csi.NodeServiceCapability_RPC_Type) {
		if on {
			reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
				Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
			})
		}
	}
	add(s.cfg.Stage, csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)
	add(s.cfg.MultiWriter, csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)
	return reply, nil
}

func (s node) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	v, c := flightOf(ctx).vol, req.GetVolumeCapability()
	want := &step{path: req.GetStagingTargetPath(), capability: c, boot: s.d.disk.boot(), bare: c.GetBlock() != nil}
	if s.d.live(ctx, v.staged) && !v.staged.same(want) {
		return nil, status.Error(codes.AlreadyExists, "the volume is staged here with another capability")
	}
	var err error
	if want.bare {
		_, err = s.d.disk.device(v, false)
	} else {
		err = s.bind(ctx, v, mount.BindRequest{Source: v.data, Target: want.path})
	}
	if err != nil {
		return nil, err
	}
	v.staged = want
	return &csi.NodeStageVolumeResponse{}, nil
}

func (s node) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	v, path := flightOf(ctx).vol, req.GetStagingTargetPath()
	if v.targets[path] == nil {
		if err := s.unbind(ctx, v, path, mount.UnmountAll); err != nil {
			return nil, err
		}
	}
	v.unstage(path)
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (s node) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	v, c := flightOf(ctx).vol, req.GetVolumeCapability()
	want := &step{path: req.GetTargetPath(), capability: c, readOnly: req.GetReadonly()}
	mode := c.GetAccessMode().GetMode()
	single := mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER || mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	switch had := v.targets[want.path]; {
	case s.d.live(ctx, had) && !had.same(want):
		return nil, status.Error(codes.AlreadyExists, "the volume is published here with other arguments")
	case single && s.cfg.SingleTarget && s.d.otherTarget(ctx, v, want.path) != nil:
		return nil, status.Errorf(codes.FailedPrecondition, "a %v volume is published at another target already", mode)
	case s.cfg.Stage && !s.d.live(ctx, v.staged):
		// No breach: the mount went from outside, perhaps just after the caller looked.
		return nil, status.Error(codes.FailedPrecondition, "nothing is mounted at the staging path: stage again")
	}

	bind := mount.BindRequest{Source: v.data, Target: want.path}
	bind.ReadOnly = want.readOnly || v.attached != nil && v.attached.readOnly || slices.Contains(c.GetMount().GetMountFlags(), "ro") ||
		mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	if c.GetBlock() != nil {
		var err error
		if bind.Source, err = s.d.disk.device(v, bind.ReadOnly); err != nil {
			return nil, err
		}
	} else if s.cfg.Stage {
		bind.Source = v.staged.path
	}
	if err := s.bind(ctx, v, bind); err != nil {
		return nil, err
	}
	v.targets[want.path], v.lastPublished = want, c
	return &csi.NodePublishVolumeResponse{}, nil
}

func (s node) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	v, path := flightOf(ctx).vol, req.GetTargetPath()
	if !v.staged.at(path) {
		if err := s.unbind(ctx, v, path, mount.Clear); err != nil {
			return nil, err
		}
	}
	delete(v.targets, path)
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (s node) bind(ctx context.Context, v *vol, req mount.BindRequest) error {
	if !s.d.disk.absent() {
		if err := mount.EnsureBind(ctx, s.d.disk.mounter, req); err != nil {
			return internal(err)
		}
	}
	s.d.owners.Store(req.Target, v)
	return nil
}

// unbind undoes v's mount at path. Another volume's stays: v is not there, which is all that was asked.
func (s node) unbind(ctx context.Context, v *vol, path string, undo func(context.Context, mount.Mounter, string) error) error {
	if s.d.taken(ctx, v, path) {
		return nil
	}
	if !s.d.disk.absent() {
		if err := undo(ctx, s.d.disk.mounter, path); err != nil {
			return internal(err)
		}
	}
	s.d.owners.Delete(path)
	return nil
}

func internal(err error) error { return status.Error(codes.Internal, err.Error()) }
