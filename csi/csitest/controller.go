package csitest

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// controller does the work of calls that judge has passed.
type controller struct {
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	cfg *Config
	d   *Driver
}

var errOtherSocket = status.Error(codes.Unimplemented, "this service is on the driver's other socket")

func (s controller) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	v := flightOf(ctx).vol
	want := &step{capability: req.GetVolumeCapability(), readOnly: req.GetReadonly()}
	if v.attached == nil {
		if err := s.takeSlot(v); err != nil {
			return nil, err
		}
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
	if s.cfg.has(DetachNotFound) {
		return nil, status.Error(codes.NotFound, "the node is not known")
	}
	there := v.attached != nil
	v.detach()
	return &csi.ControllerUnpublishVolumeResponse{}, s.cfg.undone(there)
}

func (s controller) takeSlot(v *vol) error {
	s.d.catalog.Lock()
	defer s.d.catalog.Unlock()
	if limit := s.cfg.AttachLimit; limit > 0 && len(slices.DeleteFunc(s.d.all(), func(v *vol) bool { return !v.holdsSlot.Load() })) >= limit {
		return status.Errorf(codes.ResourceExhausted, "the node has its %d volumes already", limit)
	}
	v.holdsSlot.Store(true)
	return nil
}

func (s controller) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	v, why := flightOf(ctx).vol, ""
	switch {
	case s.cfg.has(ConfirmsAnything):
	case s.cfg.has(ConfirmsNothing):
		why = "the capabilities are not supported"
	case slices.ContainsFunc(req.GetVolumeCapabilities(), unknownFilesystem):
		why = "there is no such filesystem"
	case v.request != nil && len(req.GetParameters()) > 0 && !maps.Equal(req.GetParameters(), v.request.GetParameters()):
		why = "the volume has other parameters"
	case s.cfg.mutate(req.GetMutableParameters()) != nil:
		why = "a parameter is not mutable"
	}
	if why != "" {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: why}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: req.GetVolumeContext(), VolumeCapabilities: req.GetVolumeCapabilities(),
		Parameters: req.GetParameters(), MutableParameters: req.GetMutableParameters(),
	}}, nil
}

func unknownFilesystem(c *csi.VolumeCapability) bool {
	return !slices.Contains([]string{"", "btrfs", "ext2", "ext3", "ext4", "xfs"}, c.GetMount().GetFsType())
}

func (s *step) same(other *step) bool {
	return s.readOnly == other.readOnly && proto.Equal(s.capability, other.capability)
}
