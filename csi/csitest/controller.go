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

func (s controller) ControllerUnpublishVolume(ctx context.Context, _ *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	v := flightOf(ctx).vol
	there := v.attached != nil
	v.detach()
	return &csi.ControllerUnpublishVolumeResponse{}, s.cfg.undone(there)
}

func (s *step) same(other *step) bool {
	return s.readOnly == other.readOnly && proto.Equal(s.capability, other.capability)
}
