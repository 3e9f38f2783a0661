package manager_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// world is one history: a machine, a plugin, the manager of the moment, and what its callers have been told.
type world struct {
	machine *mounttest.Fake
	root    string
	m       *manager.Manager
	callers sync.WaitGroup
	mix     mix

	mu          sync.Mutex
	life        *life
	volumes     map[string]*driverState
	users       map[string]*user
	claims      map[string]*claim // by name
	objects     []*object         // all that the plugin has made, deleted or not
	faults      map[string][]string
	late        []func()
	unhang      chan struct{} // closed to end a hung Stats
	full        bool          // the disk
	unmounts    int           // from outside
	unmountedAt time.Time
	serial      int64 // makes each size that is asked for unique
	trace       []string
	breaches    []string
}

func newWorld(t *rapid.T, dir string, mix mix) *world {
	w := &world{
		machine: mounttest.NewAt(dir),
		mix:     mix,
		volumes: map[string]*driverState{},
		users:   map[string]*user{"a": {}, "b": {}, "ro": {}},
		claims:  map[string]*claim{"p": {}, "q": {}, "s": {snapshot: true}, "t": {snapshot: true}},
		faults:  map[string][]string{},
	}
	w.root = filepath.Join(w.machine.Dir(), "root")
	for _, handle := range []string{"v", "w"} {
		static := &object{handle: handle, size: sizeUnit, filesystem: sizeUnit, spec: staticSpec(handle)}
		require.NoError(t, w.addVolume(static))
	}
	w.start(t)
	return w
}

// staticSpec names a volume that was there before the history began.
func staticSpec(handle string) *volume.Spec {
	return &volume.Spec{Driver: "model", Handle: handle, Capacity: sizeUnit}
}

func (w *world) start(t *rapid.T) {
	l := &life{Mounter: w.machine, w: w}
	w.locked(func() { w.life = l })
	var err error
	w.m, err = manager.Open(manager.WithHooks(manager.Config{
		Root: w.root, Mounter: l, Plugins: []volume.VolumePlugin{l}, GracePeriod: modelGrace,
		Classes: modelClasses(), CreateMetadata: true,
	}, nil, func(what string, do func() error) (err error) {
		if what != "commit" {
			return do()
		}
		time.Sleep(3 * time.Millisecond) // longer than a call, so that one which does not wait overtakes it
		w.mu.Lock()
		defer w.mu.Unlock()
		if l.dead || w.full {
			return syscall.ENOSPC
		}
		return do()
	}))
	require.NoError(t, err)
	if w.mix.run {
		m := w.m
		w.callers.Go(func() { m.Run(context.Background(), runInterval) })
	}
}

func (w *world) stop() {
	w.locked(func() {
		w.life.dead = true
		for _, u := range w.users {
			u.unsure = true
		}
	})
	_ = w.m.Close()
	w.callers.Wait()
	synctest.Wait()
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// demand notes a breach unless ok. It and the methods down to mounted need w.mu.
func (w *world) demand(ok bool, format string, args ...any) {
	if !ok {
		w.breaches = append(w.breaches, fmt.Sprintf(format, args...))
	}
}

func (w *world) note(words ...any) {
	line := fmt.Sprintln(append([]any{time.Now().Format("04:05.0000")}, words...)...)
	w.trace = append(w.trace, strings.TrimSpace(line))
}

// demandVolumeAt is for a path that the plugin is given. An unmount at this very instant may have followed the manager's look.
func (w *world) demandVolumeAt(op, path, handle string) {
	raced := w.unmountedAt.Equal(time.Now())
	w.demand(raced || w.shows(&user{handle: handle, path: path}), "%s of a path that does not show %s", op, handle)
}

func (w *world) shows(u *user) bool {
	data, _ := w.machine.ReadFile(filepath.Join(u.path, "canary"))
	return string(data) == u.handle
}

func (w *world) mounted(path string) bool {
	info, _ := w.machine.Inspect(context.Background(), path)
	return info.Mounted
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

// call runs f as a caller of limited patience. The history goes on after a drawn time, whether f is done or not.
func (w *world) call(t *rapid.T, f func(context.Context, *manager.Manager)) {
	m, patience := w.m, oneOf(t, "patience", callerPatience, callerPatience, callerPatience, 4500*time.Microsecond, 1500*time.Microsecond)
	w.callers.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		f(ctx, m)
	})
	time.Sleep(oneOf(t, "wait", 2*callerPatience, 2*callerPatience, 2*callerPatience, 1300*time.Microsecond, 4300*time.Microsecond, 5300*time.Microsecond))
}

// spoil queues a fault for the next call of one of the ops, or for "" none.
func (w *world) spoil(t *rapid.T, ops ...string) {
	op := oneOf(t, "op", ops...)
	if op != "" {
		fault := oneOf(t, "fault", late, late, refuse, lie, failBefore, failAfter, slow, crashBefore, crashAfter)
		w.locked(func() { w.faults[op] = append(w.faults[op], fault) })
	}
}

// setFaults replaces all the faults that are queued.
func (w *world) setFaults(faults map[string][]string) {
	w.locked(func() { w.faults = faults })
}

// calm drops the faults that are queued and waits out those in flight, so that what follows has no excuse.
func (w *world) calm(t *rapid.T) {
	w.setFaults(map[string][]string{})
	time.Sleep(20 * callerPatience)
	w.restartIfDead(t)
}

func (w *world) restartIfDead(t *rapid.T) {
	synctest.Wait()
	if w.life.isDead() {
		w.stop()
		w.start(t)
	}
}

func (w *world) complete() {
	w.locked(func() {
		for _, act := range w.late {
			act()
		}
		w.late = nil
	})
}

func (w *world) check(t *rapid.T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, u := range w.users {
		w.demand(!u.live || u.disturbed || w.shows(u), "live workload %s lost its mount", name)
	}
	w.checkClaims()
	if len(w.breaches) > 0 {
		slices.Sort(w.breaches) // they come in map order, and rapid compares messages
		t.Fatalf("%s\nhistory:\n%s", strings.Join(w.breaches, "\n"), strings.Join(w.trace, "\n"))
	}
}
