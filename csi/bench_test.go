package csi_test

import (
	"context"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volkit/volkit/csi/csitest"
)

// BenchmarkCall sets the adapter beside bare gRPC, on a driver that does no work.
func BenchmarkCall(b *testing.B) {
	r := newRig(b, csitest.Config{Stage: true, NoMounts: true})
	r.must(b, stage, publish)
	conn, err := grpc.NewClient(r.Endpoint(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(b, err)
	defer func() { _ = conn.Close() }()
	node, req := pb.NewNodeClient(conn), last[*pb.NodePublishVolumeRequest](r)

	run := func(name string, call func(context.Context) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := call(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("bare", func(ctx context.Context) error { _, err := node.NodePublishVolume(ctx, req); return err })
	run("SetUp", func(ctx context.Context) error { return r.step(ctx, publish) })
	run("Capabilities", func(ctx context.Context) error { _, err := r.plugin.Capabilities(ctx); return err })
	run("CanDeviceMount", func(ctx context.Context) error { _, err := r.plugin.CanDeviceMount(ctx, r.spec); return err })
}
