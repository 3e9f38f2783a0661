package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestControlCharactersNeverComeOutRaw(t *testing.T) {
	r := kernelRig(t)
	const nasty = "x\x1b[2J\a\r\x7f\u009b\u202e\nforged"
	raw := regexp.MustCompile(`[\x00-\x09\x0b-\x1f\x7f-\x{9f}\x{202e}]|\nforged`)
	d, flags := r.driver()
	refuse(d, "NodeUnpublishVolume", nasty)
	r.ok(append(flags, "acquire", nasty, "pv-1", "--as", nasty)...)
	for _, args := range [][]string{
		{"status"}, {"release", nasty}, {"status"}, {"reconcile"}, {"prune", "--all"}, {"doctor"}, {"acquire", "web", nasty},
		{"classes", nasty}, {"can", "image", nasty}, {"delete", nasty}, {"status", "-f", nasty}, {nasty}, {"--" + nasty}, {"help", nasty},
	} {
		for _, format := range []string{"text", "json"} {
			res := r.run(append([]string{"-v", "-o", format}, args...)...)
			assert.NotRegexp(t, raw, res.stdout+res.stderr, "%s %q", format, args)
			if args[0] == "release" {
				assert.Regexp(t, `(?m)^(\d{4}-|\{).*forged`, res.stderr, "the log")
			}
			for line := range strings.Lines(res.stderr) {
				assert.True(t, !strings.HasPrefix(line, "{") || json.Valid([]byte(line)), line)
			}
		}
	}
	assert.Contains(t, r.ok("status"), `x\x1b[2J\a\r`)
	type holder struct{ Workload string }
	s := decode[struct{ Volumes []struct{ Holders []holder } }](t, r.ok("status", "-o", "json"))
	assert.Equal(t, []holder{{nasty}}, s.Volumes[0].Holders)
}

func TestMatrixFits(t *testing.T) {
	r := plainRig(t)
	names := []string{strings.Repeat("a", 250), strings.Repeat("b", 82), strings.Repeat("c", 83)}
	for i := range 30 {
		names = append(names, fmt.Sprint(strings.Repeat("n", i), "-", i, "x"))
	}
	for i, name := range names {
		names[i] = "k" + name
		r.write(fmt.Sprint("many/", i, ".yaml"), "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: volkit/image, metadata: {name: "+names[i]+"}}")
	}
	text, answers := r.ok("classes", "-f", "many"), 0
	for line := range strings.SplitSeq(text, "\n") {
		assert.LessOrEqual(t, len([]rune(line)), 100, line)
		if strings.HasPrefix(line, "create ") {
			answers += strings.Count(line, "yes")
		}
	}
	assert.Equal(t, len(names), answers)
	assert.Subset(t, strings.Fields(text), names[3:])
}

// onTerminal starts a command on a pseudo-terminal. What that shows is whole once closed is.
func (r *rig) onTerminal(args ...string) (p *process, shown *output, closed chan struct{}) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		mounttest.Skip(r, err.Error())
	}
	r.Cleanup(func() { _ = master.Close() })
	require.NoError(r, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(r, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(r, err)
	defer func() { _ = tty.Close() }()
	p, shown, closed = r.command(args...), &output{}, make(chan struct{})
	p.Stdout, p.Stderr = tty, tty
	go func() {
		defer close(closed)
		_, _ = io.Copy(shown, master)
	}()
	return p.start(), shown, closed
}

func TestColourOnlyOnATerminal(t *testing.T) {
	r := plainRig(t)
	colour := regexp.MustCompile("\x1b\\[\\d+m")
	assert.NotContains(t, r.ok("classes"), "\x1b")
	for _, c := range []struct {
		env, format string
		want        bool
	}{{"NO_COLOR=", "text", true}, {"NO_COLOR=1", "text", false}, {"TERM=dumb", "text", false}, {"NO_COLOR=", "json", false}} {
		r.env = []string{c.env}
		p, shown, closed := r.onTerminal("classes", "-o", c.format)
		require.Zero(t, p.wait().status)
		<-closed
		assert.Contains(t, shown.String(), "yes")
		assert.Equal(t, c.want, colour.MatchString(shown.String()), c)
	}
}

func TestProgressIsWipedFromATerminal(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	gate := d.Hold("NodePublishVolume")
	p, shown, closed := r.onTerminal(append(flags, "acquire", "db", "pv-1")...)
	r.until("progress", func() bool { return strings.Contains(shown.String(), "working") })
	gate.Release()
	require.Zero(t, p.wait().status)
	<-closed
	assert.Regexp(t, "^(volkit: acquire: working \\(\\d+s\\)\r\x1b\\[K)+/\\S+\r\n$", shown.String())
}
