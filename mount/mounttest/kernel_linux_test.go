package mounttest_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

const childDir = "MOUNTTEST_CHILD_DIR"

func TestIsolateHidesMountsAndPassesOnSignalsAndStatus(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		m, err := mounttest.KernelAt(dir)
		require.NoError(t, err)
		r := newRig(t, m)
		r.NoError(r.tmpfs("a"))
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGTERM)
		id, _ := m.BootID()
		fmt.Println(id)
		<-signals
		os.Exit(7)
	}
	r := newRig(t, mounttest.Kernel(t), "a")
	r.NoError(r.m.Reboot())
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = slices.DeleteFunc(append(os.Environ(), childDir+"="+r.m.Dir()), func(v string) bool { return strings.HasPrefix(v, "VOLKIT_MOUNTTEST") })
	out, err := child.StdoutPipe()
	r.NoError(err)
	r.NoError(child.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	r.NoError(err)
	id, err := r.m.BootID()
	r.NoError(err)
	r.Equal(id+"\n", line)
	r.Empty(r.mounts(""))
	r.NoError(child.Process.Signal(syscall.SIGTERM))
	r.EqualError(child.Wait(), "exit status 7")
}

func TestRealMountsAreRefusedOutsideANamespace(t *testing.T) {
	here, err := os.Readlink("/proc/self/ns/mnt")
	require.NoError(t, err)
	for _, outside := range []string{"", here} {
		t.Setenv("VOLKIT_MOUNTTEST_OUTSIDE", outside)
		_, err := mounttest.KernelAt(t.TempDir())
		require.ErrorContains(t, err, "private mount namespace")
	}
}

func TestCleanupDeletesNothingThroughAMount(t *testing.T) {
	outer := newRig(t, mounttest.Kernel(t), "keep")
	outer.NoError(outer.write("keep/canary", "alive"))
	var dir string
	t.Run("inner", func(t *testing.T) {
		r := newRig(t, mounttest.Kernel(t), "a/hidden")
		dir = r.m.Dir()
		r.LessOrEqual(len(dir), 32)
		r.NoError(r.bind("../"+filepath.Base(outer.m.Dir())+"/keep", "a/hidden", false))
		r.NoError(r.tmpfs("a"))
		_, err := r.m.Hold(r.at("a"))
		r.NoError(err)
	})
	outer.NoDirExists(dir)
	outer.Equal("alive", outer.read("keep/canary"))
}
