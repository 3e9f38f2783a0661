//go:build linux

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) {
	if os.Getenv("OCI_CHILD") != "" {
		main()
		return
	}
	mounttest.Main(m)
}

// scratch returns a directory, and checks in the end that every volume there was released.
func scratch(t *testing.T) string {
	dir := mounttest.KernelWithDisks(t).Dir()
	if _, err := exec.LookPath("runc"); err != nil {
		mounttest.Skip(t, "runc is not installed")
	}
	t.Cleanup(func() { assert.Empty(t, mounttest.Loops(dir)) })
	return dir
}

func oci(dir, script string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], dir, "sh", "-c", script)
	cmd.Env = append(os.Environ(), "OCI_CHILD=1")
	return cmd
}

func TestUnderRunc(t *testing.T) {
	dir := scratch(t)
	out, err := oci(dir, `set -e; echo file >/data/f; echo block >/dev/xvda; cat /view/f; wc -c </dev/xvdb`).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, "file\n16777216\n", string(out))

	// The chmod leaves only the cgroup between the writer and the read-only device.
	out, err = oci(dir, `cat /data/f; head -c6 /dev/xvda; echo >/view/f; chmod 600 /dev/xvdb; echo >/dev/xvdb`).CombinedOutput()
	require.Error(t, err, "%s", out)
	assert.Contains(t, string(out), "file\n", "the data lasts")
	assert.Contains(t, string(out), "block\n", "the data lasts")
	assert.Contains(t, string(out), "/view/f: Read-only file system")
	assert.Contains(t, string(out), "/dev/xvdb: Operation not permitted")
}

func TestADeviceNeedsItsRule(t *testing.T) {
	dir := scratch(t)
	spec := newSpec([]string{"head", "-c1", "/dev/xvda"})
	denyAll := spec.Linux.Resources.Devices
	var out []byte
	err := withVolumes(t.Context(), filepath.Join(dir, "root"), spec, func() error {
		spec.Linux.Resources.Devices = denyAll
		cmd, err := runc(t.Context(), filepath.Join(dir, "bundle"), spec)
		if err == nil {
			out, err = cmd.CombinedOutput()
		}
		return err
	})
	require.Error(t, err)
	assert.Regexp(t, "/dev/xvda.*Operation not permitted", string(out), err)
}

func TestSIGTERMEndsTheContainerFirst(t *testing.T) {
	var stderr strings.Builder
	cmd := oci(scratch(t), `exec 3</dev/xvda; echo up; exec sleep 60`)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.Error(t, cmd.Wait())
	assert.Equal(t, "up\n", line)
	assert.Equal(t, "exit status 137\n", stderr.String())
}
