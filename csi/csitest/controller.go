package csitest

import (
	"context"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// controller does the work of calls that judge has passed.
type controller struct {
	csi.UnimplementedControllerServer
	cfg *Config
}

var errOtherSocket = status.Error(codes.Unimplemented, "this service is on the driver's other socket")

func (s controller) ControllerGetCapabilities(ctx context.Context, _ *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	if !flightOf(ctx).serves(true) {
		return nil, errOtherSocket
	}
	reply := &csi.ControllerGetCapabilitiesResponse{}
	add := func(on bool, rpc csi.ControllerServiceCapability_RPC_Type) {
		if on {
			reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
				Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
			})
		}
	}
	add(s.cfg.Attach, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	add(s.cfg.PublishReadOnly, csi.ControllerServiceCapability_RPC_PUBLISH_READONLY)
	add(s.cfg.MultiWriter, csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)
	return reply, nil
}

func (controller) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	v := flightOf(ctx).vol
	want := &step{capability: req.GetVolumeCapability(), readOnly: req.GetReadonly()}
	if v.attached == nil {
		// Each attachment has a context of its own, so that a stale one is caught.
		v.attachments++
		v.attached, v.publishContext = want, map[string]string{"csitest/attachment": strconv.Itoa(v.attachments)}
	}
	if !v.attached.same(want) {
		return nil, status.Error(codes.AlreadyExists, "the volume is attached with other arguments")
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: v.publishContext}, nil
}

func (controller) ControllerUnpublishVolume(ctx context.Context, _ *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	flightOf(ctx).vol.detach()
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func (s *step) same(other *step) bool {
	return s.readOnly == other.readOnly && proto.Equal(s.capability, other.capability)
}
