package mount_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

// program puts a script first on PATH. It finds its folder in $dir, and the true mount(8) in $mount.
func program(t *testing.T, name, script string) (dir string) {
	mountPath, err := exec.LookPath("mount")
	require.NoError(t, err)
	dir = t.TempDir()
	text := fmt.Sprintf("#!/bin/sh\ndir='%s' mount='%s'\n%s\n", dir, mountPath, script)
	require.NoError(t, os.WriteFile(dir+"/"+name, []byte(text), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return dir
}

// forks leaves a child that keeps the script's output open, as a mount helper or a daemon does.
const forks = `sleep 60 & echo $! >"$dir/pid"; `

// forked waits for the child of forks, and returns a check that it runs.
func forked(t *testing.T, dir string) (runs func() bool) {
	var pid int
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(dir + "/pid")
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	}, time.Minute, time.Millisecond)
	runs = func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err == nil && !strings.Contains(string(stat), ") Z ")
	}
	t.Cleanup(func() {
		if runs() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	})
	return runs
}

func TestAHangingHelperEndsWithItsContext(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	dir := program(t, "mount", forks+"wait")
	req := mount.MountRequest{Target: r.dir("v"), FSType: "nfs"}
	ctx, cancel := context.WithCancel(r.ctx)
	result := make(chan error, 1)
	go func() { result <- r.Mount(ctx, req) }()
	runs := forked(t, dir)
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	require.NoError(t, mount.Clear(r.within(20*time.Second), r, req.Target))
	require.Eventually(t, func() bool { return !runs() }, 20*time.Second, time.Millisecond)
}

// mountInChild returns a process that makes one mount, by running the test again.
func mountInChild(t *testing.T) *exec.Cmd {
	const targetVar = "VOLKIT_TEST_MOUNT_AT"
	if target := os.Getenv(targetVar); target != "" {
		require.NoError(t, mount.New(mount.Config{}).Mount(t.Context(), mount.MountRequest{Target: target, FSType: "tmpfs"}))
		t.SkipNow()
	}
	t.Setenv(targetVar, newRig(t, nil).dir("v"))
	return exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
}

func TestAHangingHelperEndsWithTheProcess(t *testing.T) {
	child := mountInChild(t)
	dir := program(t, "mount", forks+"wait")
	require.NoError(t, child.Start())
	runs := forked(t, dir)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.Eventually(t, func() bool { return !runs() }, 20*time.Second, time.Millisecond)
}

func TestAHelpersDaemonOutlivesTheProcess(t *testing.T) {
	child := mountInChild(t)
	// The daemon stays in the helper's group, and logs once its starter has gone.
	dir := program(t, "mount", `(while [ -d "$dir" ] && [ ! -e "$dir/go" ]; do sleep 0.01; done; echo log; : >"$dir/alive") &
exec "$mount" "$@"`)
	require.NoError(t, child.Run())
	require.NoError(t, os.WriteFile(dir+"/go", nil, 0o600))
	require.Eventually(t, func() bool { return unix.Access(dir+"/alive", unix.F_OK) == nil }, 20*time.Second, time.Millisecond)
}

func TestSystemdIsProbedOnceAndOnlyForDaemons(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	program(t, "mount", `echo "no luck"; echo "at all"; exit 32`)
	dir := program(t, "systemd-run", `echo "$@" >>"$dir/log"; while [ "$1" != -- ]; do shift; done; shift; exec "$@"`)
	t.Setenv("TMPDIR", r.dir("tmp"))
	for _, fsType := range []string{"ext4", "nfs", "fuse.one", "fuse.two"} {
		err := r.Mount(r.ctx, mount.MountRequest{Target: r.dir("v"), FSType: fsType})
		assert.ErrorContains(t, err, ": no luck at all (exit status 32)")
	}
	log, err := os.ReadFile(dir + "/log")
	require.NoError(t, err)
	assert.Equal(t, 3, strings.Count(string(log), "--scope"))
	assert.Equal(t, 1, strings.Count(string(log), "-- true"))
	assert.NotContains(t, string(log), "Kubernetes")
	assert.NoError(t, os.Remove(r.path("tmp")), "it is empty")
}
