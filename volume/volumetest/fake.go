package volumetest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// FakeConfig describes a fake plugin. The zero value is one that only publishes.
type FakeConfig struct {
	// Name defaults to "volkit/fake".
	Name string
	// Attach makes the plugin a volume.Attachable.
	Attach bool
	// Stage makes the plugin a volume.DeviceMountable.
	Stage bool

	// Create lets the plugin create, clone, list and delete volumes. A handle is "volume-" and the name.
	// With this or any field below, the plugin has the methods of all six, and volume.Capabilities
	// tells which may be called.
	Create bool
	// Expand lets volumes grow, also in use. Sizes are bookkeeping: no write fails for lack of room.
	Expand bool
	// Snapshot lets it take, list and delete snapshots, and with Create restore them. They are real copies.
	Snapshot bool
	// Stats lets it report the bytes used, out of the size as of the last NodeExpand.
	Stats bool
}

// Fake scripts and observes a plugin for filesystem volumes. Its methods are safe for concurrent use.
// Where they take a method, that is the name of one that has a context, such as "SetUp" or "Ping";
// any other name, or one that the plugin lacks, panics.
type Fake struct {
	cfg     FakeConfig
	plugin  volume.VolumePlugin
	testEnd <-chan struct{}

	mu       sync.Mutex
	host     volume.VolumeHost
	closed   chan struct{} // nil before the first Init
	volumes  map[string]*ledger
	hooks    []*hook
	calls    []Call
	breaches []error
}

// Call is one call to the plugin.
type Call struct {
	// Method is the name in Go, such as "MountDevice".
	Method string
	// Handle is the volume's, or for DeleteSnapshot the snapshot's ID.
	Handle string
	// Path is the target of SetUp and TearDown, the staging path of MountDevice and UnmountDevice,
	// and the Path of NodeExpand and Stats.
	Path string
	// Request is what a step was given, such as a volume.SetUpRequest. Do not change it.
	Request any
	// Err is the answer. It is nil while the call is in progress.
	Err error
}

// NewFake returns a fake that fails the test on any breach of the caller's duties.
// Outside a test, or in one that expects breaches, pass nil and check Err.
func NewFake(t testing.TB, cfg FakeConfig) *Fake {
	cfg.Name = cmp.Or(cfg.Name, "volkit/fake")
	f := &Fake{cfg: cfg, volumes: map[string]*ledger{}}
	f.plugin = f.compose()
	if t != nil {
		f.testEnd = t.Context().Done()
		t.Cleanup(func() {
			if err := f.Err(); err != nil {
				t.Errorf("the caller of %s broke its duties:\n%v", cfg.Name, err)
			}
		})
	}
	return f
}

// Plugin returns the plugin to give to the code under test. Its Init needs a host with a Dir.
// It is always a volume.Describer, a volume.Pinger and an io.Closer.
func (f *Fake) Plugin() volume.VolumePlugin { return f.plugin }

// Spec returns a new spec. Every handle names a volume, which starts empty.
func (f *Fake) Spec(handle string) *volume.Spec {
	return &volume.Spec{Driver: f.cfg.Name, Handle: handle}
}

// DataDir returns the directory where a volume's files really are, once it has been mounted.
// It lies in the host's Dir, so call it after Init.
func (f *Fake) DataDir(handle string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return dataDir(f.host, handle)
}

func dataDir(host volume.VolumeHost, handle string) string {
	sum := sha256.Sum256([]byte(handle))
	return filepath.Join(host.Dir, hex.EncodeToString(sum[:12]))
}

// Calls returns the steps and inverses so far, in order of arrival. Questions, such as lists and
// stats, are left out.
func (f *Fake) Calls() []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.calls), func(c Call) bool { return c.Request == nil })
}

// Count returns how many calls of a method have arrived, be it a step or a question.
func (f *Fake) Count(method string) (n int) {
	f.mustHave(method)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.calls {
		if c.Method == method {
			n++
		}
	}
	return n
}

// Err returns the breaches so far, joined, or nil if there are none.
func (f *Fake) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.breaches...)
}

// flight is a call in progress. Its ledger is its own until it ends.
type flight struct {
	Call
	*ledger
	ctx    context.Context
	host   volume.VolumeHost
	closed <-chan struct{}

	failed, held bool   // which kinds of script have taken the call
	halfway      bool   // the work stops in the middle
	after        func() // runs when the call has ended
}

// work is what one method does. Each part may be nil.
type work struct {
	// judge returns the duty that the call breaches, if any.
	judge func(*flight) string
	act   func(*flight) error
	// told notes what the caller now knows.
	told func(*flight)
}

type flightKey struct{}

// serve takes a call through admission, judgement, the scripts and its work.
func (f *Fake) serve(ctx context.Context, call Call, spec *volume.Spec, w work) error {
	if spec != nil {
		call.Handle = spec.Handle
	}
	fl := &flight{Call: call, ctx: ctx}
	f.mu.Lock()
	index, hooks := len(f.calls), f.hooks
	f.calls = append(f.calls, call)
	fl.host, fl.closed = f.host, f.closed
	duty, err := f.admit(fl, spec)
	f.mu.Unlock()
	defer func() { f.finish(index, fl, duty) }()

	if duty == "" && err == nil && w.judge != nil {
		duty = w.judge(fl)
	}
	switch {
	case duty != "":
		fl.Err = verdict.Invalidf("%s of %q: %s", call.Method, call.Handle, duty)
	case err != nil:
		fl.Err = err
	default:
		fl.Err = intercept(context.WithValue(ctx, flightKey{}, fl), hooks, call, func() error {
			if w.act == nil {
				return nil
			}
			if ctx.Err() != nil { // a call that a script delayed acts late, as a slow plugin's does
				fl.ctx = context.WithoutCancel(ctx)
			}
			return w.act(fl)
		})
		if w.told != nil {
			w.told(fl)
		}
	}
	return fl.Err
}

// admit gives a step its volume's ledger, or says why the call goes no further. It needs f.mu.
func (f *Fake) admit(fl *flight, spec *volume.Spec) (duty string, err error) {
	switch {
	case f.closed == nil:
		return "call Init first", nil
	case ended(f.closed):
		return "", errClosed
	case fl.ctx.Err() != nil:
		return "", volume.Postpone(fl.ctx.Err())
	case fl.Request == nil:
		return "", nil
	case !f.plugin.CanSupport(spec):
		return foreignSpec, nil
	}
	l := f.volumes[fl.Handle]
	if l == nil {
		l = newLedger()
		f.volumes[fl.Handle] = l
	}
	switch {
	case l.running == "":
		l.running, l.abandoned, fl.ledger = fl.Method, fl.ctx.Done(), l
		return "", nil
	case ended(l.abandoned):
		return "", volume.ErrPending
	}
	return l.running + " is still running: make one call at a time on a volume", nil
}

func (f *Fake) finish(index int, fl *flight, duty string) {
	f.mu.Lock()
	f.calls[index].Err = fl.Err
	if duty != "" {
		f.breaches = append(f.breaches, fl.Err)
	}
	if fl.ledger != nil {
		fl.running = ""
	}
	f.mu.Unlock()
	if fl.after != nil {
		fl.after()
	}
}

const foreignSpec = "the spec is nil, or for another plugin"

var errClosed = verdict.Postponef(volume.ErrUnavailable, "the fake plugin is closed")

func ended(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
