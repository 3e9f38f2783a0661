package volumetest

import (
	"context"
	"fmt"
	"reflect"

	"github.com/volkit/volkit/internal/script"
)

type hook = script.Hook[Call]

var intercept = script.Run[Call]

// Intercept runs fn around every call that has a context until remove is called, but not around
// one turned away: for a breach, a busy volume or a context that had ended. Interceptors nest,
// the oldest outermost.
//
// act does the call's work even if ctx has ended by then, and must not run after fn returns.
// What fn returns is the answer: nil without act is a success that did nothing.
func (f *Fake) Intercept(fn func(ctx context.Context, call Call, act func() error) error) (remove func()) {
	return script.Add(&f.mu, &f.hooks, fn)
}

// mustHave keeps a misspelt script from waiting for a call that never comes.
func (f *Fake) mustHave(method string) {
	m := reflect.ValueOf(f.plugin).MethodByName(method)
	if !m.IsValid() || m.Type().NumIn() == 0 || m.Type().In(0) != reflect.TypeFor[context.Context]() {
		panic(fmt.Sprintf("volumetest: the fake has no method %q that takes a context: check the spelling and the FakeConfig", method))
	}
}

// once intercepts the next call of method on which the flag is not yet set, and sets it.
func (f *Fake) once(method string, flag func(*flight) *bool, fn func(fl *flight, act func() error) error) {
	f.mustHave(method)
	script.Once(&f.mu, &f.hooks, func(ctx context.Context, call Call) *bool {
		if call.Method != method {
			return nil
		}
		return flag(ctx.Value(flightKey{}).(*flight))
	}, func(ctx context.Context, _ Call, act func() error) error {
		return fn(ctx.Value(flightKey{}).(*flight), act)
	})
}

func failed(fl *flight) *bool { return &fl.failed }
func held(fl *flight) *bool   { return &fl.held }

// FailBefore answers the next call of method with err, without acting. Repeat it, or another Fail
// method, to queue more. Wrap err with volume.Refuse or volume.Postpone to say that nothing happened.
func (f *Fake) FailBefore(method string, err error) {
	f.once(method, failed, func(*flight, func() error) error { return err })
}

// FailAfter lets the next call of method act, then answers it with err, as if the reply were lost.
// A call that fails by itself keeps its own error.
func (f *Fake) FailAfter(method string, err error) { f.failLate(method, err, false) }

// FailHalfway stops the next call of method in the middle, and answers it with err. SetUp makes
// its target and mounts nothing, MountDevice makes the volume's directory and mounts nothing, and
// TearDown unmounts and leaves its target. The other methods have no middle, and act in full.
func (f *Fake) FailHalfway(method string, err error) { f.failLate(method, err, true) }

func (f *Fake) failLate(method string, err error, halfway bool) {
	f.once(method, failed, func(fl *flight, act func() error) error {
		fl.halfway = halfway
		if own := act(); own != nil {
			return own
		}
		return err
	})
}

// Gate holds one call back.
type Gate struct{ gate *script.Gate }

// Hold makes the next call of method wait before acting, even past its caller's deadline, until
// the gate is released. Repeat it to hold more calls. A failure queued after it applies to the held
// call. Closing the plugin, or the end of the test, ends the call without acting.
func (f *Fake) Hold(method string) *Gate {
	g := script.NewGate()
	f.once(method, held, func(fl *flight, act func() error) error {
		fl.after = g.Finish
		if !g.Wait(fl.closed, f.testEnd) {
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
