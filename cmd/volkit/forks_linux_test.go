package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestForksOfAnImageVolume(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"alone", "agent"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, mounttest.KernelWithDisks(t))
			restart := func() {}
			if way == "agent" {
				agent := r.serve("agent")
				restart = func() {
					agent.signal(syscall.SIGKILL).wait()
					agent = r.serve("agent")
				}
			}
			write := func(dir, text string) {
				require.NoError(r, os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o600))
			}
			read := func(dir string) string {
				data, err := os.ReadFile(filepath.Join(dir, "file"))
				require.NoError(r, err)
				return string(data)
			}
			refused := func(naming string, args ...string) {
				res := r.run(args...)
				assert.NotZero(r, res.status, args)
				assert.Contains(r, res.stderr, naming, args)
			}

			r.ok("create", "base", "--size", "16Mi")
			r.ok("acquire", "early", "base", "--overlay") // before anything has been written
			r.ok("release", "early")
			write(r.ok("acquire", "setup", "base"), "base")
			refused("setup/base", "acquire", "a", "base", "--overlay")
			r.ok("release", "setup")
			refused("above zero", "acquire", "a", "base", "--overlay", "--overlay-size", "0")

			a := r.ok("acquire", "a", "base", "--overlay")
			b := decode[manager.Mount](r, r.ok("acquire", "b", "base", "--overlay", "--overlay-size", "4Mi", "-o", "json"))
			assert.Equal(r, manager.Mount{Path: b.Path, Overlay: true, OverlaySize: 4 << 20}, b)
			write(a, "a")
			assert.Equal(r, "base", read(b.Path))
			write(b.Path, "b")
			for _, args := range [][]string{{"status"}, {"ls"}, {"inspect", "base"}} {
				assert.Contains(r, r.ok(args...), "a/base (fork)")
			}
			r.ok("snapshot", "create", "base", "snap")
			r.ok("expand", "base", "--size", "32Mi")
			refused("a/base", "acquire", "setup", "base")
			refused("a/base", "delete", "base")
			refused("a/base", "rollback", "base", "snap")

			restart()
			assert.Equal(r, a, r.ok("acquire", "a", "base", "--overlay"))
			require.NoError(r, r.machine.Reboot())
			restart()
			r.ok("reconcile")
			assert.Equal(r, "a", read(a))
			assert.Equal(r, "b", read(b.Path))
			assert.ErrorIs(r, os.WriteFile(filepath.Join(b.Path, "big"), make([]byte, 4<<20), 0o600), syscall.ENOSPC)

			r.ok("prune", "--all")
			assert.NoDirExists(r, filepath.Dir(a))
			r.ok("rollback", "base", "snap")
			assert.Equal(r, "base", read(r.ok("acquire", "a", "base", "--overlay")))
			r.ok("release", "a")
			assert.False(r, r.mounted(r.root))
		})
	}
}
