package manager_test

import (
	"context"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// user is what a workload has been told.
type user struct {
	handle, path string
	live         bool // its last Acquire succeeded, and it has not asked for a release since
	disturbed    bool // its mount was taken by a reboot or from outside
	unsure       bool // a crash, a full disk or a race may have kept a holder for it
	asked        int  // counts its releases, to tell which answers are out of date
}

func (w *world) acquire(t *rapid.T, name string, spec *volume.Spec) {
	handle := spec.Handle
	u, l := w.users[name], w.life
	var asked, unmounts int
	w.locked(func() { asked, unmounts = u.asked, w.unmounts })
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		mnt, err := m.Acquire(ctx, manager.Request{Workload: name, Name: "data", ReadOnly: name == "ro", Spec: spec})
		w.locked(func() {
			w.note("  -> acquire", name, handle, err)
			if err != nil || l.dead || u.asked != asked {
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

// dismiss notes that a workload is about to ask for its release.
func (w *world) dismiss(name string) {
	w.locked(func() {
		u := w.users[name]
		u.live = false
		u.asked++
		u.unsure = u.unsure || w.full
	})
}

func (w *world) release(t *rapid.T, name string, opts ...manager.ReleaseOption) {
	w.spoil(t, "", "", "unpublish", "unstage", "unstage", "detach")
	w.dismiss(name)
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		err := m.Release(ctx, name, "data", opts...)
		w.locked(func() { w.note("  -> release", name, err) })
	})
}

func (w *world) prune(t *rapid.T) {
	w.call(t, func(ctx context.Context, m *manager.Manager) {
		_, _ = m.Prune(ctx, func(_ context.Context, name string) (alive bool, _ error) {
			w.locked(func() { alive = w.users[name].live })
			time.Sleep(10 * time.Millisecond) // the answer grows old
			return alive, nil
		})
	})
}

func (w *world) reboot(t *rapid.T) {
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
}

// unmount takes a mount away behind the manager's back.
func (w *world) unmount(t *rapid.T) {
	entries, err := w.machine.List(context.Background(), w.root)
	require.NoError(t, err)
	if len(entries) > 0 {
		path := entries[rapid.IntRange(0, 7).Draw(t, "mount")%len(entries)].Path
		w.locked(func() {
			_ = mount.UnmountAll(context.Background(), w.machine, path)
			w.unmounts++
			w.unmountedAt = time.Now()
			for _, u := range w.users {
				u.disturbed = u.disturbed || u.path == path
			}
		})
	}
}
