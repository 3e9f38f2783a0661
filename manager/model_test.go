package manager_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// Time is virtual here, so timeouts and grace periods cost nothing.
const (
	callerPatience = time.Second
	modelGrace     = time.Minute
)

// TestModel plays random histories. For more of them, or others: -rapid.checks=100000 -rapid.seed=2
func TestModel(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "150", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			require.NoError(t, flag.Set(name, value))
		}
	}
	base := t.TempDir()
	if dir, err := os.MkdirTemp("/dev/shm", "volkit"); err == nil { // where a sync is free
		base = dir
		defer func() { _ = os.RemoveAll(dir) }()
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			dir, err := os.MkdirTemp(base, "")
			require.NoError(t, err)
			defer func() { _ = os.RemoveAll(dir) }()
			w := newWorld(t, dir)
			defer w.stop()
			for range rapid.IntRange(1, 40).Draw(t, "steps") {
				w.play(t)
				w.check(t)
			}
			w.converge(t)
		})
	})
}

// user is what a workload has been told.
type user struct {
	handle, path string
	live         bool // its last Acquire succeeded, and it has not asked for a release since
	disturbed    bool // its mount was taken by a reboot or from outside
	unsure       bool // a crash, a full disk or a race may have kept a holder for it
	asked        int  // counts its releases, to tell which answers are out of date
}

type world struct {
	machine *mounttest.Fake
	root    string
	m       *manager.Manager
	callers sync.WaitGroup

	mu       sync.Mutex
	life     *life
	volumes  map[string]*driverState
	users    map[string]*user
	faults   map[string][]string
	late     []func()
	full     bool // the disk
	unmounts int  // from outside
	trace    []string
	breaches []string
}

func newWorld(t *rapid.T, dir string) *world {
	w := &world{
		machine: mounttest.NewAt(dir), volumes: map[string]*driverState{},
		users: map[string]*user{"a": {}, "b": {}, "ro": {}}, faults: map[string][]string{},
	}
	w.root = filepath.Join(w.machine.Dir(), "root")
	for _, handle := range []string{"v", "w"} {
		d := &driverState{data: filepath.Join(w.machine.Dir(), handle), targets: map[string]*belief{}}
		require.NoError(t, os.Mkdir(d.data, 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(d.data, "canary"), []byte(handle), 0o600))
		w.volumes[handle] = d
	}
	w.start(t)
	return w
}

func (w *world) start(t *rapid.T) {
	l := &life{Mounter: w.machine, w: w}
	w.locked(func() { w.life = l })
	var err error
	w.m, err = manager.Open(manager.WithHooks(manager.Config{
		Root: w.root, Mounter: l, Plugins: []volume.VolumePlugin{l}, GracePeriod: modelGrace,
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

// demand, shows and mounted are for use under w.mu.
func (w *world) demand(ok bool, format string, args ...any) {
	if !ok {
		w.breaches = append(w.breaches, fmt.Sprintf(format, args...))
	}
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

func (w *world) play(t *rapid.T) {
	action := oneOf(t, "action", "acquire", "acquire", "acquire", "acquire", "restart", "restart", "release", "release", "release", "fault",
		"reconcile", "reconcile", "prune", "complete", "crash", "reboot", "unmount", "wait", "disk")
	name := oneOf(t, "workload", "a", "b", "ro")
	u := w.users[name]
	w.locked(func() { w.trace = append(w.trace, action+" "+name) })
	switch action {
	case "acquire":
		w.spoil(t, "", "", "publish", "", "stage", "", "attach")
		w.acquire(t, name, oneOf(t, "volume", "v", "v", "v", "w"))
	case "release", "restart":
		w.spoil(t, "", "", "unpublish", "unstage", "unstage", "detach")
		w.locked(func() { u.live, u.asked, u.unsure = false, u.asked+1, u.unsure || w.full })
		w.call(t, func(ctx context.Context, m *manager.Manager) { _ = m.Release(ctx, name, "data") })
		if action == "restart" {
			w.acquire(t, name, "v")
		}
	case "fault":
		w.spoil(t, "attach", "stage", "publish", "unpublish", "unstage", "detach")
	case "reconcile":
		w.call(t, func(ctx context.Context, m *manager.Manager) { _, _ = m.Reconcile(ctx) })
	case "prune":
		w.call(t, func(ctx context.Context, m *manager.Manager) {
			_, _ = m.Prune(ctx, func(_ context.Context, name string) (alive bool, _ error) {
				w.locked(func() { alive = w.users[name].live })
				time.Sleep(10 * time.Millisecond) // the answer grows old
				return alive, nil
			})
		})
	case "complete":
		w.complete()
	case "crash":
		w.locked(func() { w.life.dead = true })
	case "reboot":
		w.stop()
		require.NoError(t, w.machine.Reboot())
		w.late = nil
		for _, u := range w.users {
			u.disturbed = true
		}
		for _, d := range w.volumes {
			d.attach.confirmed, d.stage.confirmed = false, false
		}
		w.start(t)
	case "unmount":
		entries, err := w.machine.List(context.Background(), w.root)
		if require.NoError(t, err); len(entries) > 0 {
			path := entries[rapid.IntRange(0, 7).Draw(t, "mount")%len(entries)].Path
			w.locked(func() {
				_ = mount.UnmountAll(context.Background(), w.machine, path)
				w.unmounts++
				for _, u := range w.users {
					u.disturbed = u.disturbed || u.path == path
				}
			})
		}
	case "wait":
		time.Sleep(modelGrace)
	case "disk":
		w.locked(func() { w.full = !w.full })
	}
	if synctest.Wait(); w.life.isDead() {
		w.stop()
		w.start(t)
	}
}

// spoil queues a fault for the next call of one of the ops, or for "" none.
func (w *world) spoil(t *rapid.T, ops ...string) {
	if op := oneOf(t, "op", ops...); op != "" {
		fault := oneOf(t, "fault", late, late, refuse, lie, failBefore, failAfter, slow, crashBefore, crashAfter)
		w.locked(func() { w.faults[op] = append(w.faults[op], fault) })
	}
}

func (w *world) acquire(t *rapid.T, name, handle string) {
	u, l := w.users[name], w.life
	var asked, unmounts int
	w.locked(func() { asked, unmounts = u.asked, w.unmounts })
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		mnt, err := m.Acquire(ctx, manager.Request{Workload: name, Name: "data", ReadOnly: name == "ro", Spec: &volume.Spec{Driver: "model", Handle: handle}})
		w.locked(func() {
			if w.trace = append(w.trace, fmt.Sprint("  -> ", name, " ", err)); err != nil || l.dead || u.asked != asked {
				u.unsure = u.unsure || err == nil // it overlapped a release, and either may have come last
				return
			}
			// The mount may have been taken from outside while the outcome was being written.
			taken := !w.mounted(mnt.Path) && w.unmounts != unmounts
			u.handle, u.path, u.live, u.disturbed = handle, mnt.Path, true, taken
			if !taken {
				w.demand(w.shows(u), "%s was handed a path that does not show %s", name, handle)
				w.demand((w.machine.WriteFile(filepath.Join(u.path, "f"), nil) != nil) == (name == "ro"), "%s has the wrong rights", name)
			}
		})
	})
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
	if len(w.breaches) > 0 {
		t.Fatalf("%s\nhistory:\n%s", strings.Join(w.breaches, "\n"), strings.Join(w.trace, "\n"))
	}
}

// converge stops the faults. Reconcile alone must then serve the living and undo the rest.
func (w *world) converge(t *rapid.T) {
	ctx := context.Background()
	w.locked(func() { w.faults, w.full, w.trace = map[string][]string{}, false, append(w.trace, "faults stop") })
	time.Sleep(20 * callerPatience)
	if w.life.isDead() {
		w.stop()
		w.start(t)
	}
	w.complete()
	time.Sleep(modelGrace)
	_, _ = w.m.Reconcile(ctx)
	report, err := w.m.Reconcile(ctx)
	w.locked(func() {
		w.demand(err == nil && len(report.Remaining) == 0, "Reconcile does not converge: %v %+v", err, report.Remaining)
		for _, u := range w.users {
			u.disturbed = false
		}
		for _, v := range w.m.Status().Volumes {
			for _, h := range v.Holders {
				u := w.users[h.Workload]
				w.demand(u.live || u.unsure, "%s has a holder that nobody wants", h.Workload)
			}
		}
	})
	w.check(t)

	w.locked(func() {
		for _, u := range w.users {
			u.live = false
		}
	})
	_, err = w.m.Prune(ctx, func(context.Context, string) (bool, error) { return false, nil })
	mounts, _ := w.machine.List(ctx, w.root)
	dirs, _ := os.ReadDir(filepath.Join(w.root, "volumes"))
	status := w.m.Status()
	w.locked(func() {
		w.demand(err == nil && len(mounts)+len(dirs)+len(status.Volumes)+len(status.Leftovers) == 0, "not clean: %v %v %v %+v", err, mounts, dirs, status)
		for handle, d := range w.volumes {
			w.demand(len(d.owes()) == 0, "the inverse of %v was never sent for %s", d.owes(), handle)
			w.demand(w.shows(&user{handle: handle, path: d.data}), "the data of %s is lost", handle)
		}
	})
	w.check(t)
}
