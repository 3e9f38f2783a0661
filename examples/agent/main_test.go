//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) {
	if os.Getenv("AGENT_CHILD") != "" {
		main()
		return
	}
	mounttest.Main(m)
}

// work notes its pid in its volume, and stays.
const work = "=echo $$ >pid; exec sleep 300"

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, 30*time.Second, 5*time.Millisecond, what)
}

// startAgent returns the running agent, and a function that waits for it to log some text.
func startAgent(t *testing.T, args ...string) (*exec.Cmd, func(text string)) {
	out, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	logged := func() string { data, _ := os.ReadFile(out.Name()); return string(data) }
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "AGENT_CHILD=1"), out
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), out.Close()
		t.Log(logged())
	})
	await := func(text string) {
		t.Helper()
		eventually(t, text, func() bool { return strings.Contains(logged(), text) })
	}
	await("ready")
	return cmd, await
}

type workload struct {
	*os.Process
	volume string
}

// find waits until a workload runs, and has written to the volume that the host sees.
func find(t *testing.T, p processes, name string) (w workload) {
	t.Helper()
	var r record
	eventually(t, name+" runs", func() bool {
		r, _ = p.load(name)
		w.volume, _ = os.Readlink(fmt.Sprintf("/proc/%d/cwd", r.PID))
		data, _ := os.ReadFile(filepath.Join(w.volume, "pid"))
		return string(data) == fmt.Sprintln(r.PID)
	})
	w.Process, _ = os.FindProcess(r.PID) // never fails on Linux
	t.Cleanup(func() { _ = w.Kill() })
	return w
}

func (w workload) end(t *testing.T) {
	require.NoError(t, w.Kill())
	eventually(t, "the process ends", func() bool { _, err := birth(w.Pid); return err != nil })
}

func TestRecoversFromSIGKILL(t *testing.T) {
	kernel := mounttest.Kernel(t)
	dir := kernel.Dir()
	p := processes{filepath.Join(dir, "processes")}
	t.Cleanup(func() { // for those that a failure keeps find from seeing
		for _, name := range []string{"live", "dead", "reused", "../unmounted"} {
			_, _ = p.kill(name)
		}
	})
	mounted := func() (paths []string) {
		entries, err := kernel.List(t.Context(), filepath.Join(dir, "root"))
		require.NoError(t, err)
		for _, e := range entries {
			if strings.HasPrefix(e.Path, dir) {
				paths = append(paths, e.Path)
			}
		}
		return paths
	}

	first, await := startAgent(t, dir, "live"+work, "dead"+work, "reused"+work, "../unmounted"+work)
	await(`acquired "live"`)
	live, dead, reused, unmounted := find(t, p, "live"), find(t, p, "dead"), find(t, p, "reused"), find(t, p, "../unmounted")
	r, err := p.load("reused")
	require.NoError(t, err)
	require.NoError(t, first.Process.Kill())
	require.EqualError(t, first.Wait(), "signal: killed")

	// While it is down, two workloads end, and the pid on record for one comes to be another process's.
	dead.end(t)
	reused.end(t)
	r.PID = os.Getpid()
	data, err := json.Marshal(r)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(p.file("reused"), data, 0o600))
	require.Len(t, mounted(), 4)
	require.NoError(t, syscall.Unmount(unmounted.volume, syscall.MNT_DETACH))

	second, await := startAgent(t, dir, "live"+work)
	assert.NoDirExists(t, dead.volume)
	assert.NoDirExists(t, reused.volume)
	await(`released "dead"`)
	await(`released "reused"`)
	await(`repaired "../unmounted"`)
	restarted := find(t, p, "../unmounted")
	assert.NotEqual(t, unmounted.Pid, restarted.Pid)
	eventually(t, "the old process ends", func() bool { _, err := birth(unmounted.Pid); return err != nil })
	assert.Equal(t, live.Pid, find(t, p, "live").Pid, "the same process, with the same data")
	assert.ElementsMatch(t, []string{live.volume, restarted.volume}, mounted())

	live.end(t)
	await(`released "live"`)
	require.NoError(t, second.Process.Signal(syscall.SIGTERM))
	require.NoError(t, second.Wait())
	assert.Equal(t, []string{restarted.volume}, mounted(), "stopping unmounts nothing")
	restarted.end(t)
}
