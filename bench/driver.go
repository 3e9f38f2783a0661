package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

const (
	driverName = "bench.volkit.dev"
	driverEnv  = "VOLKIT_BENCH_DRIVER"
)

// mode starts a handle, and tells the driver how to treat that volume.
type mode string

const (
	idle       mode = "idle-"
	slow       mode = "slow-" // 10 ms a call
	mounts     mode = "mount-"
	slowMounts mode = "slow-mount-"
)

// driver stages and publishes, and checks nothing, so that it costs every caller the same.
type driver struct {
	pb.UnimplementedIdentityServer
	pb.UnimplementedNodeServer
	data  string
	calls [2]atomic.Int64 // stages, and all volume calls
}

// serveIfDriver takes over the process that newBench starts, until that one closes its stdin.
func serveIfDriver() {
	dir := os.Getenv(driverEnv)
	if dir == "" {
		return
	}
	d, server := &driver{data: filepath.Join(dir, "data")}, grpc.NewServer()
	pb.RegisterIdentityServer(server, d)
	pb.RegisterNodeServer(server, d)
	l, err := net.Listen("unix", filepath.Join(dir, "csi.sock"))
	if err = errors.Join(err, os.Mkdir(d.data, 0o750)); err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(server.Serve(l)) }()
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func (d *driver) GetPluginInfo(context.Context, *pb.GetPluginInfoRequest) (*pb.GetPluginInfoResponse, error) {
	counts := map[string]string{"stages": fmt.Sprint(d.calls[0].Load()), "calls": fmt.Sprint(d.calls[1].Load())}
	return &pb.GetPluginInfoResponse{Name: driverName, VendorVersion: "1", Manifest: counts}, nil
}

func (*driver) GetPluginCapabilities(context.Context, *pb.GetPluginCapabilitiesRequest) (*pb.GetPluginCapabilitiesResponse, error) {
	return &pb.GetPluginCapabilitiesResponse{}, nil
}

func (*driver) Probe(context.Context, *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	return &pb.ProbeResponse{}, nil
}

func (*driver) NodeGetInfo(context.Context, *pb.NodeGetInfoRequest) (*pb.NodeGetInfoResponse, error) {
	return &pb.NodeGetInfoResponse{NodeId: "node"}, nil
}

func (*driver) NodeGetCapabilities(context.Context, *pb.NodeGetCapabilitiesRequest) (*pb.NodeGetCapabilitiesResponse, error) {
	stage := &pb.NodeServiceCapability_Rpc{Rpc: &pb.NodeServiceCapability_RPC{Type: pb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}}
	return &pb.NodeGetCapabilitiesResponse{Capabilities: []*pb.NodeServiceCapability{{Type: stage}}}, nil
}

func (d *driver) step(handle string, act func() error) error {
	d.calls[1].Add(1)
	handle, sleeps := strings.CutPrefix(handle, string(slow))
	if sleeps {
		time.Sleep(10 * time.Millisecond)
	}
	if strings.HasPrefix(handle, string(mounts)) {
		return act()
	}
	return nil
}

func (d *driver) NodeStageVolume(_ context.Context, r *pb.NodeStageVolumeRequest) (*pb.NodeStageVolumeResponse, error) {
	d.calls[0].Add(1)
	return &pb.NodeStageVolumeResponse{}, d.step(r.GetVolumeId(), func() error { return unix.Mount(d.data, r.GetStagingTargetPath(), "", unix.MS_BIND, "") })
}

func (d *driver) NodePublishVolume(_ context.Context, r *pb.NodePublishVolumeRequest) (*pb.NodePublishVolumeResponse, error) {
	return &pb.NodePublishVolumeResponse{}, d.step(r.GetVolumeId(), func() error {
		if err := os.Mkdir(r.GetTargetPath(), 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		return unix.Mount(r.GetStagingTargetPath(), r.GetTargetPath(), "", unix.MS_BIND, "")
	})
}

func (d *driver) NodeUnpublishVolume(_ context.Context, r *pb.NodeUnpublishVolumeRequest) (*pb.NodeUnpublishVolumeResponse, error) {
	return &pb.NodeUnpublishVolumeResponse{}, d.step(r.GetVolumeId(), func() error {
		return errors.Join(unix.Unmount(r.GetTargetPath(), 0), unix.Rmdir(r.GetTargetPath()))
	})
}

func (d *driver) NodeUnstageVolume(_ context.Context, r *pb.NodeUnstageVolumeRequest) (*pb.NodeUnstageVolumeResponse, error) {
	return &pb.NodeUnstageVolumeResponse{}, d.step(r.GetVolumeId(), func() error { return unix.Unmount(r.GetStagingTargetPath(), 0) })
}
