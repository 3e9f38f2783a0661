package main

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/node"
)

// addImageDriver returns the line that runs it.
func (r *rig) addImageDriver(name, flags string) string {
	return r.bash("volkit drivers add " + name + " --no-unit " + flags + " -- volkit --root {state} driver image --endpoint {endpoint} --node-name {node}")
}

// health is by name and role.
func (r *rig) health() map[string]string {
	all := map[string]string{}
	for _, d := range decode[[]node.DriverStatus](r, r.ok("drivers", "-o", "json")) {
		all[d.Name+" "+d.Role] = d.Health
	}
	return all
}

func (r *rig) runDriver(line, row, want string) *process {
	p := r.script("exec " + line).start()
	r.until(row, func() bool { return r.health()[row] == want })
	return p
}

func TestADriverFromItsBinary(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		r.write("env", "export TOKEN='hunter 2$'\r\n")
		line := r.addImageDriver("far", "--env-file env")
		assert.Equal(r, binary+" --root "+r.root+" drivers run far", line)
		assert.Equal(r, line, r.addImageDriver("far", "--env-file env"))
		assert.Regexp(r, `down +0 +0\nfar \(all\): .*all.sock`, r.ok("drivers"), "with the cause")

		p := r.runDriver(line, "far all", "ready")
		environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.Process.Pid))
		require.NoError(r, err)
		assert.Contains(r, string(environment), "\x00TOKEN=hunter 2$\x00")
		r.fails(1, "running already", line)
		r.ok("can", "far", "snapshot")
		r.bash("volkit create there --size 16Mi --class far; volkit snapshot create there old; volkit create near --size 2Mi; volkit acquire web there")
		assert.Regexp(r, `\nfar +image.volkit +\S+ +all +ready +1 +1$`, r.ok("drivers"))
		assert.Equal(r, "", r.bash("grep -rls hunter root --exclude image || true"))
		r.write("one.yaml", imageClass("only", ""))
		assert.Regexp(r, `^FEATURE +far +only \(default\)`, r.ok("-f", "one.yaml", "classes"))

		p.signal(syscall.SIGKILL).wait()
		assert.Equal(r, "down", r.health()["far all"])
		p = r.runDriver(line, "far all", "ready")
		r.fails(1, `volume "there", snapshot "old"`, "volkit drivers rm far")
		r.bash("volkit release web; volkit delete there; volkit snapshot delete old")
		assert.Contains(r, r.ok("drivers", "rm", "far"), "removed")
		assert.Zero(r, p.signal(syscall.SIGTERM).wait().status)
		r.fails(0, "there is no driver", "volkit drivers rm far")
		assert.Empty(r, r.health())
		r.fails(1, "unknown class", "volkit classes image.volkit")
	})
}

func TestADriversClassNeedsNoOtherCommandFirst(t *testing.T) {
	r := newFSRig(t).rig
	r.script("exec " + r.addImageDriver("far", "")).start()
	r.until("the class", func() bool { return r.run("can", "far", "create").status == 0 })
	r.ok("create", "data", "--size", "2Mi", "--class", "far")
}

func TestRolesPairTwoProcesses(t *testing.T) {
	t.Parallel()
	for _, names := range [][2]string{{"ebs", "ebs"}, {"a", "b"}} {
		t.Run(names[1], func(t *testing.T) {
			r := newFSRig(t).rig
			controller := r.runDriver(r.addImageDriver(names[0], "--role controller"), names[0]+" controller", "ready")
			// The halves of this driver cannot share one state.
			r.runDriver(r.bash("volkit drivers add "+names[1]+" --no-unit --role node -- volkit --root {state}/n driver image --endpoint {endpoint}"), names[1]+" node", "ready")
			r.runDriver(r.addImageDriver("twin", ""), "twin all", "unused")
			r.ok("create", "data", "--size", "2Mi", "--class", names[1])
			assert.Equal(t, r.root+"/csi/"+names[0]+"/state/drivers", r.bash("find $VOLKIT_ROOT/csi -name image -type f | sed 's,/image/.*,,'"))
			assert.Contains(t, r.bash("cat root/drivers.json"), `"endpoint": "unix://`+r.root+"/csi/"+names[1]+`/node.sock"`)
			r.ok("drivers", "rm", "twin")
			controller.signal(syscall.SIGTERM).wait()
			assert.Equal(t, map[string]string{names[0] + " controller": "down", names[1] + " node": "ready"}, r.health())
		})
	}
}

func TestADriverThatCannotBeAdded(t *testing.T) {
	r := plainRig(t)
	r.write("bad.env", "just words\n")
	r.ok("drivers", "add", "x", "--no-unit", "--role", "node", "--", "true")
	r.ok("drivers", "add", "x", "--no-unit", "--role", "controller", "--", "true")
	r.fails(2, "--role node or --role controller", "volkit drivers run x")
	r.fails(1, `did you mean "x"`, "volkit drivers run X")
	for want, args := range map[string]string{
		"added with the role": "x -- true",
		"cannot name":         "../x -- true",
		"built-in":            "image -- true",
		"not found":           "y -- no-such-driver",
		"bad.env, line 1":     "y --env-file bad.env -- true",
		"no such file":        "y --env-file absent -- true",
		"is podman or docker": "y --engine nerdctl --image x",
	} {
		r.fails(1, want, "volkit drivers add --no-unit "+args)
	}
	r.fails(2, "then --", "volkit drivers add y true")
	r.fails(2, "node or controller", "volkit drivers add y --role both -- true")
}

func TestADriverThatHasNotAnsweredYet(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.addImageDriver("img", "")
		r.addImageDriver("half", "--role node")
		run := "volkit --root " + r.root + " drivers run "
		for _, command := range []string{"create v --size 2Mi --class img", "adopt v --class img --handle h", "classes img", "capacity img", "verify img"} {
			r.fails(1, `driver "img" has not answered yet.*`+regexp.QuoteMeta(run+"img"), "volkit "+command)
		}
		r.fails(1, regexp.QuoteMeta(run+"half --role node"), "volkit classes half")
		r.fails(1, `there is no storage class "other"`, "volkit classes other")

		findings := decode[[]node.Finding](r, r.run("doctor", "-o", "json").stdout)
		assert.Contains(r, findings, node.Finding{Check: "socket", Level: node.LevelWarning, Message: `driver "img" has not answered yet`, Remedy: "start it with " + run + "img"})
	})
}

func TestAnEnvFileMustLast(t *testing.T) {
	r := plainRig(t)
	r.write("env", "A=1\n")
	r.bash("mkfifo fifo; ln -s /dev/stdin input; ln -s /dev/fd descriptors; ln -s env link")
	for _, file := range []string{
		"<(echo A=1)", "/dev/stdin <<<A=1", "/dev/stdin <env", "/dev/fd/7 7<env", "/proc/self/fd/0 <env", "/proc/self/cwd/env",
		"input <env", "descriptors/0 <env", "fifo", "/dev/null", ".",
	} {
		r.fails(1, "read at each start", "exec volkit drivers add x --no-unit --env-file "+file+" -- true")
	}
	assert.Empty(r, r.health())

	r.ok("drivers", "add", "x", "--no-unit", "--env-file", "link", "--", "printenv", "A")
	assert.Equal(r, "1", r.bash("volkit drivers run x"))
	r.fails(1, "read at each start", "ln -sf /dev/stdin link; volkit drivers run x")
}
