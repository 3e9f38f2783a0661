package manager_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const victimEnv = "VOLKIT_TEST_VICTIM"

// victim is the orders of a child process that embeds a manager and is killed.
type victim struct {
	Scenario      string
	Dir, Endpoint string
	Driver        string // of the classes
	Spec          *volume.Spec
	// KillAt counts the moments before and after each commit and each call to a plugin.
	KillAt int64
}

// scenarios print each thing that they have been told, or are about to ask.
var scenarios = map[string]func(context.Context, *manager.Manager, victim) error{
	"two holders": func(ctx context.Context, m *manager.Manager, v victim) error {
		for _, workload := range []string{"a", "b"} {
			mnt, err := m.Acquire(ctx, request(workload, v.Spec))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(mnt.Path, workload), []byte(workload), 0o600); err != nil {
				return err
			}
			fmt.Println("running", workload, mnt.Path)
		}
		for _, workload := range []string{"a", "b"} {
			fmt.Println("stopped", workload)
			if err := m.Release(ctx, workload, "data"); err != nil {
				return err
			}
		}
		return nil
	},
	"provisioning": provisionEverything,
	"inventory":    keepInventory,
	"copy image":   copyImage,
	"group": func(ctx context.Context, m *manager.Manager, v victim) error {
		_, err := m.Acquire(ctx, groupRequest(v.Spec))
		return err
	},
}

func die(moment string) {
	fmt.Println("killed", moment)
	self, err := os.FindProcess(os.Getpid())
	if err = errors.Join(err, self.Kill()); err != nil {
		log.Fatal(err)
	}
	select {}
}

func runVictim(orders string) {
	var v victim
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(json.Unmarshal([]byte(orders), &v))
	machine, err := mounttest.KernelAt(v.Dir)
	check(err)
	var moments atomic.Int64
	moment := func(name string) {
		if moments.Add(1) == v.KillAt {
			die(name)
		}
	}
	m, err := manager.Open(manager.WithHooks(manager.Config{
		Root: filepath.Join(v.Dir, "root"), Mounter: walkKiller{machine}, Classes: classesFor(v.Driver),
		Plugins: []volume.VolumePlugin{csi.New("csitest.volkit.dev", v.Endpoint), image.New()},
	}, nil, func(what string, do func() error) error {
		moment("before " + what)
		defer moment("after " + what)
		return do()
	}))
	check(err)
	check(scenarios[v.Scenario](context.Background(), m, v))
}

// kill runs a victim on the rig's root, reopens the rig, and returns what the victim printed.
func (r *rig) kill(v victim) (output string, killed bool) {
	require.NoError(r.t, r.Close())
	v.Dir, v.Endpoint, v.Driver = r.machine.Dir(), r.driver.Endpoint(), r.cfg.Classes.Storage[0].Provisioner
	orders, err := json.Marshal(v)
	require.NoError(r.t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), victimEnv+"="+string(orders), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	killed = strings.Contains(string(out), "killed ")
	require.Equal(r.t, killed, err != nil, "%v: %s", err, out)
	r.reopen()
	return string(out), killed
}

// atEveryMoment runs f, which kills a victim at the given moment, until one outlives its scenario.
// It returns the number of kills.
func atEveryMoment(t *testing.T, f func(t *testing.T, moment int64) (killed bool)) int {
	for moment := int64(1); ; moment++ {
		killed := false
		t.Run(fmt.Sprint(moment), func(t *testing.T) { killed = f(t, moment) })
		if !killed {
			return int(moment - 1)
		}
	}
}

// survive checks one future after a kill during "two holders": the workloads live on, or are gone.
func (r *rig) survive(output string, spec *volume.Spec, liveOn bool) {
	t, running, ids := r.t, map[string]string{}, map[string]uint64{}
	for line := range strings.Lines(output) {
		if f := strings.Fields(line); f[0] == "running" {
			running[f[1]] = f[2]
		} else if f[0] == "stopped" {
			delete(running, f[1])
		}
	}
	for workload, path := range running {
		ids[workload] = r.inspect(path).MountID
	}
	if liveOn {
		_, err := r.Reconcile(t.Context())
		require.NoError(t, err)
		for _, workload := range []string{"a", "b"} {
			path := r.acquire(workload, spec)
			if old, ok := running[workload]; ok {
				assert.Equal(t, old, path)
				assert.Equal(t, ids[workload], r.inspect(path).MountID, "a running workload keeps its very mount")
			}
		}
		assert.Len(t, r.mounts(), 3, "one mount per path")
		r.release("a")
		r.release("b")
	} else {
		r.prune()
	}
	r.clean()

	path := r.acquire("later", spec)
	for _, workload := range []string{"a", "b"} {
		if strings.Contains(output, "running "+workload) {
			assert.FileExists(t, filepath.Join(path, workload))
		}
	}
	r.release("later")
}

func TestAKillAtAnyMomentLeaksAndLosesNothing(t *testing.T) {
	mounttest.Kernel(t)
	for _, future := range []string{"live on", "gone"} {
		t.Run(future, func(t *testing.T) {
			t.Parallel()
			kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
				r := newRig(t, mounttest.Kernel(t), full)
				spec := r.volume("v")
				output, killed := r.kill(victim{Scenario: "two holders", Spec: spec, KillAt: moment})
				if future == "gone" {
					r.prune()
					if calls := r.calls(); calls != "" {
						assert.True(t, strings.HasSuffix(calls, "detach"), "the driver is left with an attachment: %s", calls)
					}
				}
				r.survive(output, spec, future == "live on")
				return killed
			})
			assert.Equal(t, 2*(8+8), kills, "eight calls and eight commits")
		})
	}
}
