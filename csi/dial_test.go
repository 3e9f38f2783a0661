package csi_test

import (
	"context"
	"errors"
	"net"
	"path"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
)

type callerKey struct{}

// callers is an interceptor and a stats handler. It notes the caller that each call's context names.
type callers struct {
	mu    sync.Mutex
	byRPC map[string]string
}

func (c *callers) note(ctx context.Context, method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byRPC[path.Base(method)], _ = ctx.Value(callerKey{}).(string)
}

func (c *callers) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c.note(ctx, method)
	return invoke(ctx, method, req, reply, conn, opts...)
}

func (c *callers) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	c.note(ctx, info.FullMethodName)
	return ctx
}

func (*callers) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*callers) HandleRPC(context.Context, stats.RPCStats)                         {}
func (*callers) HandleConn(context.Context, stats.ConnStats)                       {}

func TestContextValuesReachInterceptorsAndStatsHandlers(t *testing.T) {
	interceptor := &callers{byRPC: map[string]string{}}
	handler := &callers{byRPC: map[string]string{}}
	r := newRig(t, csitest.Config{Attach: true, Stage: true},
		csi.WithDialOptions(grpc.WithChainUnaryInterceptor(interceptor.intercept)),
		csi.WithDialOptions(grpc.WithStatsHandler(handler)))

	want := map[string]string{"GetPluginInfo": attach, "ControllerGetCapabilities": attach}
	for _, rpc := range lifecycle {
		require.NoError(t, r.step(context.WithValue(t.Context(), callerKey{}, rpc), rpc))
		want[rpc] = rpc
	}
	assert.Subset(t, interceptor.byRPC, want)
	assert.Subset(t, handler.byRPC, want)
}

func TestADialOptionCannotReplaceTheDialer(t *testing.T) {
	dialer := grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
		return nil, errors.New("the user's dialer was used")
	})
	r := newRig(t, csitest.Config{}, csi.WithDialOptions(dialer))
	assert.NoError(t, r.plugin.Ping(t.Context()))
}
