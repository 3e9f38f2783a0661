package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunPassesOnTheCallersDescriptors(t *testing.T) {
	r := newFSRig(t).rig
	r.bash("volkit create data --size 16Mi; echo secret >pw")
	const list = "sh -c 'ls /proc/$$/fd; true' 5<pw"
	for _, run := range []string{"volkit run data -- ", "volkit run data --snapshot -- "} {
		assert.Equal(t, "x", r.bash(run+"sh -c 'echo x >&3' 3>out; cat out"))
		assert.Equal(t, "secret", r.bash(run+"cat /dev/fd/3 3<pw"))
		assert.Equal(t, r.bash(list), r.bash(run+list))
	}
}

func TestACommandKeepsItsHoldWhateverItDoes(t *testing.T) {
	const closeAll = `for fd in {3..30}; do eval "exec $fd>&-"; done; cd /; `
	const rest = `echo up; read line; ls $VOLKIT_PATH`
	bothWaysWithDisks(t, func(r *rig) {
		for _, script := range []string{
			"kill -9 $PPID; " + closeAll + rest,
			closeAll + `until test -s $VOLKIT_ROOT/leases/$VOLKIT_LEASE; do sleep 0.01; done; exec env -i VOLKIT_PATH=$VOLKIT_PATH sh -c 'kill -9 $PPID; ` + rest + "'",
		} {
			stdin, feed, err := os.Pipe()
			require.NoError(r, err)
			p := r.command("run", "data", "--", "bash", "-c", script)
			p.Stdin = stdin
			p.start()
			require.NoError(r, stdin.Close())
			r.until("the command", func() bool { return p.stdout.String() == "up\n" })
			r.ok("reconcile")
			require.NoError(r, feed.Close())
			require.Equal(r, "up\nfile\n", p.wait().stdout)
			r.until("the clearing up", func() bool { return r.run("reconcile").status == 0 && !r.mounted(r.root) })
			r.hasOnly("data")
			assert.Empty(r, r.bash("ls -A root/leases"))
		}
	})
}
