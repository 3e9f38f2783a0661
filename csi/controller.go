package csi

import (
	"context"
	"errors"
	"fmt"
	"path"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// CanAttach reports whether the driver attaches its volumes. It fails for a
// driver that has a controller which none of the plugin's endpoints serves.
func (p *Plugin) CanAttach(ctx context.Context, spec *volume.Spec) (bool, error) {
	var attaches bool
	err := p.ifAttaches(ctx, pb.Controller_ControllerGetCapabilities_FullMethodName, subject{spec: spec}, p.Settings().SkipAttach, func(*session, controllerCaps) error {
		attaches = true
		return nil
	})
	return attaches, err
}

// Attach calls ControllerPublishVolume, if the driver attaches.
func (p *Plugin) Attach(ctx context.Context, req volume.AttachRequest) (volume.Attachment, error) {
	const method = pb.Controller_ControllerPublishVolume_FullMethodName
	about := subject{spec: req.Spec, attachment: volume.Attachment{NodeID: req.NodeID}, secret: req.Secret}
	var attachment volume.Attachment
	err := p.ifAttaches(ctx, method, about, p.Settings().SkipAttach, func(s *session, caps controllerCaps) error {
		nodeID, err := p.nodeID(ctx, s, req.NodeID)
		if err != nil {
			return err
		}
		readOnly := req.Spec.ReadOnly || req.Spec.AttachReadOnly || req.Spec.AccessMode == volume.ReadOnlyMany
		readOnly = readOnly && caps[pb.ControllerServiceCapability_RPC_PUBLISH_READONLY]
		var reply pb.ControllerPublishVolumeResponse
		err = s.invoke(ctx, method, &pb.ControllerPublishVolumeRequest{
			VolumeId:         req.Spec.Handle,
			NodeId:           nodeID,
			VolumeCapability: volumeCapability(p.withDefaults(req.Spec), caps.multiWriter()),
			Readonly:         readOnly,
			Secrets:          req.Secret,
			VolumeContext:    attributes(req.Spec),
		}, &reply, about)
		if err == nil && checkMap("", reply.GetPublishContext()) != nil {
			// Every later step would refuse it, Detach too.
			return badReply(fmt.Sprintf("its publish context has more than %d bytes", volume.MaxMapSize))
		}
		if err == nil {
			attachment = volume.Attachment{NodeID: nodeID, PublishContext: reply.GetPublishContext(), ReadOnly: readOnly}
		}
		return err
	})
	return attachment, err
}

// Detach calls ControllerUnpublishVolume, if the driver attaches. It always names one node.
func (p *Plugin) Detach(ctx context.Context, req volume.DetachRequest) error {
	const method = pb.Controller_ControllerUnpublishVolume_FullMethodName
	about := subject{spec: req.Spec, attachment: req.Attachment, secret: req.Secret}
	// What was attached before SkipAttach was set is still to be detached.
	skip := p.Settings().SkipAttach && req.Attachment.NodeID == ""
	return p.ifAttaches(ctx, method, about, skip, func(s *session, _ controllerCaps) error {
		nodeID, err := p.nodeID(ctx, s, req.Attachment.NodeID)
		if err != nil {
			return err
		}
		return s.invoke(ctx, method, afterCleanup(&pb.ControllerUnpublishVolumeRequest{
			VolumeId: req.Spec.Handle,
			NodeId:   nodeID,
			Secrets:  req.Secret,
		}), &pb.ControllerUnpublishVolumeResponse{}, about)
	})
}

// ifAttaches checks a request, and is otherwise withAttach, unless skip is set or the volume is inline.
func (p *Plugin) ifAttaches(ctx context.Context, method string, about subject, skip bool, step func(*session, controllerCaps) error) error {
	err := p.check(about)
	if err == nil && !about.spec.Ephemeral && !skip {
		err = p.withAttach(ctx, step)
	}
	return failed(path.Base(method), about.spec, err)
}

// withAttach runs step on the controller's connection, unless the driver is known not to attach.
func (p *Plugin) withAttach(ctx context.Context, step func(*session, controllerCaps) error) error {
	return p.controller.do(ctx, func(s *session) error {
		caps, err := s.controllerCaps(ctx)
		switch {
		case errors.Is(err, errElsewhere) && p.controller != p.node:
			return invalid("%q serves no controller: give the socket that does (to the command, as --csi-controller)", s.link.endpoint)
		case errors.Is(err, errElsewhere):
			return invalid("cannot tell whether %q attaches volumes, as %q does not serve its controller: "+
				"give the controller's socket too (to the command, as --csi-controller), attach elsewhere and pass the attachment in, "+
				"or put attachRequired: false in its settings if the driver needs no attach", p.name, s.link.endpoint)
		case err == nil && caps.lacks(capability.Attach) == "":
			return step(s, caps)
		}
		return err
	})
}

// nodeID returns id, or else this node's. s is the controller's session, which may be the node's too.
func (p *Plugin) nodeID(ctx context.Context, s *session, id string) (string, error) {
	if id != "" {
		return id, nil
	}
	if s.link == p.node {
		return s.nodeID(ctx)
	}
	err := p.node.do(ctx, func(node *session) (err error) {
		id, err = node.nodeID(ctx)
		return err
	})
	return id, err
}
