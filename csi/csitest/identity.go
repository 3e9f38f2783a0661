package csitest

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type identity struct {
	csi.UnimplementedIdentityServer
	cfg *Config
}

func (s identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: s.cfg.Name, VendorVersion: "1"}, nil
}

func (s identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	if s.cfg.has(OddCapabilities) {
		return &csi.ProbeResponse{}, nil
	}
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

// Capabilities that the specification has dropped, and one that it never had.
const (
	nodeVolumeCondition       csi.NodeServiceCapability_RPC_Type       = 4
	controllerVolumeCondition csi.ControllerServiceCapability_RPC_Type = 11
	unknownCapability                                                  = 99
)

// advertise lists the capabilities that are on, in order.
func advertise[T ~int32, C any](cfg *Config, on map[T]bool, wrap func(T) *C) []*C {
	var types []T
	for t, ok := range on {
		if ok {
			types = append(types, t)
		}
	}
	slices.Sort(types)
	var list []*C
	if cfg.has(OddCapabilities) {
		types, list = slices.Concat(types, []T{0, unknownCapability}, types), []*C{new(C)}
	}
	for _, t := range types {
		list = append(list, wrap(t))
	}
	return list
}

func (s identity) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	list := advertise(s.cfg, map[csi.PluginCapability_Service_Type]bool{
		csi.PluginCapability_Service_CONTROLLER_SERVICE:               !s.cfg.NodeOnly,
		csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE:         !s.cfg.NodeOnly && s.cfg.GroupSnapshots,
		csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS: len(s.cfg.Topology) > 0,
	}, func(t csi.PluginCapability_Service_Type) *csi.PluginCapability {
		return &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: t}}}
	})
	modes := advertise(s.cfg, map[csi.PluginCapability_VolumeExpansion_Type]bool{
		csi.PluginCapability_VolumeExpansion_ONLINE:  s.cfg.Expansion&ExpandOnline != 0,
		csi.PluginCapability_VolumeExpansion_OFFLINE: s.cfg.Expansion&ExpandOffline != 0,
	}, func(t csi.PluginCapability_VolumeExpansion_Type) *csi.PluginCapability {
		return &csi.PluginCapability{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: t}}}
	})
	return &csi.GetPluginCapabilitiesResponse{Capabilities: append(list, modes...)}, nil
}

func (s controller) ControllerGetCapabilities(ctx context.Context, _ *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	if !flightOf(ctx).serves(true) {
		return nil, errOtherSocket
	}
	list := advertise(s.cfg, map[csi.ControllerServiceCapability_RPC_Type]bool{
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME: s.cfg.Attach,
		csi.ControllerServiceCapability_RPC_PUBLISH_READONLY:         s.cfg.PublishReadOnly,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER: s.cfg.MultiWriter,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME:     s.cfg.Create,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME:             s.cfg.Clone,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES:             s.cfg.List,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY:             s.cfg.Capacity > 0,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT:   s.cfg.Snapshots,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS:           s.cfg.ListSnapshots,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME:            s.cfg.ControllerExpand,
		csi.ControllerServiceCapability_RPC_GET_VOLUME:               s.cfg.GetVolume,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME:            s.cfg.Modify,
		controllerVolumeCondition:                                    s.cfg.has(OddCapabilities),
	}, func(t csi.ControllerServiceCapability_RPC_Type) *csi.ControllerServiceCapability {
		return &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: t}}}
	})
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: list}, nil
}

func (s controller) GroupControllerGetCapabilities(ctx context.Context, _ *csi.GroupControllerGetCapabilitiesRequest) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	if !flightOf(ctx).serves(true) {
		return nil, errOtherSocket
	}
	list := advertise(s.cfg, map[csi.GroupControllerServiceCapability_RPC_Type]bool{
		csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT: true,
	}, func(t csi.GroupControllerServiceCapability_RPC_Type) *csi.GroupControllerServiceCapability {
		return &csi.GroupControllerServiceCapability{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: &csi.GroupControllerServiceCapability_RPC{Type: t}}}
	})
	return &csi.GroupControllerGetCapabilitiesResponse{Capabilities: list}, nil
}

func (s node) NodeGetCapabilities(ctx context.Context, _ *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	if !flightOf(ctx).serves(false) {
		return nil, errOtherSocket
	}
	list := advertise(s.cfg, map[csi.NodeServiceCapability_RPC_Type]bool{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME:     s.cfg.Stage,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER: s.cfg.MultiWriter,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS:         s.cfg.Stats,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME:            s.cfg.NodeExpand,
		csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP:       s.cfg.MountGroup,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH:        s.cfg.VolumeHealth,
		nodeVolumeCondition: s.cfg.VolumeCondition,
	}, func(t csi.NodeServiceCapability_RPC_Type) *csi.NodeServiceCapability {
		return &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: t}}}
	})
	return &csi.NodeGetCapabilitiesResponse{Capabilities: list}, nil
}
