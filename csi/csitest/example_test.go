package csitest_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
)

// A careless caller ignores a failed stage and publishes anyway. In a test, use New: the breach then fails it.
func Example() {
	driver, err := csitest.Start(csitest.Config{Stage: true, NoMounts: true})
	if err != nil {
		log.Fatal(err)
	}
	spec := driver.AddVolume("data")
	driver.FailBefore("NodeStageVolume", status.Error(codes.Unavailable, "the array is busy"))

	conn, err := grpc.NewClient(driver.Endpoint(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	node, ctx := csi.NewNodeClient(conn), context.Background()
	staging, target := filepath.Join(os.TempDir(), "staging"), filepath.Join(os.TempDir(), "target")
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	}
	_, _ = node.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: spec.Handle, VolumeContext: spec.Attributes, VolumeCapability: capability, StagingTargetPath: staging,
	})
	_, _ = node.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: spec.Handle, VolumeContext: spec.Attributes, VolumeCapability: capability, StagingTargetPath: staging, TargetPath: target,
	})
	_, _ = conn.Close(), driver.Close()

	for _, call := range driver.Calls() {
		fmt.Println(call.Method, status.Code(call.Err))
	}
	fmt.Println(driver.Err())
	// Output:
	// NodeStageVolume Unavailable
	// NodePublishVolume FailedPrecondition
	// csitest: NodePublishVolume of volume "data" broke a rule of CSI: NodeStageVolume must succeed before a volume is published
}
