package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestAgentStopsAndUnmountsNothing(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	agent := r.serve(append(flags, "agent")...)
	path := r.ok("acquire", "db", "pv-1") // by the agent's own files
	second := r.run("agent")
	assert.Equal(t, 1, second.status)
	assert.Contains(t, second.stderr, "an agent is running")

	// The call stays held, so an agent that waited for it would never stop.
	gate := d.Hold("NodePublishVolume")
	client := r.command("acquire", "web", "pv-1").start()
	r.reach(gate)
	res := agent.signal(syscall.SIGTERM).wait()
	assert.Zero(t, res.status, res.stderr)
	assert.Empty(t, res.stdout)
	assert.Equal(t, 1, client.wait().status)
	assert.True(t, r.mounted(path))
	assert.Zero(t, d.Count("NodeUnpublishVolume"))
	gate.Release()
	<-gate.Done()

	r.serve("agent").signal(syscall.SIGKILL).wait() // its socket stays behind
	r.ok("prune", "--all")
	assert.False(t, r.mounted(r.root))
}

func TestImageServedAsADriver(t *testing.T) {
	t.Parallel()
	r := newRig(t, mounttest.KernelWithDisks(t))
	driver := r.serve("driver", "image", "--endpoint", "image.sock", "--root", "served")
	assert.Contains(t, r.ok("--csi", "image.sock", "create", "data", "--size", "16Mi"), "class image.volkit")
	require.NoError(t, os.WriteFile(filepath.Join(r.ok("acquire", "web", "data"), "kept"), nil, 0o600))
	assert.Len(t, mounttest.Loops(filepath.Join(r.dir, "served")), 1)
	r.ok("release", "web")
	path := r.ok("acquire", "backup", "data", "--read-only")
	assert.FileExists(t, filepath.Join(path, "kept"))
	require.ErrorIs(t, os.Remove(filepath.Join(path, "kept")), syscall.EROFS)
	r.ok("release", "backup")
	r.ok("delete", "data")
	assert.Empty(t, mounttest.Loops(r.dir))
	assert.Zero(t, driver.signal(syscall.SIGTERM).wait().status)
	assert.Equal(t, 3, r.run("can", "image.volkit", "create").status)
}

func TestSystemdUnit(t *testing.T) {
	r := plainRig(t)
	text, err := os.ReadFile("../../deploy/systemd/volkit.service")
	require.NoError(t, err)
	// Dozens of directives make a mount namespace, so the list is of those known not to.
	harmless := strings.Fields("Description After Wants RequiresMountsFor Type Environment EnvironmentFile ExecStart ExecReload Before KillMode Restart RestartSec WantedBy")
	unit := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && key[0] != '#' {
			assert.Contains(t, harmless, key)
			unit[key] = value
		}
	}
	assert.Subset(t, unit, map[string]string{"Type": "notify", "KillMode": "process", "ExecReload": "/bin/kill -HUP $MAINPID"})
	require.NotContains(t, unit["ExecStart"], "--root", "the test's own root must hold")

	r.write("etc/m.yaml", manifests)
	for options, class := range map[string]string{"": "image", "-f etc": "fast"} {
		args := strings.Fields(strings.ReplaceAll(unit["ExecStart"], "$VOLKIT_OPTIONS", options))
		assert.Equal(t, "volkit", filepath.Base(args[0]))
		agent := r.serve(args[1:]...)
		r.ok("classes", class)
		assert.Zero(t, agent.signal(syscall.SIGTERM).wait().status)
	}
}
