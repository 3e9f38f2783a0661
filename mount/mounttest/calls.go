package mounttest

import (
	"context"
	"slices"

	"github.com/volkit/volkit/mount"
)

// maxCalls keeps a fake that serves a benchmark, or a long run, from growing without end.
const maxCalls = 10_000

// Call is one call that the fake has answered. Fields that its method does not take are zero.
type Call struct {
	Op Op
	// Path is the call's path, target, file or device.
	Path    string
	Source  string
	SubPath string
	FSType  string
	// Options are those of a Mount, as they were given.
	Options  []string
	ReadOnly bool
	Flags    mount.Flags
	IDMap    mount.IDMap
	Lazy     bool
	// Err is what the call returned.
	Err error
}

// Calls returns the calls to the given operations, or to all, in the order in which they returned. It looks
// among the fake's last 10,000 calls. A test's own controls, such as WriteFile, are not recorded.
func (f *Fake) Calls(ops ...Op) []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	var calls []Call
	for _, call := range f.calls {
		if len(ops) == 0 || slices.Contains(ops, call.Op) {
			call.Options = slices.Clone(call.Options)
			calls = append(calls, call)
		}
	}
	return calls
}

// Count returns how many calls to an operation the fake has ever answered, failed ones included.
func (f *Fake) Count(op Op) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[op]
}

// record notes a call with its outcome, which it returns.
func (f *Fake) record(call Call, err error) error {
	if call.Op == "" {
		return err
	}
	call.Options = slices.Clone(call.Options)
	call.Err = err
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.calls) == maxCalls {
		f.calls = f.calls[1:]
	}
	f.calls = append(f.calls, call)
	f.counts[call.Op]++
	return err
}

// answer runs and records a call.
func (f *Fake) answer(ctx context.Context, call Call, step func() error) error {
	return f.record(call, f.run(ctx, call.Op, call.Path, step))
}

// do is answer for a call that takes only a path.
func (f *Fake) do(ctx context.Context, op Op, path string, step func() error) error {
	return f.answer(ctx, Call{Op: op, Path: path}, step)
}
