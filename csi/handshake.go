package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/volkit/volkit/volume"
)

// nodeInfoTimeout is generous because drivers ask their cloud for the node's id.
const nodeInfoTimeout = 2 * time.Minute

// facts are asked apart, so that a service which is absent or failing costs only the steps that need it.
type facts struct {
	identity   fact[identity]
	node       fact[nodeCaps]
	controller fact[controllerCaps]
	groups     fact[bool]
	nodeInfo   fact[nodeInfo]
}

type identity struct {
	name, version string
	// These are about the driver as a whole: another socket may be the one that serves its controller.
	hasController, hasGroups, topology, online, offline bool
}

type nodeInfo struct {
	volume.NodeInfo
	// noID says why there is no id, which only a driver that attaches must have.
	noID error
}

// errElsewhere marks a controller that the socket does not serve, and that may thus offer anything.
var errElsewhere = errors.New("the socket does not serve the driver's controller: give the one that does too (to the command, as --csi-controller)")

// Sets of capabilities, in which duplicate, retired and unknown values do no harm.
type (
	nodeCaps       map[pb.NodeServiceCapability_RPC_Type]bool
	controllerCaps map[pb.ControllerServiceCapability_RPC_Type]bool
)

func (s *session) identity(ctx context.Context) (identity, error) {
	return s.facts.identity.get(ctx, s, (*session).askIdentity)
}

func (s *session) nodeCaps(ctx context.Context) (nodeCaps, error) {
	return s.facts.node.get(ctx, s, (*session).askNodeCaps)
}

// controllerCaps returns none for a driver that has no controller.
func (s *session) controllerCaps(ctx context.Context) (controllerCaps, error) {
	id, err := s.identity(ctx)
	if err != nil || !id.hasController && s.link == s.link.plugin.node {
		return nil, err
	}
	var caps controllerCaps
	if id.hasController {
		caps, err = s.facts.controller.get(ctx, s, (*session).askControllerCaps)
	}
	if err == nil && caps == nil {
		err = s.link.unavailable(errElsewhere)
	}
	return caps, err
}

// groups reports whether the driver takes group snapshots.
func (s *session) groups(ctx context.Context) (bool, error) {
	id, err := s.identity(ctx)
	if err != nil || !id.hasGroups {
		return false, err
	}
	return s.facts.groups.get(ctx, s, (*session).askGroups)
}

func (s *session) nodeInfo(ctx context.Context) (nodeInfo, error) {
	id, err := s.identity(ctx)
	if err != nil {
		return nodeInfo{}, err
	}
	node, err := s.facts.nodeInfo.get(ctx, s, (*session).askNodeInfo)
	if !id.topology {
		node.Topology = nil
	}
	return node, err
}

func (s *session) nodeID(ctx context.Context) (string, error) {
	node, err := s.nodeInfo(ctx)
	if node.noID != nil {
		s.forgetNodeInfo()
		return "", node.noID
	}
	return node.ID, err
}

// forgetNodeInfo follows a failure for want of an id, which the driver may know next time.
func (s *session) forgetNodeInfo() { s.facts.nodeInfo.known.Store(nil) }

func (s *session) askIdentity(ctx context.Context) (identity, error) {
	var info pb.GetPluginInfoResponse
	if err := s.ask(ctx, s.link.plugin.timeout, pb.Identity_GetPluginInfo_FullMethodName, &pb.GetPluginInfoRequest{}, &info); err != nil {
		return identity{}, err
	}
	id := identity{name: info.GetName(), version: info.GetVendorVersion()}
	if id.name == "" || len(id.name) > volume.MaxNameSize {
		return identity{}, invalid("the driver at %q reports a name of %d bytes", s.link.endpoint, len(id.name))
	}
	var reply pb.GetPluginCapabilitiesResponse
	err := s.ask(ctx, s.link.plugin.timeout, pb.Identity_GetPluginCapabilities_FullMethodName, &pb.GetPluginCapabilitiesRequest{}, &reply)
	for _, c := range reply.GetCapabilities() {
		service, expansion := c.GetService().GetType(), c.GetVolumeExpansion().GetType()
		id.hasController = id.hasController || service == pb.PluginCapability_Service_CONTROLLER_SERVICE
		id.hasGroups = id.hasGroups || service == pb.PluginCapability_Service_GROUP_CONTROLLER_SERVICE
		id.topology = id.topology || service == pb.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS
		id.online = id.online || expansion == pb.PluginCapability_VolumeExpansion_ONLINE
		id.offline = id.offline || expansion == pb.PluginCapability_VolumeExpansion_OFFLINE
	}
	return id, err
}

func (s *session) askNodeCaps(ctx context.Context) (nodeCaps, error) {
	var reply pb.NodeGetCapabilitiesResponse
	err := s.ask(ctx, s.link.plugin.timeout, pb.Node_NodeGetCapabilities_FullMethodName, &pb.NodeGetCapabilitiesRequest{}, &reply)
	if err != nil {
		return nil, err
	}
	caps := nodeCaps{}
	for _, c := range reply.GetCapabilities() {
		caps[c.GetRpc().GetType()] = true
	}
	return caps, nil
}

// askControllerCaps returns nil if the socket does not serve the controller.
func (s *session) askControllerCaps(ctx context.Context) (controllerCaps, error) {
	var reply pb.ControllerGetCapabilitiesResponse
	err := s.ask(ctx, s.link.plugin.timeout, pb.Controller_ControllerGetCapabilities_FullMethodName, &pb.ControllerGetCapabilitiesRequest{}, &reply)
	if status.Code(err) == codes.Unimplemented {
		return nil, nil
	}
	caps := controllerCaps{}
	for _, c := range reply.GetCapabilities() {
		caps[c.GetRpc().GetType()] = true
	}
	return caps, err
}

func (s *session) askGroups(ctx context.Context) (bool, error) {
	var reply pb.GroupControllerGetCapabilitiesResponse
	err := s.ask(ctx, s.link.plugin.timeout, pb.GroupController_GroupControllerGetCapabilities_FullMethodName, &pb.GroupControllerGetCapabilitiesRequest{}, &reply)
	if status.Code(err) == codes.Unimplemented {
		return false, nil // it is only asked where the controller is served, so there is no other socket to try
	}
	return slices.ContainsFunc(reply.GetCapabilities(), func(c *pb.GroupControllerServiceCapability) bool {
		return c.GetRpc().GetType() == groupSnapshots
	}), err
}

func (s *session) askNodeInfo(ctx context.Context) (nodeInfo, error) {
	var reply pb.NodeGetInfoResponse
	err := s.ask(ctx, nodeInfoTimeout, pb.Node_NodeGetInfo_FullMethodName, &pb.NodeGetInfoRequest{}, &reply)
	if status.Code(err) == codes.Unimplemented {
		return nodeInfo{noID: err}, nil
	}
	node := nodeInfo{NodeInfo: volume.NodeInfo{
		ID:         reply.GetNodeId(),
		Topology:   reply.GetAccessibleTopology().GetSegments(),
		MaxVolumes: max(reply.GetMaxVolumesPerNode(), 0),
	}}
	switch {
	case err != nil:
	case node.ID == "": // it would detach the volume from every node
		node.noID = s.link.unavailable(errors.New("NodeGetInfo gave no node id"))
	case len(node.ID) > volume.MaxNameSize: // Detach would refuse it
		node.ID, node.noID = "", s.link.unavailable(fmt.Errorf("NodeGetInfo gave a node id of %d bytes", len(node.ID)))
	}
	return node, err
}

func (s *session) probe(ctx context.Context) error {
	var reply pb.ProbeResponse
	err := s.ask(ctx, s.link.plugin.timeout, pb.Identity_Probe_FullMethodName, &pb.ProbeRequest{}, &reply)
	if ready := reply.GetReady(); err == nil && ready != nil && !ready.GetValue() {
		return s.link.unavailable(errors.New("it is still starting"))
	}
	return err
}

// ask makes a call that changes nothing. Its error must not pass for the answer to the step that
// needed it: ErrNotFound would read as "the volume is gone", and ErrUnsupported as "skip the step".
func (s *session) ask(ctx context.Context, timeout time.Duration, method string, req, reply proto.Message) error {
	start := time.Now()
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := s.invoke(callCtx, method, req, reply, subject{})
	l, rpc, code := s.link, path.Base(method), status.Code(err)
	switch {
	case err == nil || errors.Is(err, errLost):
		return err
	case errors.Is(context.Cause(s.ctx), errClosed):
		return l.unavailable(errClosed)
	case time.Since(start) >= timeout:
		return l.unavailable(fmt.Errorf("no answer to %s within %v", rpc, timeout))
	case errors.Is(ctx.Err(), context.Canceled):
		return ended(ctx.Err())
	case code == codes.DeadlineExceeded:
		return l.unavailable(fmt.Errorf("%s: %w", rpc, context.DeadlineExceeded))
	case code == codes.Unavailable && s.stale():
		return l.unavailable(errLost)
	}
	f := &failure{code: code, cause: volume.ErrUnavailable, noEffect: true}
	if code == codes.Unimplemented {
		f.cause, f.permanent = volume.ErrInvalid, true
		f.text = fmt.Sprintf("%v: %q does not serve %s: is it the socket of a CSI node plugin?", f.cause, l.endpoint, rpc)
		return f
	}
	if errors.Is(err, fs.ErrPermission) {
		f.cause, f.permanent = fs.ErrPermission, true
	}
	f.text = fmt.Sprintf("%v at %q: %s: %v", f.cause, l.endpoint, rpc, err)
	return f
}
