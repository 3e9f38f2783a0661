package manager_test

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

// audited returns the holders' states and the leftovers, having checked that Audit changed nothing.
func (r *rig) audited() (string, []string) {
	r.t.Helper()
	world := func() []any {
		state, err := os.ReadFile(filepath.Join(r.cfg.Root, "state.db"))
		require.NoError(r.t, err)
		return []any{r.Status(), r.mounts(), len(r.driver.Calls()), sha256.Sum256(state)}
	}
	before := world()
	s, err := r.Audit(r.t.Context())
	require.NoError(r.t, err)
	assert.Equal(r.t, before, world())
	var states []string
	for _, v := range s.Volumes {
		for _, h := range v.Holders {
			states = append(states, string(h.State))
		}
	}
	return strings.Join(states, " "), s.Leftovers
}

func TestAuditShowsWhatReconcileWouldFind(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		expect := func(states string, leftovers ...string) {
			t.Helper()
			gotStates, gotLeftovers := r.audited()
			assert.Equal(t, states, gotStates)
			assert.ElementsMatch(t, leftovers, gotLeftovers)
		}
		spec := r.volume("v")
		a := r.acquire("a", spec)
		b, err := r.Acquire(t.Context(), manager.Request{Workload: "b", Name: "data", Spec: spec, SubPath: "part"})
		require.NoError(t, err)
		_, err = r.Acquire(t.Context(), request("c", emptydir.Spec(emptydir.Options{})))
		require.NoError(t, err)
		expect("ready ready ready")
		r.unmount(b.Path)
		expect("ready broken ready")
		r.reconcile()
		r.unmount(a)
		expect("broken ready ready")
		r.reconcile()
		r.unmount(stagingOf(a))
		expect("broken broken ready")
		r.reconcile()

		strays := []string{filepath.Join(filepath.Dir(a), "stray"), filepath.Join(r.cfg.Root, "volumes", "stray")}
		for _, stray := range strays {
			require.NoError(t, os.MkdirAll(filepath.Join(stray, "content"), 0o750))
		}
		expect("ready ready ready", strays...)
		require.NoError(t, r.Close())
		_, err = r.Audit(t.Context())
		assert.ErrorIs(t, err, manager.ErrClosed)
	})
}

func TestAuditWaitsForNeitherAHungMountNorAHungCall(t *testing.T) {
	r := newRig(t, mounttest.New(t), csitest.Config{Stage: true, Habits: []csitest.Habit{csitest.DeadServer}})
	r.cfg.ProbeTimeout = 200 * time.Millisecond
	r.reopen()
	for _, handle := range []string{"busy", "hung"} {
		_, err := r.Acquire(t.Context(), request(handle, r.driver.AddVolume(handle)))
		require.NoError(t, err)
	}
	r.driver.Server("hung").Hang()
	defer r.driver.Server("hung").Resume()
	var late sync.WaitGroup
	defer late.Wait()
	gate := r.driver.Hold(publish)
	defer gate.Release()
	late.Go(func() {
		_, err := r.Acquire(t.Context(), request("late", r.driver.AddVolume("busy")))
		assert.NoError(t, err)
	})
	<-gate.Arrived()
	states, _ := r.audited()
	assert.Equal(t, "ready acquiring hung", states)
}

func TestObserversSeeEachCallAndEvent(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	var mu sync.Mutex
	var seen []string
	note := func(what string) { mu.Lock(); defer mu.Unlock(); seen = append(seen, what) }
	r.Observe(manager.Observer{Call: func(c manager.Call) {
		assert.Equal(t, r.driver.Name(), c.Driver)
		if volume.MayHaveHappened(c.Err) {
			c.Step += "?"
		}
		note(c.Step)
	}})
	r.Observe(manager.Observer{Event: func(e manager.Event) {
		r.Status() // no lock is held
		note(e.Workload + ":" + string(e.Kind))
	}})
	r.acquire("a", r.volume("v"))
	r.driver.FailAfter(unpublish, status.Error(codes.Unavailable, "lost"))
	require.Error(t, r.Release(t.Context(), "a", "data"))
	r.release("a")
	require.NoError(t, r.Close())
	assert.ElementsMatch(t, strings.Fields("attach stage publish a:acquired unpublish? unpublish unstage detach a:released"), seen)
}

func TestOverruledSaysThatThePluginIgnoredReadOnly(t *testing.T) {
	for _, habits := range [][]csitest.Habit{nil, {csitest.IgnoresReadOnly}} {
		each(t, csitest.Config{Stage: true, Habits: habits}, func(t *testing.T, r *rig) {
			spec := r.volume("v")
			require.NoError(t, os.Mkdir(filepath.Join(r.driver.DataDir("v"), "part"), 0o750))
			for range 2 { // the second time the target is read-only already, so only the record can tell
				for _, req := range []manager.Request{{Workload: "writer"}, {Workload: "reader", ReadOnly: true}, {Workload: "part", ReadOnly: true, SubPath: "part"}} {
					req.Name, req.Spec = "data", spec
					mnt, err := r.Acquire(t.Context(), req)
					require.NoError(t, err)
					assert.Equal(t, req.ReadOnly && habits != nil, mnt.Overruled, req.Workload)
					assert.Equal(t, req.ReadOnly, r.inspect(mnt.Path).ReadOnly, req.Workload)
				}
				r.reopen()
			}
		})
	}
}
