package csi

import (
	"context"
	"fmt"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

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
	healthName      = "GET_VOLUME_HEALTH or the older VOLUME_CONDITION on its node"
)

// VOLUME_CONDITION has left CSI, but deployed drivers still send its number.
const nodeVolumeCondition pb.NodeServiceCapability_RPC_Type = 4

func (c nodeCaps) health() bool {
	return c[pb.NodeServiceCapability_RPC_GET_VOLUME_HEALTH] || c[nodeVolumeCondition]
}

// Health calls NodeGetVolumeHealth or, for a driver that has only the older VOLUME_CONDITION, NodeGetVolumeStats.
func (p *Plugin) Health(ctx context.Context, req volume.StatsRequest) (volume.Health, error) {
	const method = pb.Node_NodeGetVolumeHealth_FullMethodName
	var health volume.Health
	err := p.observe(ctx, method, req, func(s *session, caps nodeCaps, req volume.StatsRequest) error {
		if !caps.health() {
			return unsupported(healthName)
		}
		if !caps[pb.NodeServiceCapability_RPC_GET_VOLUME_HEALTH] {
			reply, err := s.stats(ctx, req)
			if err == nil {
				health, err = conditionOf(reply)
			}
			return err
		}
		var reply pb.NodeGetVolumeHealthResponse
		err := s.invoke(ctx, method, &pb.NodeGetVolumeHealthRequest{
			VolumeId:          req.Spec.Handle,
			VolumePublishPath: req.Path,
			StagingTargetPath: req.StagingPath,
		}, &reply, subject{spec: req.Spec})
		if err == nil && reply.GetVolumeHealth() == nil {
			return badReply("it has no volume health")
		}
		health = healthOf(reply.GetVolumeHealth())
		return err
	})
	if err != nil {
		return volume.Health{}, err
	}
	health.Message = subject{spec: req.Spec}.scrub(health.Message)
	return health, nil
}

// healthOf counts a status that it does not know as a problem: CSI lists only adverse ones.
func healthOf(h *pb.VolumeHealth) volume.Health {
	var problems []string
	for _, e := range h.GetHealthStatuses() {
		text := fmt.Sprintf("%v (%s)", e.GetStatus(), e.GetReason())
		if e.GetMessage() != "" {
			text += ": " + e.GetMessage()
		}
		problems = append(problems, text)
	}
	return volume.Health{Abnormal: len(problems) > 0, Message: strings.Join(problems, "; ")}
}

// conditionOf reads the reply's retired field 2: a message of abnormal (1) and a text (2).
func conditionOf(reply *pb.NodeGetVolumeStatsResponse) (volume.Health, error) {
	condition, _ := protowire.ConsumeBytes(field(reply.ProtoReflect().GetUnknown(), 2, protowire.BytesType))
	if proto.Unmarshal(condition, &emptypb.Empty{}) != nil {
		return volume.Health{}, badReply("its volume condition cannot be decoded")
	}
	abnormal, _ := protowire.ConsumeVarint(field(condition, 1, protowire.VarintType))
	text, _ := protowire.ConsumeString(field(condition, 2, protowire.BytesType))
	return volume.Health{Abnormal: abnormal != 0, Message: strings.ToValidUTF8(text, "?")}, nil
}

// field returns the encoded value of a message's field, or nil if it has none.
func field(message []byte, number protowire.Number, kind protowire.Type) (value []byte) {
	for {
		n, k, size := protowire.ConsumeField(message)
		if size < 0 {
			return value
		}
		if n == number && k == kind {
			_, _, tag := protowire.ConsumeTag(message)
			value = message[tag:size]
		}
		message = message[size:]
	}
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

func (c controllerCaps) getsVolumes() bool { return c[pb.ControllerServiceCapability_RPC_GET_VOLUME] }

func (s *session) getVolume(ctx context.Context, about subject) (volume.Volume, error) {
	var reply pb.ControllerGetVolumeResponse
	err := s.invoke(ctx, pb.Controller_ControllerGetVolume_FullMethodName, &pb.ControllerGetVolumeRequest{VolumeId: about.spec.Handle}, &reply, about)
	return volumeOf(reply.GetVolume()), err
}
