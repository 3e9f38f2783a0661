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
