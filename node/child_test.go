package node_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
)

// roleEnv makes the test binary a process that the tests kill.
const roleEnv = "VOLKIT_NODE_TEST_ROLE"

func play(role string, args []string) error {
	if role == "driver" {
		d, err := csitest.Start(csitest.Config{Name: "apart.volkit.dev", Dir: args[0], NoMounts: true})
		if err == nil {
			fmt.Println(d.Endpoint())
			_, err = io.Copy(io.Discard, os.Stdin)
		}
		return err
	}
	machine, err := mounttest.KernelAt(args[0])
	if err == nil {
		cfg := node.Config{Config: manager.Config{Root: args[1], Mounter: machine}, Drivers: []node.Driver{{Endpoint: args[2]}}}
		_, err = node.NewClient(cfg).Verify(context.Background(), node.VerifyRequest{Size: 16 * mib})
	}
	return err
}

func spawn(t *testing.T, attr *syscall.SysProcAttr, role string, args ...string) (stdout io.Reader, kill func()) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, args...)
	cmd.Env, cmd.SysProcAttr, cmd.Stderr = append(os.Environ(), roleEnv+"="+role), attr, os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err = cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	t.Cleanup(kill)
	return stdout, kill
}
