package manager_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// BenchmarkThousandVolumesUp compares the manager with bare gRPC making the same calls,
// in turns, on a driver that attaches, stages, really mounts and takes 10 ms a call. It reports medians.
func BenchmarkThousandVolumesUp(b *testing.B) {
	var oursAll, bareAll []time.Duration
	for b.Loop() {
		bareAll = append(bareAll, thousandUp(b, bareUp))
		oursAll = append(oursAll, thousandUp(b, managerUp))
	}
	slices.Sort(oursAll)
	slices.Sort(bareAll)
	ours, bare := oursAll[b.N/2], bareAll[b.N/2]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()*1e3, "volkit-ms")
	b.ReportMetric(bare.Seconds()*1e3, "grpc-ms")
	b.ReportMetric(float64(ours)/float64(bare), "ratio")
}

type upFunc func(context.Context, *volume.Spec) error

func thousandUp(b *testing.B, start func(*testing.B, mounttest.Machine, *csitest.Driver) upFunc) time.Duration {
	machine := mounttest.Kernel(b)
	driver := csitest.New(b, csitest.Config{Mounter: machine, NodeID: "n", Attach: true, Stage: true, Latency: 10 * time.Millisecond})
	specs := make([]*volume.Spec, 1000)
	for i := range specs {
		specs[i] = driver.AddVolume(fmt.Sprint("v", i))
	}
	up := start(b, machine, driver)
	// Neither pays for the other's garbage and dirty pages.
	runtime.GC()
	require.NoError(b, exec.Command("sync", "-f", machine.Dir()).Run())

	began := time.Now()
	inParallel(len(specs), func(i int) { assert.NoError(b, up(b.Context(), specs[i])) })
	took := time.Since(began)
	require.Equal(b, len(specs), driver.Count(publish))
	require.NoError(b, machine.Reboot())
	return took
}

func managerUp(b *testing.B, machine mounttest.Machine, driver *csitest.Driver) upFunc {
	m, err := manager.Open(manager.Config{Root: machine.Dir(), Plugins: []volume.VolumePlugin{csi.New(driver.Name(), driver.Endpoint())}})
	require.NoError(b, err)
	b.Cleanup(func() { _ = m.Close() })
	return func(ctx context.Context, spec *volume.Spec) error {
		_, err := m.Acquire(ctx, request(spec.Handle, spec))
		return err
	}
}

func bareUp(b *testing.B, machine mounttest.Machine, driver *csitest.Driver) upFunc {
	conn, err := grpc.NewClient(driver.Endpoint(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	controller, node := pb.NewControllerClient(conn), pb.NewNodeClient(conn)
	capability := &pb.VolumeCapability{
		AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}},
		AccessMode: &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	return func(ctx context.Context, s *volume.Spec) error {
		attached, err := controller.ControllerPublishVolume(ctx, &pb.ControllerPublishVolumeRequest{
			VolumeId: s.Handle, NodeId: "n", VolumeCapability: capability, VolumeContext: s.Attributes,
		})
		if err != nil {
			return err
		}
		staging := filepath.Join(machine.Dir(), s.Handle) // CSI makes the caller create it
		if err := os.Mkdir(staging, 0o750); err != nil {
			return err
		}
		if _, err := node.NodeStageVolume(ctx, &pb.NodeStageVolumeRequest{
			VolumeId: s.Handle, StagingTargetPath: staging,
			VolumeCapability: capability, VolumeContext: s.Attributes, PublishContext: attached.GetPublishContext(),
		}); err != nil {
			return err
		}
		_, err = node.NodePublishVolume(ctx, &pb.NodePublishVolumeRequest{
			VolumeId: s.Handle, StagingTargetPath: staging, TargetPath: staging + "-target",
			VolumeCapability: capability, VolumeContext: s.Attributes, PublishContext: attached.GetPublishContext(),
		})
		return err
	}
}
