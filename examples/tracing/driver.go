package main

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"google.golang.org/grpc"
)

const driverName = "empty.example.com"

// driver publishes an empty directory. It learns of the trace only through its socket, as one in another process would.
type driver struct {
	pb.UnimplementedIdentityServer
	pb.UnimplementedNodeServer
}

func startDriver(socket string) (stop func(), err error) {
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(grpc.StatsHandler(otelgrpc.NewServerHandler()))
	pb.RegisterIdentityServer(server, driver{})
	pb.RegisterNodeServer(server, driver{})
	go func() { _ = server.Serve(listener) }() // the agent's calls report a failure
	return server.GracefulStop, nil
}

func (driver) GetPluginInfo(context.Context, *pb.GetPluginInfoRequest) (*pb.GetPluginInfoResponse, error) {
	return &pb.GetPluginInfoResponse{Name: driverName, VendorVersion: "1"}, nil
}

func (driver) GetPluginCapabilities(context.Context, *pb.GetPluginCapabilitiesRequest) (*pb.GetPluginCapabilitiesResponse, error) {
	return &pb.GetPluginCapabilitiesResponse{}, nil
}

func (driver) NodeGetCapabilities(context.Context, *pb.NodeGetCapabilitiesRequest) (*pb.NodeGetCapabilitiesResponse, error) {
	return &pb.NodeGetCapabilitiesResponse{}, nil
}

func (driver) NodePublishVolume(_ context.Context, req *pb.NodePublishVolumeRequest) (*pb.NodePublishVolumeResponse, error) {
	return &pb.NodePublishVolumeResponse{}, os.MkdirAll(req.GetTargetPath(), 0o750)
}

func (driver) NodeUnpublishVolume(_ context.Context, req *pb.NodeUnpublishVolumeRequest) (*pb.NodeUnpublishVolumeResponse, error) {
	err := os.Remove(req.GetTargetPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &pb.NodeUnpublishVolumeResponse{}, nil
}
