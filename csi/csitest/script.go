package csitest

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/volkit/volkit/internal/script"
)

type hook = script.Hook[Call]

var intercept = script.Run[Call]

// Intercept runs fn around every call until remove is called; identity and capability calls too,
// but not a call turned away because its volume is busy. Interceptors nest, the oldest outermost.
//
// ctx ends when the caller gives up. act does the call's work whether or not ctx has ended, and
// must not run after fn returns. What fn returns is the answer: nil without act is an empty
// success. Close waits for fn.
func (d *Driver) Intercept(fn func(ctx context.Context, call Call, act func() error) error) (remove func()) {
	return script.Add(&d.mu, &d.hooks, fn)
}

// once intercepts the next call of method on which the flag is not yet set, and sets it.
func (d *Driver) once(method string, flag func(*flight) *bool, fn func(f *flight, act func() error) error) {
	mustExist(method)
	script.Once(&d.mu, &d.hooks, func(ctx context.Context, call Call) *bool {
		if call.Method != method {
			return nil
		}
		return flag(flightOf(ctx))
	}, func(ctx context.Context, _ Call, act func() error) error { return fn(flightOf(ctx), act) })
}

func failed(f *flight) *bool { return &f.failed }
func held(f *flight) *bool   { return &f.held }

// FailBefore answers the next call of method with err, without acting. Repeat it, or FailAfter,
// to queue more. Make err with status.Error to choose the code; any other error is UNKNOWN.
func (d *Driver) FailBefore(method string, err error) {
	d.once(method, failed, func(*flight, func() error) error { return err })
}

// FailAfter lets the next call of method act, then answers it with err, as if the reply were lost.
// A call that fails by itself keeps its own error.
func (d *Driver) FailAfter(method string, err error) {
	d.once(method, failed, func(_ *flight, act func() error) error {
		if own := act(); own != nil {
			return own
		}
		return err
	})
}

// Gate holds one call back.
type Gate struct{ gate *script.Gate }

// Hold makes the next call of method wait before acting, even past its caller's deadline, until
// the gate is released. Repeat it to hold more calls. A failure queued after it applies to the held call.
func (d *Driver) Hold(method string) *Gate {
	g := script.NewGate()
	d.once(method, held, func(f *flight, act func() error) error {
		f.after = g.Finish
		if !g.Wait(d.life.Done(), nil) {
			return errClosed
		}
		return act()
	})
	return &Gate{g}
}

// Arrived is closed when the call is waiting at the gate.
func (g *Gate) Arrived() <-chan struct{} { return g.gate.Arrived }

// Release lets the call go on. It may come before the call, and more than once.
func (g *Gate) Release() { g.gate.Release() }

// Done is closed when the call has ended: Calls shows its answer, and its volume takes calls again.
func (g *Gate) Done() <-chan struct{} { return g.gate.Done }

type secretRequest interface{ GetSecrets() map[string]string }

// RequireSecret answers calls of method with UNAUTHENTICATED, which is no breach, unless they carry
// exactly one of the accepted secrets. It lasts until remove is called.
func (d *Driver) RequireSecret(method string, accepted ...map[string]string) (remove func()) {
	mustExist(method)
	desc, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(services[method].ServiceName + "." + method))
	if err != nil || desc.(protoreflect.MethodDescriptor).Input().Fields().ByName("secrets") == nil {
		panic(fmt.Sprintf("csitest: %s carries no secrets", method))
	}
	return d.Intercept(func(_ context.Context, call Call, act func() error) error {
		matches := func(secret map[string]string) bool {
			return maps.Equal(secret, call.Request.(secretRequest).GetSecrets())
		}
		if call.Method == method && !slices.ContainsFunc(accepted, matches) {
			return status.Error(codes.Unauthenticated, "the secret is missing or wrong")
		}
		return act()
	})
}
