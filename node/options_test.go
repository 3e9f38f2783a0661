package node_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
)

func TestDriverOptionsAndSlogReachTheDrivers(t *testing.T) {
	machine := mounttest.New(t)
	driver := csitest.New(t, csitest.Config{Mounter: machine})
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, log.Close()) }()
	var published atomic.Bool
	watch := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if method == "/csi.v1.Node/NodePublishVolume" {
			published.Store(true)
		}
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	n, err := node.Open(t.Context(), node.Config{
		Config: manager.Config{
			Root:    filepath.Join(machine.Dir(), "root"),
			Mounter: machine,
			Slog:    slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		},
		Drivers:       []node.Driver{{Endpoint: driver.Endpoint()}},
		DriverOptions: []csi.Option{csi.WithDialOptions(grpc.WithChainUnaryInterceptor(watch))},
	})
	require.NoError(t, err)
	defer func() { assert.NoError(t, n.Close()) }()

	_, err = n.Manager().Acquire(t.Context(), manager.Request{Workload: "web", Name: "data", Spec: driver.AddVolume("data")})
	require.NoError(t, err)
	require.NoError(t, n.Manager().Release(t.Context(), "web", "data"))

	assert.True(t, published.Load())
	logged, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Regexp(t, `level=DEBUG msg="CSI call" plugin=\S+ endpoint=\S+ rpc=NodePublishVolume`, string(logged))
}
