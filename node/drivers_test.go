package node_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const memory = "drivers.json"

func split(t *testing.T) *rig {
	cfg := csitest.Full()
	cfg.Split = true
	return newRig(t, mounttest.New(t), cfg)
}

func (r *rig) release(c *node.Client) {
	r.t.Helper()
	removal, err := c.Release(r.t.Context(), node.ReleaseRequest{Workload: "web"})
	require.NoError(r.t, err)
	assert.True(r.t, removal.Existed)
	assert.Empty(r.t, r.mounts())
}

func TestFormat1IsReadAndWritten(t *testing.T) {
	fixture, err := os.ReadFile("../testdata/node/drivers.v1.json")
	require.NoError(t, err)
	r := split(t)
	want := strings.NewReplacer("unix:///run/fixture/node.sock", r.driver.Endpoint(), "unix:///run/fixture/controller.sock", r.driver.ControllerEndpoint()).Replace(string(fixture))
	r.write(memory, want)
	_, err = r.bare().Create(t.Context(), node.CreateRequest{Volume: "data", Class: r.driver.Name(), Size: mib})
	require.NoError(t, err)
	answer, err := r.bare().Can(t.Context(), r.driver.Name(), capability.Attach)
	require.NoError(t, err)
	assert.Equal(t, capability.No, answer.Verdict, "the settings hold")

	require.NoError(t, os.Remove(r.path(memory)))
	_, err = node.NewClient(r.config([]node.Driver{{Endpoint: r.driver.Endpoint(), Controller: r.driver.ControllerEndpoint()}},
		"{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: csitest.volkit.dev}, spec: {attachRequired: false}}")).Reconcile(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, want, r.remembered())
}

func TestAnUnusableMemoryIsRefusedUntouched(t *testing.T) {
	for text, want := range map[string]error{
		`{"version": 2, "drivers": []}`: manager.ErrVersion,
		`{"version": 1, "dri`:           manager.ErrDamaged,
		``:                              manager.ErrDamaged,
		`{"version": 1, "drivers": {"a.dev": {"name": "b.dev", "endpoint": "/b.sock"}}}`: manager.ErrDamaged,
		`{"version": 1, "drivers": {"a.dev": {"name": "a.dev", "endpoint": "a.sock"}}}`:  manager.ErrDamaged,
	} {
		r := fake(t)
		r.write(memory, text)
		_, err := node.Open(t.Context(), r.config(at(r.driver)))
		assert.ErrorIs(t, err, want, text)
		assert.ErrorContains(t, err, memory)
		_, err = r.with().Classes(t.Context(), "")
		assert.ErrorIs(t, err, want, text)
		assert.Equal(t, text, r.remembered())
	}
}

func TestTeardownNeedsNoFilesAndNoEndpoint(t *testing.T) {
	bothWays(t, fake, func(t *testing.T, r *rig) {
		r.hold(r.with(class("fast", r.driver.Name(), "")), "data")
		r.release(r.bare())
		_, err := r.bare().Delete(t.Context(), node.DeleteRequest{Name: "data"})
		assert.NoError(t, err)
		assert.Empty(t, r.driver.Volumes())
	})
}

func TestAnEndpointThatAnswersOverrides(t *testing.T) {
	bothWays(t, fake, func(t *testing.T, r *rig) {
		r.hold(r.with(), "first")
		moved := r.start(csitest.Full())
		_, err := r.via(at(moved)...).Status(t.Context())
		require.NoError(t, err)
		_, err = r.bare().Create(t.Context(), node.CreateRequest{Volume: "second", Class: moved.Name(), Size: mib})
		require.NoError(t, err)
		assert.Len(t, moved.Volumes(), 1)
		assert.NotContains(t, r.remembered(), r.driver.Endpoint())
	})
}

func TestASlipDoesNotReplaceAGoodEndpoint(t *testing.T) {
	bothWays(t, split, func(t *testing.T, r *rig) {
		good := node.Driver{Name: r.driver.Name(), Endpoint: r.driver.Endpoint(), Controller: r.driver.ControllerEndpoint()}
		r.hold(r.via(good), "data")
		before, typo, other := r.remembered(), filepath.Join(r.machine.Dir(), "typo.sock"), r.start(csitest.Config{Name: "other.dev"}).Endpoint()
		for _, slip := range []node.Driver{
			{Endpoint: typo}, {Name: good.Name, Endpoint: typo}, {Name: good.Name, Endpoint: other}, {Name: good.Name, Endpoint: "relative.sock"},
			{Name: good.Name, Endpoint: good.Endpoint, Controller: typo}, {Name: good.Name, Endpoint: good.Endpoint, Controller: other},
			{Name: image.Name, Endpoint: good.Endpoint},
		} {
			_, err := r.via(slip).Reconcile(t.Context())
			assert.Error(t, err, slip)
			assert.False(t, volume.MayHaveHappened(err), slip)
			require.Equal(t, before, r.remembered(), slip)
		}
		r.release(r.with()) // which leaves the controller out, and so keeps it
		assert.Equal(t, before, r.remembered())
	})
}

func TestQueriesTakeNoLockAndWriteNothing(t *testing.T) {
	r := fake(t)
	ask := func() {
		tables, err := r.with().Classes(t.Context(), "")
		require.NoError(t, err)
		assert.Len(t, tables, 2)
		answer, err := r.with().Can(t.Context(), "", capability.Snapshot)
		require.NoError(t, err)
		assert.Equal(t, capability.Yes, answer.Verdict)
	}
	ask()
	assert.NoDirExists(t, r.cfg.Root)

	m, err := manager.Open(r.cfg.Config)
	require.NoError(t, err)
	defer func() { _ = m.Close() }()
	before := r.tree()
	ask()
	assert.Equal(t, before, r.tree())
}

func TestImpliedClasses(t *testing.T) {
	bothWays(t, fake, func(t *testing.T, r *rig) {
		check := func(c *node.Client, byDefault string, want ...string) {
			t.Helper()
			tables, err := c.Classes(t.Context(), "")
			require.NoError(t, err)
			var names []string
			for _, table := range tables {
				names = append(names, table.Name)
			}
			assert.ElementsMatch(t, want, names)
			answer, err := c.Can(t.Context(), "", capability.Stage)
			if byDefault == "" {
				assert.ErrorIs(t, err, capability.ErrUnknownClass)
				return
			}
			named, _ := c.Can(t.Context(), byDefault, capability.Stage)
			assert.NoError(t, err)
			assert.Equal(t, named, answer)
		}
		name, one, other := r.driver.Name(), at(r.driver)[0], at(r.start(csitest.Config{Name: "other.dev"}))[0]
		check(r.with(), name, "image", name)
		check(r.via(one, one), name, "image", name)
		check(r.via(one, other), "", "image", name, "other.dev")
		check(r.with(class("fast", name, "")), "fast", "fast")
		check(r.via(node.Driver{Endpoint: filepath.Join(r.machine.Dir(), "typo.sock")}), "", "image")
		check(r.bare(), "image", "image") // none of that has left a trace
		assert.NoFileExists(t, r.path(memory))

		r.hold(r.with(class("fast", name, "")), "data")
		check(r.bare(), "image", "image", name)
	})
}

func TestCallsShareARoot(t *testing.T) {
	bothWays(t, fake, func(t *testing.T, r *rig) {
		spec := r.driver.AddVolume("shared")
		var wg sync.WaitGroup
		for _, workload := range strings.Split("abcdefgh", "") {
			wg.Go(func() {
				_, err := r.with().Acquire(t.Context(), node.AcquireRequest{Workload: workload, Name: "data", Spec: spec})
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		_, err := r.bare().Prune(t.Context(), node.PruneRequest{})
		assert.ErrorIs(t, err, volume.ErrInvalid)
		report, err := r.bare().Prune(t.Context(), node.PruneRequest{Keep: []string{"a"}})
		require.NoError(t, err)
		assert.Len(t, report.Released, 7)
		assert.Equal(t, "a", r.status().Volumes[0].Holders[0].Workload)
	})
}

func TestATakenRootIsWaitedFor(t *testing.T) {
	r := fake(t)
	m, err := manager.Open(r.cfg.Config)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = r.bare().Status(ctx)
	assert.ErrorIs(t, err, manager.ErrLocked)
	assert.True(t, volume.Retryable(err))
	require.NoError(t, m.Close())

	r.serve(r.cfg, node.AgentConfig{})
	_, err = node.Open(t.Context(), r.cfg)
	assert.ErrorIs(t, err, manager.ErrLocked)
	assert.ErrorContains(t, err, "an agent is running")
}
