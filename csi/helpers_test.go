package csi_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// rig is a strict driver, its plugin, and one volume to take through the steps by hand.
type rig struct {
	*csitest.Driver
	plugin          *csi.Plugin
	spec            *volume.Spec
	secret          volume.Secret
	attachment      volume.Attachment
	staging, target string
}

func newRig(t testing.TB, cfg csitest.Config, opts ...csi.Option) *rig {
	t.Helper()
	checkLeaks(t)
	machine := mounttest.New(t)
	cfg.Mounter = machine
	r := &rig{Driver: csitest.New(t, cfg), staging: filepath.Join(machine.Dir(), "staging"), target: filepath.Join(machine.Dir(), "target")}
	require.NoError(t, os.Mkdir(r.staging, 0o750))
	r.spec = r.AddVolume("vol")
	r.plugin = newPlugin(t, r.Name(), r.Endpoint(), append([]csi.Option{csi.WithController(r.ControllerEndpoint())}, opts...)...)
	return r
}

func checkLeaks(t testing.TB) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
}

func newPlugin(t testing.TB, name, endpoint string, opts ...csi.Option) *csi.Plugin {
	p := csi.New(name, endpoint, opts...)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

const (
	attach    = "ControllerPublishVolume"
	stage     = "NodeStageVolume"
	publish   = "NodePublishVolume"
	unpublish = "NodeUnpublishVolume"
	unstage   = "NodeUnstageVolume"
	detach    = "ControllerUnpublishVolume"
)

var lifecycle = []string{attach, stage, publish, unpublish, unstage, detach}

func (r *rig) step(ctx context.Context, rpc string) error {
	switch rpc {
	case attach:
		attachment, err := r.plugin.Attach(ctx, volume.AttachRequest{Spec: r.spec, Secret: r.secret})
		if err == nil {
			r.attachment = attachment
		}
		return err
	case stage:
		return r.plugin.MountDevice(ctx, volume.MountDeviceRequest{Spec: r.spec, StagingPath: r.staging, Attachment: r.attachment, Secret: r.secret})
	case publish:
		return r.plugin.SetUp(ctx, volume.SetUpRequest{Spec: r.spec, StagingPath: r.staging, TargetPath: r.target, Attachment: r.attachment, Secret: r.secret})
	case unpublish:
		return r.plugin.TearDown(ctx, volume.TearDownRequest{Spec: r.spec, TargetPath: r.target})
	case unstage:
		return r.plugin.UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: r.spec, StagingPath: r.staging})
	}
	return r.plugin.Detach(ctx, volume.DetachRequest{Spec: r.spec, Attachment: r.attachment, Secret: r.secret})
}

func (r *rig) must(t testing.TB, rpcs ...string) {
	t.Helper()
	for _, rpc := range rpcs {
		require.NoError(t, r.step(t.Context(), rpc), rpc)
	}
}

func (r *rig) methods() (methods []string) {
	for _, call := range r.Calls() {
		methods = append(methods, call.Method)
	}
	return methods
}

// last returns the latest request of a type.
func last[T proto.Message](r *rig) (req T) {
	for _, call := range r.Calls() {
		if typed, ok := call.Request.(T); ok {
			req = typed
		}
	}
	return req
}

func requireNoEffect(t *testing.T, err, cause error) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	require.IsType(t, &volume.Error{}, err)
	require.False(t, volume.MayHaveHappened(err), "%v", err)
}

// socketIn returns a path that is short enough for a socket.
func socketIn(t *testing.T, name string) string {
	return filepath.Join(mounttest.New(t).Dir(), name)
}

// oddDriver says what the strict driver never would.
type oddDriver struct {
	pb.UnimplementedIdentityServer
	pb.UnimplementedNodeServer
	name  string
	caps  []*pb.NodeServiceCapability
	probe *pb.ProbeResponse
	// controller, if set, is served too.
	controller pb.ControllerServer
	node       *pb.NodeGetInfoResponse
}

func (d *oddDriver) serve(t *testing.T, path string) {
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	server := grpc.NewServer()
	pb.RegisterIdentityServer(server, d)
	pb.RegisterNodeServer(server, d)
	if d.controller != nil {
		pb.RegisterControllerServer(server, d.controller)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func (d *oddDriver) GetPluginInfo(context.Context, *pb.GetPluginInfoRequest) (*pb.GetPluginInfoResponse, error) {
	return &pb.GetPluginInfoResponse{Name: d.name}, nil
}

func (d *oddDriver) GetPluginCapabilities(context.Context, *pb.GetPluginCapabilitiesRequest) (*pb.GetPluginCapabilitiesResponse, error) {
	unknown := &pb.PluginCapability_Service_{Service: &pb.PluginCapability_Service{Type: 99}}
	caps := []*pb.PluginCapability{{}, {Type: unknown}}
	if d.controller != nil {
		service := &pb.PluginCapability_Service{Type: pb.PluginCapability_Service_CONTROLLER_SERVICE}
		caps = append(caps, &pb.PluginCapability{Type: &pb.PluginCapability_Service_{Service: service}})
	}
	return &pb.GetPluginCapabilitiesResponse{Capabilities: caps}, nil
}

func (d *oddDriver) Probe(context.Context, *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	return d.probe, nil
}

func (d *oddDriver) NodeGetCapabilities(context.Context, *pb.NodeGetCapabilitiesRequest) (*pb.NodeGetCapabilitiesResponse, error) {
	return &pb.NodeGetCapabilitiesResponse{Capabilities: d.caps}, nil
}

func (d *oddDriver) NodeGetInfo(ctx context.Context, req *pb.NodeGetInfoRequest) (*pb.NodeGetInfoResponse, error) {
	if d.node == nil {
		return d.UnimplementedNodeServer.NodeGetInfo(ctx, req)
	}
	return d.node, nil
}

func (d *oddDriver) plugin(t *testing.T) *csi.Plugin {
	path := socketIn(t, "csi.sock")
	d.name = "odd"
	d.serve(t, path)
	return newPlugin(t, d.name, path)
}
