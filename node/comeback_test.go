package node_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
)

func (r *rig) until(what string, done func() bool) {
	r.t.Helper()
	require.Eventually(r.t, done, 15*time.Second, 2*time.Millisecond, what)
}

func socketOf(endpoint string) string { return strings.TrimPrefix(endpoint, "unix://") }

func TestADriverThatComesBackHasItsMountsChecked(t *testing.T) {
	for _, where := range []string{"in the folder", "elsewhere", "behind a symlink", "slow to be ready"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			cfg := csitest.Full()
			cfg.Habits = []csitest.Habit{csitest.DeadServer}
			r := newRig(t, mounttest.New(t), cfg)
			agent, endpoint := node.AgentConfig{Interval: time.Hour}, socketOf(r.driver.Endpoint())
			switch where {
			case "in the folder":
				agent.SocketDir = filepath.Dir(endpoint)
			case "behind a symlink":
				link := filepath.Join(r.machine.Dir(), "link.sock")
				require.NoError(t, os.Symlink(endpoint, link))
				endpoint = link
			}
			r.serve(r.cfg, agent)
			path := r.hold(r.via(node.Driver{Endpoint: endpoint}), "data").Path

			for range 2 { // the loop's first pass could explain one repair
				r.driver.Stop()
				r.driver.Server(r.driver.Volumes()[0].Handle).Kill()
				if where == "slow to be ready" {
					for range 3 {
						r.driver.FailBefore("Probe", status.Error(codes.FailedPrecondition, "starting"))
					}
				}
				require.ErrorIs(t, r.machine.Probe(t.Context(), path), mount.ErrDead)
				before := r.driver.Count("NodePublishVolume")
				require.NoError(t, r.driver.Restart())
				r.until("the repair", func() bool { return r.driver.Count("NodePublishVolume") > before && r.status().Volumes[0].Next == "" })
			}
		})
	}
}

// folder is an agent's watched folder, in which processes of one driver come and go.
type folder struct {
	*rig
	dir string
}

func newFolder(t *testing.T) folder {
	t.Parallel()
	r := fake(t)
	f := folder{r, filepath.Join(r.machine.Dir(), "s")}
	r.serve(r.cfg, node.AgentConfig{SocketDir: f.dir, Interval: time.Hour})
	return f
}

// process serves "both" services, or only the "node" or the "controller". It returns once the agent has asked which.
func (f folder) process(name, serves string) *csitest.Driver {
	hidden := filepath.Join(f.dir, "."+name) // until it is scripted
	d := csitest.New(f.t, csitest.Config{Dir: hidden, Mounter: f.machine, Create: true})
	var asked atomic.Bool
	d.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		isNode, isController := strings.HasPrefix(call.Method, "Node"), strings.HasPrefix(call.Method, "Controller")
		if isNode {
			asked.Store(true)
		}
		if serves == "node" && isController || serves == "controller" && isNode {
			return status.Error(codes.Unimplemented, "not here")
		}
		return act()
	})
	require.NoError(f.t, os.Symlink(hidden, filepath.Join(f.dir, name)))
	f.until("the handshake", asked.Load)
	return d
}

func (f folder) socket(name string) string { return filepath.Join(f.dir, name, "csi.sock") }

func (f folder) expect(nodeSocket, controller string) {
	f.t.Helper()
	f.until("node "+nodeSocket+", controller "+controller, func() bool {
		data, _ := os.ReadFile(f.path(memory))
		text := string(data)
		if controller == "" && strings.Contains(text, `"controller"`) || !strings.Contains(text, `"endpoint": "`+f.socket(nodeSocket)) {
			return false
		}
		return controller == "" || strings.Contains(text, `"controller": "`+f.socket(controller))
	})
}

func (f folder) advice() string {
	findings, err := f.bare().Doctor(f.t.Context())
	require.NoError(f.t, err)
	if i := slices.IndexFunc(findings, func(found node.Finding) bool { return strings.Contains(found.Remedy, "--role") }); i >= 0 {
		return findings[i].Message + ": " + findings[i].Remedy
	}
	return ""
}

func TestTwoSocketsArePairedWhereTheirServicesTell(t *testing.T) {
	for _, serves := range [][2]string{{"node", "controller"}, {"node", "both"}, {"both", "controller"}} {
		for _, order := range [][2]int{{0, 1}, {1, 0}} {
			t.Run(serves[order[0]]+" then "+serves[order[1]], func(t *testing.T) {
				f := newFolder(t)
				for _, i := range order {
					f.process([]string{"n", "c"}[i], serves[i])
				}
				f.expect("n", "c")
				assert.Empty(t, f.advice())
			})
		}
	}
}

func TestOfTwoSocketsThatTellNothingTheWorkingOneStays(t *testing.T) {
	f := newFolder(t)
	working := f.process("first", "both")
	f.expect("first", "")
	f.process("second", "both")
	f.until("advice", func() bool { return f.advice() != "" })
	for _, part := range []string{f.socket("first"), f.socket("second"), "--csi-controller"} {
		assert.Contains(t, f.advice(), part)
	}
	f.expect("first", "")

	// Killed, it leaves its socket. The other stands in, and only until it is back.
	working.Stop()
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketOf(working.Endpoint())})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	require.NoError(t, stale.Close())
	f.expect("second", "")
	require.NoError(t, working.Restart())
	f.expect("first", "")

	_, err = f.via(node.Driver{Name: working.Name(), Endpoint: f.socket("second"), Controller: f.socket("first")}).Status(t.Context())
	require.NoError(t, err)
	assert.Empty(t, f.advice(), "the roles are given")
}

func TestAMovedDriverIsFollowed(t *testing.T) {
	f := newFolder(t)
	old := f.process("old", "both")
	f.expect("old", "")
	old.Stop()
	f.process("new", "both")
	f.expect("new", "")
}
