package csi

import (
	"context"
	"maps"
	"path"
	"strconv"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/volume"
)

func (c nodeCaps) stages() bool { return c[pb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME] }

func (c nodeCaps) stagesFor(spec *volume.Spec) bool { return c.stages() && !spec.Ephemeral }

// staging checks path and returns it, or "" for a volume that is not staged.
func (c nodeCaps) staging(spec *volume.Spec, path string) (string, error) {
	if !c.stagesFor(spec) {
		return "", nil
	}
	return path, checkPath("StagingPath", path)
}

func (c nodeCaps) mountGroup() bool { return c[pb.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] }

// capability builds the one for both stage and publish, which some drivers compare.
func (c nodeCaps) capability(spec *volume.Spec, options []string, group *int64) (*pb.VolumeCapability, error) {
	if group != nil && *group < 0 {
		return nil, invalid("FSGroup must be a group id, not %d", *group)
	}
	capability := volumeCapability(spec, c.multiWriter())
	if m := capability.GetMount(); m != nil {
		m.MountFlags = options
		if group != nil && c.mountGroup() {
			m.VolumeMountGroup = strconv.FormatInt(*group, 10)
		}
	}
	return capability, nil
}

// CanDeviceMount reports whether the driver stages its volumes. An inline volume is never staged.
func (p *Plugin) CanDeviceMount(ctx context.Context, spec *volume.Spec) (bool, error) {
	var stages bool
	err := p.run(ctx, p.node, pb.Node_NodeGetCapabilities_FullMethodName, subject{spec: spec}, func(s *session) error {
		caps, err := s.nodeCaps(ctx)
		stages = caps.stagesFor(spec)
		return err
	})
	return stages, err
}

// MountDevice calls NodeStageVolume, if the driver stages.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	const method = pb.Node_NodeStageVolume_FullMethodName
	about := subject{spec: req.Spec, attachment: req.Attachment, secret: req.Secret}
	return p.run(ctx, p.node, method, about, func(s *session) error {
		caps, err := s.nodeCaps(ctx)
		if err != nil || !caps.stagesFor(req.Spec) {
			return err
		}
		if err := checkPath("StagingPath", req.StagingPath); err != nil {
			return err
		}
		about.options = req.MountOptions()
		capability, err := caps.capability(p.withDefaults(req.Spec), about.options, req.FSGroup)
		if err != nil {
			return err
		}
		return s.invoke(ctx, method, &pb.NodeStageVolumeRequest{
			VolumeId:          req.Spec.Handle,
			PublishContext:    req.Attachment.PublishContext,
			StagingTargetPath: req.StagingPath,
			VolumeCapability:  capability,
			Secrets:           req.Secret,
			VolumeContext:     attributes(req.Spec),
		}, &pb.NodeStageVolumeResponse{}, about)
	})
}

// UnmountDevice calls NodeUnstageVolume, if the driver stages.
func (p *Plugin) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	const method = pb.Node_NodeUnstageVolume_FullMethodName
	about := subject{spec: req.Spec}
	return p.run(ctx, p.node, method, about, func(s *session) error {
		caps, err := s.nodeCaps(ctx)
		if err != nil || !caps.stagesFor(req.Spec) {
			return err
		}
		if err := checkPath("StagingPath", req.StagingPath); err != nil {
			return err
		}
		return s.invoke(ctx, method, &pb.NodeUnstageVolumeRequest{
			VolumeId:          req.Spec.Handle,
			StagingTargetPath: req.StagingPath,
		}, &pb.NodeUnstageVolumeResponse{}, about)
	})
}

// SetUp calls NodePublishVolume. A driver that stages needs req.StagingPath; any other is not sent it.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	const method = pb.Node_NodePublishVolume_FullMethodName
	about := subject{spec: req.Spec, attachment: req.Attachment, secret: req.Secret}
	return p.run(ctx, p.node, method, about, func(s *session) error {
		if err := checkPath("TargetPath", req.TargetPath); err != nil {
			return err
		}
		caps, err := s.nodeCaps(ctx)
		if err != nil {
			return err
		}
		staging, err := caps.staging(req.Spec, req.StagingPath)
		if err != nil {
			return err
		}
		about.options, about.tokens = req.MountOptions(), req.Tokens
		capability, err := caps.capability(p.withDefaults(req.Spec), about.options, req.FSGroup)
		if err != nil {
			return err
		}
		volumeContext, secrets, err := publishMaps(req, p.Settings())
		if err != nil {
			return err
		}
		return s.invoke(ctx, method, &pb.NodePublishVolumeRequest{
			VolumeId:          req.Spec.Handle,
			PublishContext:    req.Attachment.PublishContext,
			StagingTargetPath: staging,
			TargetPath:        req.TargetPath,
			VolumeCapability:  capability,
			Readonly:          req.IsReadOnly(),
			Secrets:           secrets,
			VolumeContext:     volumeContext,
		}, &pb.NodePublishVolumeResponse{}, about)
	})
}

// TearDown calls NodeUnpublishVolume.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	const method = pb.Node_NodeUnpublishVolume_FullMethodName
	about := subject{spec: req.Spec}
	return p.run(ctx, p.node, method, about, func(s *session) error {
		if err := checkPath("TargetPath", req.TargetPath); err != nil {
			return err
		}
		return s.invoke(ctx, method, &pb.NodeUnpublishVolumeRequest{
			VolumeId:   req.Spec.Handle,
			TargetPath: req.TargetPath,
		}, &pb.NodeUnpublishVolumeResponse{}, about)
	})
}

// NodeInfo calls NodeGetInfo, once per connection. A driver that does not attach need not serve it;
// if one that attaches does not, the error is permanent.
func (p *Plugin) NodeInfo(ctx context.Context) (volume.NodeInfo, error) {
	const method = pb.Node_NodeGetInfo_FullMethodName
	var node nodeInfo
	var asked *session
	err := p.node.do(ctx, func(s *session) (err error) {
		asked = s
		if node, err = s.nodeInfo(ctx); err != nil {
			return err
		}
		caps, err := s.nodeCaps(ctx)
		if node.MountGroup = caps.mountGroup(); status.Code(err) == codes.Unimplemented {
			return nil // a controller's socket can still provision
		}
		return err
	})
	if err == nil && node.noID != nil && !p.Settings().SkipAttach {
		// A controller that cannot be asked is for Attach to report.
		_ = p.withAttach(ctx, func(*session, controllerCaps) error {
			asked.forgetNodeInfo()
			err = node.noID
			return nil
		})
	}
	if err != nil {
		return volume.NodeInfo{}, failed(path.Base(method), nil, err)
	}
	node.Topology = maps.Clone(node.Topology)
	return node.NodeInfo, nil
}
