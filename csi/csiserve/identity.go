package csiserve

import (
	"cmp"
	"context"
	"maps"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// offer is the plugin's answers, as Config changes them.
type offer map[capability.Feature]capability.Answer

func (o offer) has(f capability.Feature) bool { return o[f].Verdict == capability.Yes }

func (s *server) offer(ctx context.Context) (offer, error) {
	p, err := volume.Capabilities(ctx, s.Plugin)
	if err != nil {
		return nil, volume.Postpone(err)
	}
	o := offer(maps.Clone(p.Features))
	if s.AttachOnStage && o.has(capability.Attach) {
		o[capability.Stage] = o[capability.Attach]
		o[capability.Attach] = capability.Answer{Verdict: capability.No, Reason: "the driver attaches as it stages"}
	}
	if s.NodeLocal {
		o[capability.Topology] = capability.Answer{Verdict: capability.Yes}
	}
	return o, nil
}

// require fails with code unless f is advertised.
func (s *server) require(ctx context.Context, f capability.Feature, code codes.Code) error {
	o, err := s.offer(ctx)
	if err == nil && !o.has(f) {
		return status.Errorf(code, "the driver does not offer %s: %s", f, o[f].Reason)
	}
	return err
}

func (s identityService) GetPluginInfo(ctx context.Context, _ *pb.GetPluginInfoRequest) (*pb.GetPluginInfoResponse, error) {
	version := s.Version
	if p, err := volume.Capabilities(ctx, s.Plugin); err == nil {
		version = cmp.Or(version, p.Version)
	}
	return &pb.GetPluginInfoResponse{Name: s.Name, VendorVersion: cmp.Or(version, "unknown")}, nil
}

func (s identityService) Probe(ctx context.Context, _ *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	if p, ok := s.Plugin.(volume.Pinger); ok {
		if err := p.Ping(ctx); err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
	}
	return &pb.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

// advertised is a capability of CSI, and the feature that it stands for.
type advertised[T any] struct {
	feature capability.Feature
	as      T
}

var controllerCaps = []advertised[pb.ControllerServiceCapability_RPC_Type]{
	{capability.Create, pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME},
	{capability.Attach, pb.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME},
	{capability.List, pb.ControllerServiceCapability_RPC_LIST_VOLUMES},
	{capability.Capacity, pb.ControllerServiceCapability_RPC_GET_CAPACITY},
	{capability.Snapshot, pb.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT},
	{capability.SnapshotList, pb.ControllerServiceCapability_RPC_LIST_SNAPSHOTS},
	{capability.Clone, pb.ControllerServiceCapability_RPC_CLONE_VOLUME},
	{capability.Expand, pb.ControllerServiceCapability_RPC_EXPAND_VOLUME},
	{capability.Modify, pb.ControllerServiceCapability_RPC_MODIFY_VOLUME},
}

var nodeCaps = []advertised[pb.NodeServiceCapability_RPC_Type]{
	{capability.Stage, pb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME},
	{capability.Stats, pb.NodeServiceCapability_RPC_GET_VOLUME_STATS},
	{capability.Expand, pb.NodeServiceCapability_RPC_EXPAND_VOLUME},
	{capability.Health, pb.NodeServiceCapability_RPC_GET_VOLUME_HEALTH},
	{volume.ReadWriteOncePod.Feature(), pb.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER},
}

var services = []advertised[pb.PluginCapability_Service_Type]{
	{capability.Topology, pb.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS},
	{capability.GroupSnapshot, pb.PluginCapability_Service_GROUP_CONTROLLER_SERVICE},
}

func pick[T any](o offer, table []advertised[T]) (picked []T) {
	for _, row := range table {
		if o.has(row.feature) {
			picked = append(picked, row.as)
		}
	}
	return picked
}

func (s identityService) GetPluginCapabilities(ctx context.Context, _ *pb.GetPluginCapabilitiesRequest) (*pb.GetPluginCapabilitiesResponse, error) {
	o, err := s.offer(ctx)
	types, reply := pick(o, services), &pb.GetPluginCapabilitiesResponse{}
	if len(pick(o, controllerCaps)) > 0 || o.has(capability.GroupSnapshot) {
		types = append(types, pb.PluginCapability_Service_CONTROLLER_SERVICE)
	}
	for _, t := range types {
		reply.Capabilities = append(reply.Capabilities, &pb.PluginCapability{Type: &pb.PluginCapability_Service_{Service: &pb.PluginCapability_Service{Type: t}}})
	}
	when, known := map[capability.Verdict]pb.PluginCapability_VolumeExpansion_Type{
		capability.Yes: pb.PluginCapability_VolumeExpansion_ONLINE,
		capability.No:  pb.PluginCapability_VolumeExpansion_OFFLINE,
	}[o[capability.ExpandOnline].Verdict]
	if known && o.has(capability.Expand) {
		reply.Capabilities = append(reply.Capabilities, &pb.PluginCapability{Type: &pb.PluginCapability_VolumeExpansion_{VolumeExpansion: &pb.PluginCapability_VolumeExpansion{Type: when}}})
	}
	return reply, err
}

func (s controllerService) ControllerGetCapabilities(ctx context.Context, _ *pb.ControllerGetCapabilitiesRequest) (*pb.ControllerGetCapabilitiesResponse, error) {
	o, err := s.offer(ctx)
	types, reply := pick(o, controllerCaps), &pb.ControllerGetCapabilitiesResponse{}
	if len(types) > 0 && o.has(volume.ReadWriteOncePod.Feature()) {
		types = append(types, pb.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)
	}
	for _, t := range types {
		reply.Capabilities = append(reply.Capabilities, &pb.ControllerServiceCapability{Type: &pb.ControllerServiceCapability_Rpc{Rpc: &pb.ControllerServiceCapability_RPC{Type: t}}})
	}
	return reply, err
}

func (s controllerService) GroupControllerGetCapabilities(ctx context.Context, _ *pb.GroupControllerGetCapabilitiesRequest) (*pb.GroupControllerGetCapabilitiesResponse, error) {
	rpc := &pb.GroupControllerServiceCapability_RPC{Type: pb.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT}
	return &pb.GroupControllerGetCapabilitiesResponse{
		Capabilities: []*pb.GroupControllerServiceCapability{{Type: &pb.GroupControllerServiceCapability_Rpc{Rpc: rpc}}},
	}, s.require(ctx, capability.GroupSnapshot, codes.Unimplemented)
}

func (s nodeService) NodeGetCapabilities(ctx context.Context, _ *pb.NodeGetCapabilitiesRequest) (*pb.NodeGetCapabilitiesResponse, error) {
	o, err := s.offer(ctx)
	if err != nil {
		return nil, err
	}
	node, err := s.node(ctx)
	types, reply := pick(o, nodeCaps), &pb.NodeGetCapabilitiesResponse{}
	if node.MountGroup {
		types = append(types, pb.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP)
	}
	for _, t := range types {
		reply.Capabilities = append(reply.Capabilities, &pb.NodeServiceCapability{Type: &pb.NodeServiceCapability_Rpc{Rpc: &pb.NodeServiceCapability_RPC{Type: t}}})
	}
	return reply, err
}

func (s nodeService) NodeGetInfo(ctx context.Context, _ *pb.NodeGetInfoRequest) (*pb.NodeGetInfoResponse, error) {
	node, err := s.node(ctx)
	return &pb.NodeGetInfoResponse{NodeId: cmp.Or(node.ID, s.Host.NodeName), MaxVolumesPerNode: node.MaxVolumes, AccessibleTopology: s.topology(node.Topology)}, err
}

func (s *server) node(ctx context.Context) (volume.NodeInfo, error) {
	if p, ok := s.Plugin.(volume.NodeReporter); ok {
		node, err := p.NodeInfo(ctx)
		return node, volume.Postpone(err)
	}
	return volume.NodeInfo{}, nil
}
