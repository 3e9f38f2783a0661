package csitest

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Call is one request to the driver. All are volume calls but those that ask
// about the driver itself: its identity, capabilities and node.
type Call struct {
	// Method is the name in CSI, such as "NodeStageVolume".
	Method string
	// Handle is the volume id; for CreateSnapshot, the source's.
	Handle string
	// Name is the name of the volume, snapshot or group to create.
	Name string
	// Snapshot is the id of the snapshot or group.
	Snapshot string
	// Path is the target of a publish or unpublish, the staging path of a stage or unstage,
	// and the volume's path for stats, health and expansion.
	Path string
	// Request is what was sent, secrets included. Do not change it.
	Request proto.Message
	// Err is the answer. It is nil while the call is in progress.
	Err error
}

type volumeRequest interface{ GetVolumeId() string }

type namedRequest interface{ GetName() string }

// aboutDriver says whether a call asks about the driver itself.
func (c Call) aboutDriver() bool {
	return services[c.Method] == &csi.Identity_ServiceDesc || c.Method == "NodeGetInfo" || strings.HasSuffix(c.Method, "GetCapabilities")
}

func newCall(fullMethod string, req proto.Message) Call {
	call := Call{Method: path.Base(fullMethod), Request: req}
	switch r := req.(type) {
	case volumeRequest:
		call.Handle = r.GetVolumeId()
	case *csi.CreateSnapshotRequest:
		call.Handle, call.Name = r.GetSourceVolumeId(), r.GetName()
	case namedRequest:
		call.Name = r.GetName()
	case interface{ GetSnapshotId() string }:
		call.Snapshot = r.GetSnapshotId()
	case interface{ GetGroupSnapshotId() string }:
		call.Snapshot = r.GetGroupSnapshotId()
	}
	switch r := req.(type) {
	case interface{ GetTargetPath() string }:
		call.Path = r.GetTargetPath()
	case interface{ GetVolumePath() string }:
		call.Path = r.GetVolumePath()
	case *csi.NodeGetVolumeHealthRequest:
		call.Path = r.GetVolumePublishPath()
	case interface{ GetStagingTargetPath() string }:
		call.Path = r.GetStagingTargetPath()
	}
	return call
}

// Calls returns the volume calls so far, in order of arrival.
func (d *Driver) Calls() []Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.calls)
}

// Count returns how many calls of a method have arrived, be it a volume, identity or capability call.
func (d *Driver) Count(method string) int {
	mustExist(method)
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts[method]
}

// services maps each method to its service.
var services = func() map[string]*grpc.ServiceDesc {
	m := map[string]*grpc.ServiceDesc{}
	for _, service := range []*grpc.ServiceDesc{&csi.Identity_ServiceDesc, &csi.Controller_ServiceDesc, &csi.GroupController_ServiceDesc, &csi.Node_ServiceDesc} {
		for _, method := range service.Methods {
			m[method.MethodName] = service
		}
	}
	return m
}()

func mustExist(method string) {
	if services[method] == nil {
		panic(fmt.Sprintf("csitest: %q is not a CSI method: use a name such as \"NodeStageVolume\"", method))
	}
}

// flight is a call in progress.
type flight struct {
	Call
	cfg    *Config
	socket string
	caller context.Context
	vol    *vol // nil unless the call names a volume that exists

	held, failed bool   // a call takes at most one queued hold and one queued failure
	after        func() // runs once the call is recorded and its volume is free

	overtaken atomic.Bool // its reverse came while it ran, so the caller believes it undone
	done      chan struct{}
	abandoned bool // the caller had gone when the call ended; set before done closes
}

type flightKey struct{}

func flightOf(ctx context.Context) *flight { return ctx.Value(flightKey{}).(*flight) }

var errClosed = status.Error(codes.Unavailable, "the driver is closed")

// serve counts and records a call around run.
func (d *Driver) serve(f *flight, handler grpc.UnaryHandler) (any, error) {
	isVolumeCall := !f.aboutDriver()
	d.mu.Lock()
	if d.life.Err() != nil {
		d.mu.Unlock()
		return nil, errClosed
	}
	d.running.Add(1)
	defer d.running.Done()
	d.counts[f.Method]++
	hooks, index := d.hooks, len(d.calls)
	if isVolumeCall {
		d.calls = append(d.calls, f.Call)
	}
	d.mu.Unlock()

	if isVolumeCall && f.cfg.OnCall != nil {
		f.cfg.OnCall(f.Call)
	}
	reply, err := d.run(f, hooks, handler)
	if isVolumeCall && err != nil {
		d.mu.Lock()
		d.calls[index].Err = err
		d.mu.Unlock()
	}
	if f.after != nil {
		f.after()
	}
	return reply, err
}

// run judges a call before the scripts see it, so that a scripted failure hides no breach.
func (d *Driver) run(f *flight, hooks []*hook, handler grpc.UnaryHandler) (any, error) {
	if subject := d.subject(f); subject != "" {
		leave, err := d.enter(f, subject)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	_, needsVolume := f.Request.(volumeRequest)
	if needsVolume {
		if err := d.admitEphemeral(f); err != nil {
			return nil, err
		}
		f.vol = d.volume(f.Handle)
	}
	unlock := f.vol.lock()
	refusal := d.report(f, d.judge(f))
	unlock()
	if !f.aboutDriver() && f.cfg.Latency > 0 {
		select {
		case <-time.After(f.cfg.Latency):
		case <-d.life.Done():
			return nil, errClosed
		}
	}

	var reply any = &emptypb.Empty{} // on the wire, an empty reply of any type
	err := intercept(context.WithValue(f.caller, flightKey{}, f), hooks, f.Call, func() error {
		if refusal != nil {
			return refusal
		}
		if needsVolume && f.vol == nil && f.Method != "DeleteVolume" {
			if _, deleted := d.deleted.Load(f.Handle); deleted && f.Method == "ControllerUnpublishVolume" {
				return f.cfg.undone(false) // what is known to be deleted is known to be detached
			}
			return status.Errorf(codes.NotFound, "there is no volume %q", f.Handle)
		}
		if err := checkShort(f); err != nil {
			return err
		}
		defer f.vol.lock()()
		r, err := handler(context.WithValue(d.life, flightKey{}, f), f.Request)
		if err == nil {
			reply = r
		}
		return err
	})
	if f.vol != nil && refusal == nil {
		d.settle(f, err == nil && f.caller.Err() == nil && !f.overtaken.Load())
	}
	return reply, err
}

// breach is a broken rule, and the code that the specification answers it with.
type breach struct {
	code      codes.Code
	rule      string
	tolerated bool // a habit lets the call act all the same
}

func (b *breach) toleratedIf(habit bool) *breach {
	b.tolerated = habit
	return b
}

func broke(code codes.Code, format string, args ...any) *breach {
	return &breach{code: code, rule: fmt.Sprintf(format, args...)}
}

// report records a breach, if there is one, and returns the answer to it.
func (d *Driver) report(f *flight, b *breach) error {
	if b == nil {
		return nil
	}
	subject := f.Method
	if f.Handle != "" {
		subject += fmt.Sprintf(" of volume %q", f.Handle)
	} else if id := cmp.Or(f.Name, f.Snapshot); id != "" {
		subject += fmt.Sprintf(" of %q", id)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.breaches = append(d.breaches, fmt.Errorf("csitest: %s broke a rule of CSI: %s", subject, b.rule))
	if b.tolerated {
		return nil
	}
	return status.Error(b.code, b.rule)
}
