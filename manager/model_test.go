package manager_test

import (
	"context"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/volkit/volkit/manager"
)

// Time is virtual here, so timeouts and grace periods cost nothing.
const (
	callerPatience = time.Second
	modelGrace     = time.Minute
	runInterval    = 30 * time.Minute
	// runBackoff is time enough for Run to retry whatever is owed, one thing after another.
	runBackoff = 6 * time.Minute
)

// mix is a kind of history. Each keeps to a few actions, so that their rare orders come up.
type mix struct {
	name string
	// actions and volumes are drawn from evenly, so a repeat is a weight. Volumes p and q have to be created.
	actions string
	volumes string
	// run keeps Run going, and leaves it to converge alone.
	run bool
}

var mixes = []mix{
	{
		name: "mounts", volumes: "v v v w",
		actions: "acquire acquire acquire acquire restart restart release release release fault reconcile reconcile prune complete crash reboot unmount wait disk",
	},
	{
		name: "provisioning", volumes: "p p q v",
		actions: "create create delete snapshot restore clone delete delete-snapshot create force-delete acquire release reconcile crash disk complete",
	},
	{
		name: "expansion", volumes: "v p v p q",
		actions: "expand acquire expand create release expand reconcile clone snapshot restore crash disk unmount reboot delete",
	},
	{
		name: "force", volumes: "v v v w",
		actions: "acquire acquire force-release stats acquire unmount stats hung-stats force-broken force-release release restart fault reconcile complete crash reboot disk",
	},
	{
		name: "inventory", volumes: "v",
		actions: "make make rotate write rollback rollback label rename remove adopt end-job prune-job",
	},
	{
		name: "run", volumes: "v v p q", run: true,
		actions: "acquire acquire release create expand delete restart snapshot clone restore delete-snapshot force-release force-delete stats hung-stats fault prune complete crash reboot unmount wait disk",
	},
}

// TestModel plays random histories of each mix. For more of them, or others: -rapid.checks=100000 -rapid.seed=2
func TestModel(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "120", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			require.NoError(t, flag.Set(name, value))
		}
	}
	base := t.TempDir()
	if dir, err := os.MkdirTemp("/dev/shm", "volkit"); err == nil { // where a sync is free
		base = dir
		defer func() { _ = os.RemoveAll(dir) }()
	}
	for _, mix := range mixes {
		t.Run(mix.name, rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) { playHistory(t, base, mix) })
		}))
	}
}

func playHistory(t *rapid.T, base string, mix mix) {
	dir, err := os.MkdirTemp(base, "")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(dir) }()
	w := newWorld(t, dir, mix)
	defer w.stop()
	for range rapid.IntRange(1, 40).Draw(t, "steps") {
		w.play(t)
		w.restartIfDead(t)
		w.check(t)
	}
	w.converge(t)
}

// play draws one action and starts it.
func (w *world) play(t *rapid.T) {
	action := oneOf(t, "action", strings.Fields(w.mix.actions)...)
	name := oneOf(t, "workload", "a", "b", "ro")
	w.locked(func() { w.note(action, name) })
	switch action {
	case "acquire":
		w.spoil(t, "", "", "publish", "", "stage", "", "attach")
		w.acquire(t, name, w.drawVolume(t))
	case "release":
		w.release(t, name)
	case "restart":
		w.release(t, name)
		w.acquire(t, name, staticSpec("v"))
	case "create", "clone", "restore":
		w.create(t, action)
	case "snapshot":
		w.snapshot(t)
	case "delete":
		w.delete(t, oneOf(t, "name", "p", "q"), false)
	case "delete-snapshot":
		w.delete(t, oneOf(t, "name", "s", "t"), false)
	case "make", "write", "label", "rename", "rotate", "rollback", "remove", "adopt", "end-job", "prune-job":
		w.changeInventory(t, action)
	case "expand":
		w.expand(t)
	case "stats":
		w.stats(t, name)
	case "hung-stats":
		w.releaseBehindHungStats(t, w.preferHolder(name))
	case "force-release":
		w.release(t, name, manager.Force())
	case "force-broken":
		w.forcePastBrokenPlugin(t, w.preferHolder(name))
	case "force-delete":
		w.forceDelete(t)
	case "fault":
		w.spoil(t, "attach", "stage", "publish", "unpublish", "unstage", "detach")
	case "reconcile":
		w.call(t, func(ctx context.Context, m *manager.Manager) { _, _ = m.Reconcile(ctx) })
	case "prune":
		w.prune(t)
	case "complete":
		w.complete()
	case "crash":
		w.locked(func() { w.life.dead = true })
	case "reboot":
		w.reboot(t)
	case "unmount":
		w.unmount(t)
	case "wait":
		time.Sleep(modelGrace)
	case "disk":
		w.locked(func() { w.full = !w.full })
	default:
		t.Fatalf("mix %s has the unknown action %q", w.mix.name, action)
	}
}
