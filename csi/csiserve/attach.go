package csiserve

import (
	"cmp"
	"context"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// attachKey takes the node as the plugin does: "" is this one.
func attachKey(handle, node string) store.Key { return key(attached, handle+"\x00"+node) }

// nodeFor turns a caller's node id into the plugin's. A plugin with no ids of its own knows only this node.
func (s *server) nodeFor(ctx context.Context, id string) (node string, exists bool, err error) {
	info, err := s.node(ctx)
	if strings.EqualFold(id, cmp.Or(info.ID, s.Host.NodeName)) {
		return "", true, err
	}
	return id, info.ID != "" && !s.NodeLocal, err
}

// steps reports which of its optional steps the plugin takes for spec.
func (s *server) steps(ctx context.Context, spec *volume.Spec) (attaches, stages bool, err error) {
	p, err := volume.Capabilities(ctx, s.Plugin)
	if err == nil && offer(p.Features).has(capability.Attach) {
		attaches, err = s.Plugin.(volume.Attachable).CanAttach(ctx, spec)
	}
	if err == nil && offer(p.Features).has(capability.Stage) {
		stages, err = s.Plugin.(volume.DeviceMountable).CanDeviceMount(ctx, spec)
	}
	return attaches, stages, volume.Postpone(err)
}

func (s controllerService) ControllerPublishVolume(ctx context.Context, req *pb.ControllerPublishVolumeRequest) (*pb.ControllerPublishVolumeResponse, error) {
	u, err := s.use(ctx, req.VolumeId, req.VolumeCapability, req.VolumeContext, codes.InvalidArgument)
	if err != nil {
		return nil, err
	}
	u.Spec.ReadOnly = u.Spec.ReadOnly || req.Readonly
	node, exists, err := s.nodeFor(ctx, req.NodeId)
	if err != nil || !exists {
		return nil, cmp.Or(err, verdict.Refusef(volume.ErrNotFound, "node %q is not the one that this driver runs on", req.NodeId))
	}
	release, err := s.hold(ctx, subject{"volume", u.Volume})
	if err != nil {
		return nil, err
	}
	defer release()
	if attaches, _, err := s.steps(ctx, u.Spec); err != nil || !attaches {
		return &pb.ControllerPublishVolumeResponse{}, err
	}
	if old, repeat := s.state.get(attachKey(u.Volume, node)); repeat && !sameAccess(old.Spec, u.Spec) {
		return nil, verdict.Refusef(volume.ErrConflict, "the volume is attached to node %q with other arguments: detach it first", req.NodeId)
	}
	attachment, err := s.attach(ctx, u.record, node, req.Secrets)
	return &pb.ControllerPublishVolumeResponse{PublishContext: attachment.PublishContext}, err
}

func (s *server) attach(ctx context.Context, u record, node string, secret volume.Secret) (volume.Attachment, error) {
	k := attachKey(u.Volume, node)
	old, repeat := s.state.get(k)
	r := record{Spec: u.Spec, Volume: u.Volume, Attachment: old.Attachment}
	if !repeat {
		r.Attachment.NodeID = node
	}
	err := s.state.step(ctx, k, r, func() error {
		a, err := s.Plugin.(volume.Attachable).Attach(ctx, volume.AttachRequest{Spec: r.Spec, NodeID: node, Secret: secret})
		if err != nil {
			if repeat && !volume.MayHaveHappened(err) {
				_ = s.state.put(ctx, k, old) // that one still stands, and the store keeps trying
			}
			return err
		}
		r.Attachment = a
		r.Attachment.NodeID = cmp.Or(a.NodeID, node)
		return s.state.put(ctx, k, r)
	}, func() error { return s.detach(ctx, r, node, secret) })
	return r.Attachment, err
}

func (s controllerService) ControllerUnpublishVolume(ctx context.Context, req *pb.ControllerUnpublishVolumeRequest) (*pb.ControllerUnpublishVolumeResponse, error) {
	reply := &pb.ControllerUnpublishVolumeResponse{}
	node, exists, err := s.nodeFor(ctx, req.NodeId)
	if err != nil || req.NodeId != "" && !exists {
		return reply, err
	}
	var r record
	for _, r = range s.state.of(attached, req.VolumeId) {
		break
	}
	if r.Spec == nil { // another instance of the controller may have attached it
		if r, err = s.known(req.VolumeId); err != nil {
			return reply, s.unlessGone(req.VolumeId, err)
		}
		if attaches, _, err := s.steps(ctx, r.Spec); err != nil || !attaches {
			return reply, err
		}
	}
	release, err := s.hold(ctx, subject{"volume", r.Volume})
	if err != nil {
		return nil, err
	}
	defer release()
	if req.NodeId == "" { // every node
		for name := range s.state.of(attached, r.Volume) {
			if other := name[len(r.Volume)+1:]; other != "" {
				if err := s.detach(ctx, r, other, req.Secrets); err != nil {
					return nil, err
				}
			}
		}
	}
	return reply, s.detach(ctx, r, node, req.Secrets)
}

// detach undoes the attachment on record, or failing that whatever there may be of r's volume.
func (s *server) detach(ctx context.Context, r record, node string, secret volume.Secret) error {
	k := attachKey(r.Volume, node)
	r.Attachment = volume.Attachment{NodeID: node}
	if old, ok := s.state.get(k); ok {
		r = old
	}
	if err := s.Plugin.(volume.Attachable).Detach(ctx, volume.DetachRequest{Spec: r.Spec, Attachment: r.Attachment, Secret: secret}); err != nil {
		return err
	}
	return s.state.forget(ctx, k)
}

// attachment never takes a device from the caller, who could name any disk of the host.
func (s *server) attachment(handle string, publishContext map[string]string) volume.Attachment {
	if r, ok := s.state.get(attachKey(handle, "")); ok {
		return r.Attachment
	}
	return volume.Attachment{PublishContext: publishContext}
}
