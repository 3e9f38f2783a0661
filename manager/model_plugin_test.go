package manager_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// The ways in which the model's plugin can spoil a call.
const (
	refuse      = "refuse"       // does nothing, and says so
	failBefore  = "fail before"  // does nothing, and leaves that open
	failAfter   = "fail after"   // acts, then fails
	slow        = "slow"         // acts after its caller has given up
	late        = "late"         // times out; a mount arrives at some later step
	lie         = "lie"          // says OK and leaves the kernel as it was
	crashBefore = "crash before" // the agent dies
	crashAfter  = "crash after"
	hang        = "hang" // does nothing, and answers only when it is cancelled
)

// belief is what the caller has been told of one step.
type belief struct {
	confirmed bool // the step succeeded, and no inverse has been tried since
	owed      bool // the step may have happened, and no inverse has succeeded since
	failures  int  // of the inverse
	path      string
	denied    bool // the inverse said OK, so once the mount has gone the plugin waits for nothing
}

// driverState is one volume in the plugin, which outlives the agent as a driver does.
type driverState struct {
	*object
	data          string
	attach, stage belief
	targets       map[string]*belief
}

// life is one run of the agent. Once it is dead, nothing that it does has any effect.
type life struct {
	mount.Mounter
	w    *world
	dead bool
}

var errDead = errors.New("the agent is dead")

func (l *life) isDead() bool {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	return l.dead
}

func (l *life) Remove(ctx context.Context, path string) error {
	if l.isDead() {
		return errDead
	}
	return l.Mounter.Remove(ctx, path)
}

func (*life) Init(volume.VolumeHost) error                               { return nil }
func (*life) GetPluginName() string                                      { return "model" }
func (*life) CanSupport(*volume.Spec) bool                               { return true }
func (*life) CanAttach(context.Context, *volume.Spec) (bool, error)      { return true, nil }
func (*life) CanDeviceMount(context.Context, *volume.Spec) (bool, error) { return true, nil }

// nextFault takes the fault that is queued for a call, if any. It needs w.mu.
func (w *world) nextFault(op, subject string) (fault string) {
	queue := w.faults[op]
	if len(queue) > 0 {
		fault = queue[0]
		w.faults[op] = queue[1:]
	}
	w.note("    "+op, subject, fault)
	return fault
}

// occupy checks that no other call is in flight on o, until done is called. Both need w.mu.
func (l *life) occupy(op string, o *object) (done func()) {
	l.w.demand(o.caller != l, "%s overlaps another call on %s", op, o.handle)
	o.caller = l
	return func() { o.caller = nil }
}

// travel is the part of a call before it acts; an error means that it never does. It lets go of w.mu meanwhile.
func (l *life) travel(ctx context.Context, fault string) error {
	pause := time.Millisecond
	switch fault {
	case slow:
		pause = 10 * callerPatience
	case hang:
		pause = time.Hour
	}
	l.w.mu.Unlock()
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	l.w.mu.Lock()

	l.dead = l.dead || fault == crashBefore
	switch {
	case l.dead:
		return errDead
	case fault == failBefore:
		return errors.New("failed")
	case fault == hang:
		return context.DeadlineExceeded
	}
	return nil
}

// reply is the part of a call after it has acted.
func (l *life) reply(fault string) error {
	l.dead = fault == crashAfter
	if l.dead || fault == failAfter {
		return errors.New("the reply was lost")
	}
	return nil
}

// step plays one call. begin checks the order and returns the belief concerned; act changes the kernel.
func (l *life) step(ctx context.Context, op string, spec *volume.Spec, begin func(*driverState) *belief, act func(*driverState) error) error {
	w := l.w
	up := op == "attach" || op == "stage" || op == "publish"
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.dead {
		return errDead
	}
	d := w.volumes[spec.Handle]
	if up && d.deleted {
		return volume.Refuse(volume.ErrNotFound)
	}
	defer l.occupy(op, d.object)()
	b := begin(d)
	fault := w.nextFault(op, spec.Handle)
	if !up && isForced(ctx) {
		defer func() { b.owed = false }() // the plugin has had its one chance
	}
	if !up {
		// With a full disk the agent unstages without a record, and has only the kernel to go by.
		b.confirmed = b.confirmed && op == "unstage" && w.full
		b.failures++
	}
	if fault == refuse {
		return volume.Refuse(errors.New("refused"))
	}
	b.owed, b.denied = b.owed || up, b.denied && !up

	if err := l.travel(ctx, fault); err != nil {
		return err
	}
	switch {
	case fault == late && (op == "stage" || op == "publish"):
		w.late = append(w.late, func() { _ = act(d) })
		return context.DeadlineExceeded
	case fault == lie && (op == "publish" || op == "unpublish" || op == "unstage"):
	default:
		if err := act(d); err != nil {
			return err
		}
	}
	if err := l.reply(fault); err != nil {
		return err
	}
	// The kernel gives a lie away, so an inverse that left its mount is still owed.
	*b = belief{confirmed: up || b.confirmed, owed: up || fault == lie && op != "detach" && w.mounted(b.path), path: b.path, denied: fault == lie && !up}
	return nil
}

func (l *life) Attach(ctx context.Context, req volume.AttachRequest) (volume.Attachment, error) {
	return volume.Attachment{DevicePath: "/dev/" + req.Spec.Handle}, l.step(ctx, "attach", req.Spec,
		func(d *driverState) *belief { return &d.attach }, func(*driverState) error { return nil })
}

func (l *life) MountDevice(ctx context.Context, req volume.MountDeviceRequest) error {
	return l.step(ctx, "stage", req.Spec, func(d *driverState) *belief {
		l.w.demand(d.attach.confirmed && req.Attachment.DevicePath == "/dev/"+req.Spec.Handle, "stage without attach")
		d.stage.path = req.StagingPath
		return &d.stage
	}, func(d *driverState) error { return l.bind(d.data, req.StagingPath) })
}

// SetUp has two habits of real drivers: it ignores read-only, and binds the staging directory whatever is there.
func (l *life) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	return l.step(ctx, "publish", req.Spec, func(d *driverState) *belief {
		l.w.demand(d.attach.confirmed && d.stage.confirmed, "publish without stage")
		return d.target(req.TargetPath)
	}, func(*driverState) error { return l.bind(req.StagingPath, req.TargetPath) })
}

func (l *life) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return l.step(ctx, "unpublish", req.Spec, func(d *driverState) *belief {
		for name, u := range l.w.users {
			l.w.demand(!u.live || u.path != req.TargetPath || !l.w.shows(u), "unpublish takes the mount of live workload %s", name)
		}
		return d.target(req.TargetPath)
	}, func(*driverState) error { return mount.Clear(context.Background(), l.Mounter, req.TargetPath) })
}

func (l *life) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	return l.step(ctx, "unstage", req.Spec, func(d *driverState) *belief {
		for path, b := range d.targets {
			l.w.demand(!b.owed || b.failures >= 3 && !l.w.mounted(path), "unstage while an unpublish is owed")
		}
		for name, u := range l.w.users {
			l.w.demand(!u.live || u.handle != req.Spec.Handle || !l.w.shows(u), "unstage beneath live workload %s", name)
		}
		return &d.stage
	}, func(*driverState) error { return mount.UnmountAll(context.Background(), l.Mounter, req.StagingPath) })
}

func (l *life) Detach(ctx context.Context, req volume.DetachRequest) error {
	return l.step(ctx, "detach", req.Spec, func(d *driverState) *belief {
		l.w.demand(!d.stage.owed, "detach while an unstage is owed")
		return &d.attach
	}, func(*driverState) error { return nil })
}

func (d *driverState) target(path string) *belief {
	if d.targets[path] == nil {
		d.targets[path] = &belief{path: path}
	}
	return d.targets[path]
}

func (l *life) bind(source, target string) error {
	if l.w.mounted(target) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(source, 0o750), os.MkdirAll(filepath.Dir(target), 0o750)); err != nil {
		return err
	}
	return mount.EnsureBind(context.Background(), l.Mounter, mount.BindRequest{Source: source, Target: target})
}

// owes lists the steps whose inverse the plugin still waits for.
func (d *driverState) owes() (steps []string) {
	for path, b := range d.targets {
		if b.owed && !b.denied && b.failures < 3 {
			steps = append(steps, path)
		}
	}
	for name, b := range map[string]belief{"attach": d.attach, "stage": d.stage} {
		if b.owed && !b.denied {
			steps = append(steps, name)
		}
	}
	slices.Sort(steps)
	return steps
}
