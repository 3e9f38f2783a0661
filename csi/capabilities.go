package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
)

type controllerCap = pb.ControllerServiceCapability_RPC_Type

// needs has the features that the controller alone decides. It serves both the answers and the calls.
var needs = map[capability.Feature][]controllerCap{
	capability.Create:       {pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME},
	capability.Clone:        {pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, pb.ControllerServiceCapability_RPC_CLONE_VOLUME},
	capability.Restore:      {pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, pb.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT},
	capability.Attach:       {pb.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME},
	capability.List:         {pb.ControllerServiceCapability_RPC_LIST_VOLUMES},
	capability.Capacity:     {pb.ControllerServiceCapability_RPC_GET_CAPACITY},
	capability.Modify:       {pb.ControllerServiceCapability_RPC_MODIFY_VOLUME},
	capability.Snapshot:     {pb.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT},
	capability.SnapshotList: {pb.ControllerServiceCapability_RPC_LIST_SNAPSHOTS},
}

const groupSnapshots = pb.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT

// lacks names the capabilities that f needs and c does not have.
func (c controllerCaps) lacks(f capability.Feature) string {
	var names []string
	for _, need := range needs[f] {
		if !c[need] {
			names = append(names, need.String())
		}
	}
	return strings.Join(names, " and ")
}

// require refuses a feature that the controller does not advertise.
func (s *session) require(ctx context.Context, caps controllerCaps, f capability.Feature) error {
	if missing := caps.lacks(f); missing != "" {
		return unsupported(missing)
	}
	if f != capability.GroupSnapshot {
		return nil
	}
	groups, err := s.groups(ctx)
	if err == nil && !groups {
		return unsupported(groupSnapshots.String())
	}
	return err
}

// report is what Capabilities learnt over two sessions, which may be one.
type report struct {
	node, controller *session
	skipAttach       bool
	provisioner      *capability.Provisioner
}

// Capabilities returns the driver's answer for every feature. The result is shared, and must not be changed.
//
// What a service that is down, or on a socket that the plugin was not given, would have told is unknown
// and marked Unreachable. It is an error only if no socket answers. Once every socket has, a repeat makes no
// call until the driver restarts or SkipAttach changes.
func (p *Plugin) Capabilities(ctx context.Context) (*capability.Provisioner, error) {
	skipAttach := p.Settings().SkipAttach
	if r := p.report.Load(); r != nil && r.skipAttach == skipAttach && r.node.alive() && (r.controller == r.node || r.controller.alive()) {
		return r.provisioner, nil
	}
	return p.survey(ctx, skipAttach)
}

func (s *session) alive() bool {
	ok := s.acquire()
	if ok {
		s.release()
	}
	return ok
}

// survey asks both services at once, so that a silent one does not use up the other's time.
func (p *Plugin) survey(ctx context.Context, skipAttach bool) (*capability.Provisioner, error) {
	var (
		o                    offer
		r                    = report{skipAttach: skipAttach}
		nodeID, controllerID identity
		other                sync.WaitGroup
	)
	other.Go(func() {
		o.nodeErr = p.node.do(ctx, func(s *session) (err error) {
			r.node = s
			if nodeID, err = s.identity(ctx); err == nil {
				o.node, err = s.nodeCaps(ctx)
			}
			return err
		})
	})
	o.controllerErr = p.controller.do(ctx, func(s *session) (err error) {
		r.controller = s
		if controllerID, err = s.identity(ctx); err == nil {
			o.controller, err = s.controllerCaps(ctx)
		}
		if err == nil {
			o.groups, o.groupsErr = s.groups(ctx)
		}
		return err
	})
	other.Wait()
	if o.identity = cmp.Or(controllerID, nodeID); o.name == "" {
		return nil, failed("GetPluginInfo", nil, cmp.Or(o.nodeErr, o.controllerErr))
	}
	o.topology = o.topology || nodeID.topology
	r.provisioner = &capability.Provisioner{Name: o.name, Version: o.version, Features: o.answers(skipAttach)}
	if r.node != nil && r.controller != nil && settled(o.nodeErr) && settled(o.controllerErr) && o.groupsErr == nil {
		p.report.Store(&r)
	}
	return r.provisioner, nil
}

// settled reports whether asking again over the same connection would give the same.
func settled(err error) bool {
	return err == nil || errors.Is(err, errElsewhere) || status.Code(err) == codes.Unimplemented
}

// offer is what each service advertises, or why it did not say.
type offer struct {
	identity
	node       nodeCaps
	controller controllerCaps
	groups     bool

	nodeErr, controllerErr, groupsErr error
}

func (o *offer) answers(skipAttach bool) map[capability.Feature]capability.Answer {
	all := map[capability.Feature]capability.Answer{
		capability.Stage:         advertised(o.node.stages(), "STAGE_UNSTAGE_VOLUME", o.nodeErr),
		capability.Stats:         advertised(o.node.stats(), statsName, o.nodeErr),
		capability.Health:        advertised(o.node.health(), healthName, o.nodeErr),
		capability.Expand:        advertised(o.node.expands() || o.controller.expands(), expandName, cmp.Or(o.controllerErr, o.nodeErr)),
		capability.GroupSnapshot: advertised(o.groups, groupSnapshots.String(), cmp.Or(o.controllerErr, o.groupsErr)),
		capability.Topology:      advertised(o.topology, "VOLUME_ACCESSIBILITY_CONSTRAINTS", nil),
		capability.Block:         unsaid("CSI has no capability for block volumes"),
	}
	all[capability.ExpandOnline] = o.expandOnline(all[capability.Expand])
	for f := range needs {
		missing := o.controller.lacks(f)
		all[f] = advertised(missing == "", cmp.Or(missing, controllerCaps{}.lacks(f)), o.controllerErr)
	}
	if skipAttach {
		all[capability.Attach] = capability.Answer{Verdict: capability.No,
			Reason: "the driver's settings say attachRequired: false; without it, PUBLISH_UNPUBLISH_VOLUME decides"}
	}

	// No access mode is marked Unreachable: asking could never give a no, so it must not hold up a call.
	single := unsaid("the driver is not known to advertise " + multiWriterName + ", and CSI has no other capability for access modes")
	if o.node.multiWriter() || o.controller.multiWriter() {
		single = advertised(true, multiWriterName, nil)
	}
	multi := unsaid("CSI has no capability for MULTI_NODE access modes")
	all[capability.ReadWriteOnce.Feature()], all[capability.ReadWriteOncePod.Feature()] = single, single
	all[capability.ReadOnlyMany.Feature()], all[capability.ReadWriteMany.Feature()] = multi, multi
	return all
}

func (o *offer) expandOnline(expand capability.Answer) capability.Answer {
	switch {
	case expand.Verdict != capability.Yes:
		return expand
	case o.online:
		return advertised(true, expandName+" and ONLINE expansion", nil)
	case o.controllerErr != nil:
		return advertised(false, expandName+" on its controller", o.controllerErr)
	case !o.controller.expands():
		return advertised(true, expandName+" on the node alone, which grows volumes in use", nil)
	case o.offline:
		return capability.Answer{Verdict: capability.No, Reason: "the driver advertises OFFLINE expansion and not ONLINE: release the volume first"}
	}
	return unsaid("the driver advertises " + expandName + " with neither ONLINE nor OFFLINE")
}

// advertised answers by a capability. unasked is why a service that might have it did not say.
func advertised(has bool, name string, unasked error) capability.Answer {
	switch {
	case has:
		return capability.Answer{Verdict: capability.Yes, Reason: "the driver advertises " + name}
	case unasked != nil:
		return capability.Answer{Verdict: capability.Unknown, Unreachable: true, Reason: fmt.Sprintf("cannot ask the driver for %s: %v", name, unasked)}
	}
	return capability.Answer{Verdict: capability.No, Reason: "the driver does not advertise " + name + ": it takes a driver, or a version or setting of this one, that does"}
}

func unsaid(why string) capability.Answer {
	return capability.Answer{Verdict: capability.Unknown, Reason: why + ": only trying it tells"}
}
