package node_test

import (
	"bufio"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
)

// diagnose checks that Doctor changes nothing, and that it has the finding.
func (r *rig) diagnose(c *node.Client, check string, level node.Level, message string) node.Finding {
	r.t.Helper()
	before, calls := r.tree(), len(r.driver.Calls())
	found, err := c.Doctor(r.t.Context())
	require.NoError(r.t, err)
	assert.Equal(r.t, before, r.tree())
	assert.Len(r.t, r.driver.Calls(), calls)
	i := slices.IndexFunc(found, func(f node.Finding) bool {
		return f.Check == check && f.Level == level && strings.Contains(f.Message, message)
	})
	require.NotEqual(r.t, -1, i, "no %s %s %q in %q", check, level, message, found)
	assert.Equal(r.t, level == node.LevelOK, found[i].Remedy == "", found[i])
	return found[i]
}

func TestDoctorFindsWhatGoesWrongWithVolumes(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		r := newRig(t, machine, csitest.Full())
		r.diagnose(r.with(), "root", node.LevelOK, "does not exist yet")
		mnt := r.hold(r.with(), "data")
		for _, check := range []string{"root", "socket", "namespace", "state", "leftovers"} {
			r.diagnose(r.bare(), check, node.LevelOK, "")
		}
		assert.NotNil(t, r.status().Volumes[0].Stats)

		require.NoError(t, mount.UnmountAll(t.Context(), machine, mnt.Path))
		f := r.diagnose(r.bare(), "state", node.LevelProblem, "data is broken")
		assert.Equal(t, "volkit --root "+r.cfg.Root+" reconcile", f.Remedy)
		assert.Equal(t, f.Remedy, r.status().Volumes[0].Next)

		r.write("volumes/stray/file", "precious")
		r.diagnose(r.bare(), "leftovers", node.LevelWarning, r.path("volumes/stray"))
		r.driver.Stop()
		r.diagnose(r.bare(), "socket", node.LevelProblem, r.driver.Name())
	})
}

func TestDoctorDoesNotPrescribeItself(t *testing.T) {
	r := fake(t)
	r.hold(r.with(), "data")
	r.driver.FailBefore("ControllerExpandVolume", status.Error(codes.Unavailable, "lost"))
	_, err := r.bare().Expand(t.Context(), node.ExpandRequest{Volume: "data", Size: 32 * mib})
	require.Error(t, err)
	for i := 0; !r.status().Volumes[0].Stuck; i++ {
		require.Less(t, i, 20)
		r.driver.FailBefore("ControllerExpandVolume", status.Error(codes.Internal, "jammed"))
		_, _ = r.bare().Reconcile(t.Context())
	}
	assert.NotContains(t, r.diagnose(r.bare(), "state", node.LevelProblem, "jammed").Remedy, " doctor")
}

func TestDoctorFindsWhatGoesWrongWithTheRoot(t *testing.T) {
	r := fake(t)
	r.hold(r.with(), "data")
	m, err := manager.Open(r.cfg.Config)
	require.NoError(t, err)
	r.diagnose(r.bare(), "state", node.LevelWarning, "has the root open")
	require.NoError(t, m.Close())

	r.write(memory, "{")
	r.diagnose(r.bare(), "state", node.LevelProblem, memory)
	r.cfg.Rebuild = true // which is not for Doctor to do
	r.write("state.db", strings.Repeat("damaged ", 4096))
	assert.Contains(t, r.diagnose(r.bare(), "state", node.LevelProblem, "").Remedy, "reconcile --rebuild")
	require.NoError(t, os.Remove(r.path("state.db")))
	r.diagnose(r.bare(), "state", node.LevelProblem, "")

	r.cfg.Root = r.path(memory)
	r.diagnose(r.bare(), "root", node.LevelProblem, "not a directory")
	r.cfg.Root = filepath.Join(r.machine.Dir(), strings.Repeat("x", 48))
	r.write("file", "")
	r.diagnose(r.bare(), "root", node.LevelWarning, "longer than")
	r.diagnose(r.bare(), "helpers", node.LevelWarning, "") // the fake has no disks
	r.diagnose(r.via(node.Driver{Endpoint: filepath.Join(r.machine.Dir(), "typo.sock")}), "socket", node.LevelProblem, "typo.sock")
}

func TestDoctorFindsWhatTheMachineLacks(t *testing.T) {
	r := kernel(t)
	r.write("file", "")
	r.diagnose(r.bare(), "privileges", node.LevelOK, "")
	require.NoError(t, unix.Mount("", filepath.Dir(r.cfg.Root), "", unix.MS_REMOUNT, "size=1m"))
	r.diagnose(r.bare(), "root", node.LevelProblem, "bytes free")

	found := make(chan []node.Finding)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends without its capabilities
		assert.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
		all, _ := r.bare().Doctor(t.Context())
		found <- all
	}()
	assert.True(t, slices.ContainsFunc(<-found, func(f node.Finding) bool { return f.Check == "privileges" && f.Level == node.LevelProblem }))
}

func TestDoctorFindsAReadOnlyRoot(t *testing.T) {
	r := kernel(t)
	r.status()
	require.NoError(t, unix.Mount("", filepath.Dir(r.cfg.Root), "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	r.diagnose(r.bare(), "root", node.LevelProblem, "read-only")
	r.cfg.Root += "-absent/deeper"
	r.diagnose(r.bare(), "root", node.LevelProblem, "read-only")
}

func TestDoctorLooksIntoADriversMountNamespace(t *testing.T) {
	// A cloned namespace keeps its mounts' propagation, and an unshared one has them private.
	cloned, unshared := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}, &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	for message, c := range map[string]struct {
		attr           *syscall.SysProcAttr
		shared, hidden bool
		level          node.Level
	}{
		"shares the root's mounts": {cloned, true, false, node.LevelOK},
		"not on a shared mount":    {cloned, false, false, node.LevelProblem},
		"do not reach":             {unshared, true, false, node.LevelProblem},
		"not at the same path":     {unshared, false, true, node.LevelProblem},
	} {
		t.Run(message, func(t *testing.T) {
			r := kernel(t)
			beneath, propagation := filepath.Dir(r.cfg.Root), node.LevelWarning
			if c.shared {
				require.NoError(t, unix.Mount("", beneath, "", unix.MS_SHARED, ""))
				propagation = node.LevelOK
			}
			stdout, _ := spawn(t, c.attr, "driver", r.machine.Dir())
			endpoint, err := bufio.NewReader(stdout).ReadString('\n')
			require.NoError(t, err)
			if c.hidden {
				require.NoError(t, unix.Mount("tmpfs", beneath, "tmpfs", 0, ""))
			}
			client := r.via(node.Driver{Endpoint: strings.TrimSpace(endpoint)})
			r.diagnose(client, "namespace", c.level, message)
			r.diagnose(client, "propagation", propagation, "shared mount")
		})
	}
}
