package csi

import (
	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/volume"
)

// What CSI marks as alpha may leave it in any minor release, so it is all in this file.

func (c nodeCaps) multiWriter() bool {
	return c[pb.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
}

func (c controllerCaps) multiWriter() bool {
	return c[pb.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]
}

const (
	multiWriterName = "SINGLE_NODE_MULTI_WRITER"
	healthName      = "GET_VOLUME_HEALTH or the older VOLUME_CONDITION"
)

// VOLUME_CONDITION has left CSI, but deployed drivers still send its numbers.
const (
	nodeVolumeCondition       pb.NodeServiceCapability_RPC_Type       = 4
	controllerVolumeCondition pb.ControllerServiceCapability_RPC_Type = 11
)

func (c nodeCaps) health() bool {
	return c[pb.NodeServiceCapability_RPC_GET_VOLUME_HEALTH] || c[nodeVolumeCondition]
}

func (c controllerCaps) health() bool {
	return c[pb.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH] || c[controllerVolumeCondition]
}

// withSecret adds the secret that a node expansion may carry.
func withSecret(req *pb.NodeExpandVolumeRequest, secret volume.Secret) *pb.NodeExpandVolumeRequest {
	req.Secrets = secret
	return req
}

func singleNodeMode(mode volume.AccessMode) pb.VolumeCapability_AccessMode_Mode {
	if mode == volume.ReadWriteOncePod {
		return pb.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	}
	return pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
}

// afterCleanup tells the driver that the node's teardown succeeded, as it must have before Detach.
func afterCleanup(req *pb.ControllerUnpublishVolumeRequest) *pb.ControllerUnpublishVolumeRequest {
	req.Reason = pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED
	return req
}
