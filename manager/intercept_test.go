package manager_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

type tenantKey struct{}

func (r *rig) interceptWith(interceptor manager.Interceptor) {
	r.cfg.Interceptor = interceptor
	r.reopen()
}

func TestEveryCallPassesTheInterceptorWithTheCallersValues(t *testing.T) {
	r := provisioningRig(t, nil)
	before := r.Catalog().Tables(t.Context())
	var mu sync.Mutex
	seen := map[string]manager.Step{}
	r.interceptWith(func(ctx context.Context, step manager.Step, next func(context.Context) error) error {
		assert.Equal(t, "blue", ctx.Value(tenantKey{}), step.Name)
		mu.Lock()
		seen[step.Name] = step
		mu.Unlock()
		return next(ctx)
	})
	ctx := context.WithValue(t.Context(), tenantKey{}, "blue")
	spec, err := r.Create(ctx, manager.CreateRequest{Name: "data", Size: mib})
	require.NoError(t, err)
	ignore := func(_ any, err error) error { return err }
	require.NoError(t, errors.Join(
		ignore(r.Acquire(ctx, request("a", spec))), ignore(r.Reconcile(ctx)), ignore(r.Stats(ctx, "a", "data")), ignore(r.Health(ctx, "a", "data")),
		ignore(r.Expand(ctx, spec, 2*mib)), r.Modify(ctx, spec, "fast"), ignore(r.CreateSnapshot(ctx, manager.SnapshotRequest{Name: "s", Volume: spec})),
		ignore(r.ListVolumes(ctx, "")), ignore(r.ListSnapshots(ctx, "")), ignore(r.Capacity(ctx, "")),
		r.Release(ctx, "a", "data"), r.DeleteSnapshot(ctx, "s"), r.Delete(ctx, "data")))

	for _, name := range []string{"can-attach", "attach", "can-stage", "stage", "publish", "stats", "health", "unpublish", "unstage", "detach"} {
		assert.Equal(t, manager.Holder{Workload: "a", Name: "data"}, seen[name].Holder, name)
	}
	for _, name := range []string{"attach", "expand", "node-expand", "modify", "snapshot", "delete"} {
		require.NotNil(t, seen[name].Spec, name)
		assert.Equal(t, spec.Handle, seen[name].Spec.Handle, name)
	}
	for _, name := range []string{"create", "node-info", "ping", "list", "list-snapshots", "capacity"} {
		assert.Equal(t, r.driver.Name(), seen[name].Driver, name)
	}
	assert.Equal(t, "s", seen["snapshot"].Asset)
	assert.Equal(t, before, r.Catalog().Tables(t.Context()))
}

func TestACallOutlivesItsCallersContextAndKeepsItsValues(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	caller, leave := context.WithCancel(context.WithValue(t.Context(), tenantKey{}, "blue"))
	checked := make(chan struct{})
	r.interceptWith(func(ctx context.Context, step manager.Step, next func(context.Context) error) error {
		if step.Name == "attach" {
			defer close(checked)
			leave()
			assert.NoError(t, ctx.Err())
			assert.NoError(t, context.Cause(ctx))
			assert.Equal(t, "blue", ctx.Value(tenantKey{}))
		}
		return next(ctx)
	})
	_, err := r.Acquire(caller, request("a", r.volume("v")))
	assert.ErrorIs(t, err, context.Canceled)
	<-checked
	r.release("a")
}

func TestAnInterceptorCannotChangeWhatHappened(t *testing.T) {
	denied := errors.New("denied")
	for name, c := range map[string]struct {
		around    func(call func() error) error
		driverErr error
		happened  bool
		calls     string
	}{
		"a refusal":               {around: func(func() error) error { return denied }, calls: "attach stage unstage detach"},
		"a success with no call":  {around: func(func() error) error { return nil }, calls: "attach stage unstage detach"},
		"a refusal after success": {around: func(call func() error) error { return errors.Join(call(), volume.Refuse(denied)) }, happened: true, calls: "attach stage publish"},
		"a failure swallowed": {
			around:    func(call func() error) error { _ = call(); return nil },
			driverErr: status.Error(codes.Internal, "lost"), happened: true, calls: "attach stage publish",
		},
	} {
		r := newRig(t, mounttest.New(t), full)
		r.interceptWith(func(ctx context.Context, step manager.Step, next func(context.Context) error) error {
			if step.Name != "publish" {
				return next(ctx)
			}
			return c.around(func() error { return next(ctx) })
		})
		if c.driverErr != nil {
			r.driver.FailBefore(publish, c.driverErr)
		}
		_, err := r.Acquire(t.Context(), request("a", r.volume("v")))
		require.Error(t, err, name)
		assert.Equal(t, c.happened, volume.MayHaveHappened(err), name)
		assert.Equal(t, c.calls, r.calls(), name)
		r.release("a")
		r.clean()
	}
}

func ExampleChain() {
	audit := func(ctx context.Context, step manager.Step, next func(context.Context) error) error {
		err := next(ctx)
		fmt.Printf("%s for %s: %v\n", step.Name, step.Holder, err)
		return err
	}
	tenantCheck := func(ctx context.Context, step manager.Step, next func(context.Context) error) error {
		if step.Name == "publish" && step.Spec.Class != ctx.Value(tenantKey{}) {
			return volume.Refuse(errors.New("another tenant's volume"))
		}
		return next(ctx)
	}
	cfg := manager.Config{Interceptor: manager.Chain(audit, tenantCheck)}

	// What the manager then does for each call:
	step := manager.Step{Name: "publish", Spec: &volume.Spec{Class: "red"}, Holder: manager.Holder{Workload: "web", Name: "data"}}
	_ = cfg.Interceptor(context.WithValue(context.Background(), tenantKey{}, "blue"), step, func(context.Context) error { return nil })
	// Output: publish for web/data: another tenant's volume
}
