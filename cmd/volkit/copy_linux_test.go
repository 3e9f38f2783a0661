package main

import (
	"bytes"
	"context"
	endian "encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// slowVolume is the volume "data", in use, whose image is read so slowly that no copy ends until hurry is set.
type slowVolume struct {
	*rig
	path  string
	disks mount.Disks
	hurry atomic.Bool
	// reads counts the pieces that copies have read.
	reads atomic.Int32
}

var payload = bytes.Repeat([]byte("volkit!\n"), 3<<20)

// copyRig has its root on a tmpfs, which has no reflinks.
func copyRig(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t, mounttest.KernelWithDisks(t))
	require.NoError(t, os.Mkdir(r.root, 0o700))
	require.NoError(t, r.machine.Mount(t.Context(), mount.MountRequest{Source: "tmpfs", Target: r.root, FSType: "tmpfs"}))
	return r
}

func (r *rig) serveImages() (driver *process, flags []string) {
	socket := filepath.Join(r.dir, "csi.sock")
	return r.serve("driver", "image", "--endpoint", socket), []string{"--csi", socket}
}

func (r *rig) slowVolume(flags ...string) *slowVolume {
	r.ok(append(flags, "create", "data", "--size", "48Mi")...)
	v := &slowVolume{rig: r, path: r.ok("acquire", "web", "data")}
	v.disks, _ = mount.AsDisks(r.machine)
	require.NoError(r, os.WriteFile(filepath.Join(v.path, "big"), payload, 0o600))
	v.slowDown("volumes/vol-*/image")
	return v
}

// slowDown throttles the reads of the one image that matches a pattern.
func (v *slowVolume) slowDown(pattern string) {
	images := v.files(pattern)
	require.Len(v, images, 1)

	// The loop device opened the image earlier, so only a copy is seen.
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		mounttest.Skip(v, "fanotify: "+err.Error())
	}
	events := os.NewFile(uintptr(fd), "fanotify")
	var gate sync.WaitGroup
	v.Cleanup(func() {
		_ = events.Close()
		gate.Wait()
		_ = v.disks.Thaw(context.Background(), v.path) // a test that failed may have left it frozen
	})
	if err := unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_ACCESS_PERM, unix.AT_FDCWD, images[0]); err != nil {
		mounttest.Skip(v, "fanotify: "+err.Error())
	}
	gate.Go(func() { v.throttle(events) })
}

func (v *slowVolume) throttle(events *os.File) {
	for {
		var event unix.FanotifyEventMetadata
		if endian.Read(events, endian.NativeEndian, &event) != nil {
			return
		}
		program, _ := os.Readlink(fmt.Sprint("/proc/", event.Pid, "/exe"))
		if filepath.Base(program) == filepath.Base(binary) {
			v.reads.Add(1)
			if !v.hurry.Load() {
				time.Sleep(patience / 200) // there are about 200 pieces
			}
		}
		_ = endian.Write(events, endian.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW})
		_ = unix.Close(int(event.Fd))
	}
}

// files matches a pattern in the image plugin's directory, be that the node's or the driver's.
func (v *slowVolume) files(pattern string) (found []string) {
	for _, dir := range []string{"plugins/*", "plugins/*/*", "drivers/image/plugin"} {
		matches, err := filepath.Glob(filepath.Join(v.root, dir, pattern))
		require.NoError(v, err)
		found = append(found, matches...)
	}
	return found
}

// frozen goes by the kernel's refusal to freeze twice.
func (v *slowVolume) frozen() bool {
	if v.disks.Freeze(v.Context(), v.path) != nil {
		return true
	}
	require.NoError(v, v.disks.Thaw(v.Context(), v.path))
	return false
}

// advance waits until a copy has read some more.
func (v *slowVolume) advance() {
	v.Helper()
	before := v.reads.Load()
	v.until("the copy to advance", func() bool { return v.reads.Load() > before+1 })
}

// draft names the one copy that is running. Starting afresh gives another.
func (v *slowVolume) draft() string {
	v.Helper()
	drafts := v.files("tmp/*")
	require.Len(v, drafts, 1)
	return drafts[0]
}

func (v *slowVolume) leftNothing() {
	v.Helper()
	assert.False(v, v.frozen(), "frozen")
	assert.Empty(v, v.files("tmp/*"))
	assert.Empty(v, v.files("frozen/*"))
	assert.Empty(v, v.files("snapshots/*"))
}

func (v *slowVolume) restores(flags ...string) {
	v.Helper()
	v.ok(append(flags, "create", "restored", "--from-snapshot", "s")...)
	data, err := os.ReadFile(filepath.Join(v.ok("acquire", "check", "restored"), "big"))
	require.NoError(v, err)
	assert.True(v, bytes.Equal(payload, data))
	assert.False(v, v.frozen())
}

var takeSnapshot = []string{"snapshot", "create", "data", "s"}

func TestRepeatsJoinALongCopy(t *testing.T) {
	t.Parallel()
	for _, server := range []string{"driver", "agent"} {
		t.Run(server, func(t *testing.T) {
			r := copyRig(t)
			var flags []string
			if server == "driver" {
				_, flags = r.serveImages()
			} else {
				r.serve("agent")
			}
			v := r.slowVolume(flags...)
			tryBriefly := func() {
				res := r.run(append(takeSnapshot, "--timeout", "300ms")...)
				require.Equal(t, 1, res.status, res.stderr)
			}
			r.until("the copy to start", func() bool {
				tryBriefly()
				return v.reads.Load() > 0
			})
			draft := v.draft()
			tryBriefly()
			v.advance()
			assert.Equal(t, draft, v.draft())
			v.hurry.Store(true)
			r.ok(takeSnapshot...)
			v.restores(flags...)
		})
	}
}

const copiedLine = `snapshot create: working \(\d+s\): copied [\d.]+(B|Ki|Mi) of [\d.]+Mi \(\d+%\)`

func TestCommandStaysForItsOwnCopy(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--timeout=2s", "--step-timeout=100ms"} {
		t.Run(flag, func(t *testing.T) {
			v := copyRig(t).slowVolume()
			p, shown, closed := v.onTerminal(append(takeSnapshot, flag)...)
			v.advance()
			draft := v.draft()
			v.until("progress", func() bool { return strings.Contains(shown.String(), "copied") })
			if flag == "--timeout=2s" {
				v.until("the notice", func() bool { return strings.Contains(shown.String(), "staying until the copy ends") })
			}
			v.advance()
			assert.Equal(t, draft, v.draft())
			v.hurry.Store(true)
			status := p.wait().status
			<-closed
			require.Zero(t, status, shown.String())
			assert.Regexp(t, copiedLine, shown.String())
			assert.Equal(t, 1, strings.Count(shown.String(), "has no reflinks"), "the advice comes once")
			v.restores()
		})
	}
}

func TestAgentShowsACopyAndADeleteCancelsIt(t *testing.T) {
	r := copyRig(t)
	r.serve("agent")
	v := r.slowVolume()
	p, shown, _ := r.onTerminal(takeSnapshot...)
	v.advance()
	r.until("progress", func() bool { return strings.Contains(shown.String(), "copied") })
	assert.Regexp(t, copiedLine, shown.String())
	client := node.NewClient(node.Config{Config: manager.Config{Root: r.root}})
	running, err := client.Copies(t.Context(), node.CopiesRequest{})
	require.NoError(t, err)
	require.Len(t, running, 1)
	assert.Equal(t, "s", running[0].Name)
	assert.Positive(t, running[0].Progress.Done)
	assert.GreaterOrEqual(t, running[0].Progress.Total, int64(len(payload)))

	r.ok("snapshot", "delete", "s")
	assert.Less(t, int(v.reads.Load())*128<<10, len(payload)/2, "the copy ran on")
	assert.Equal(t, 1, p.wait().status)
	v.leftNothing()
}

func TestDriverCancelsACopyWhoseTargetIsDeleted(t *testing.T) {
	r := copyRig(t)
	_, flags := r.serveImages()
	v := r.slowVolume(flags...)
	p := r.command(takeSnapshot...).start()
	v.advance()
	p.signal(syscall.SIGINT).wait()
	v.advance()

	driver, err := csi.Dial(t.Context(), "unix://"+flags[1])
	require.NoError(t, err)
	defer func() { _ = driver.Close() }()
	id, _, _ := strings.Cut(filepath.Base(v.draft()), ".")
	require.NoError(t, driver.DeleteSnapshot(t.Context(), volume.DeleteSnapshotRequest{ID: id}))
	assert.Less(t, int(v.reads.Load())*128<<10, len(payload)/2, "the copy ran on")
	v.leftNothing()
}

func TestSignalDuringACopyThaws(t *testing.T) {
	t.Parallel()
	for name, signals := range map[string][]syscall.Signal{
		"hang up":         {syscall.SIGHUP},
		"hang up twice":   {syscall.SIGHUP, syscall.SIGHUP},
		"quit":            {syscall.SIGQUIT},
		"interrupt twice": {syscall.SIGINT, syscall.SIGTERM},
	} {
		t.Run(name, func(t *testing.T) {
			v := copyRig(t).slowVolume()
			p := v.command(takeSnapshot...).withHangUp("default").start()
			v.advance()
			for _, s := range signals {
				_ = p.Process.Signal(s) // it may have ended at the first
			}
			res := p.wait()
			assert.Positive(t, res.status)
			assert.False(t, v.frozen())
			if name != "interrupt twice" {
				assert.Equal(t, 1, res.status)
				v.leftNothing()
				assert.NotContains(t, v.ok("status"), "creating")
			}
		})
	}
}

// withHangUp starts the process with SIGHUP at "default" or "ignore", whatever the test's own is.
func (p *process) withHangUp(action string) *process {
	env, err := exec.LookPath("env")
	require.NoError(p.r, err)
	p.Path = env
	p.Args = append([]string{"env", "--" + action + "-signal=HUP"}, p.Args...)
	return p
}

func TestHangUpEndsADriverAndThaws(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("SIGHUP is ignored, and a server would inherit that")
	}
	r := copyRig(t)
	server, flags := r.serveImages()
	v := r.slowVolume(flags...)
	r.command(takeSnapshot...).start()
	v.advance()
	res := server.signal(syscall.SIGHUP).wait()
	assert.Zero(t, res.status, res.stderr)
	v.leftNothing()
}

func TestAgentOutlivesItsTerminalAndThaws(t *testing.T) {
	r := copyRig(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	agent := r.command("agent").withHangUp("default")
	agent.Stderr = writer
	agent.start()
	require.NoError(t, writer.Close())
	r.until("the agent", func() bool { _, err := os.Stat(filepath.Join(r.root, "agent.sock")); return err == nil })
	v := r.slowVolume()
	p := r.command(takeSnapshot...).start()
	v.advance()
	agent.signal(syscall.SIGHUP)
	v.advance()
	agent.signal(syscall.SIGHUP)
	v.hurry.Store(true)
	require.Zero(t, p.wait().status)
	assert.False(t, v.frozen())
	v.restores()
	assert.Zero(t, agent.signal(syscall.SIGTERM).wait().status)
}

func TestCopyOutlivesItsTerminalUnderNohup(t *testing.T) {
	v := copyRig(t).slowVolume()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	p := v.command(takeSnapshot...).withHangUp("ignore")
	p.Stderr = writer
	p.start()
	require.NoError(t, writer.Close())
	v.advance()
	p.signal(syscall.SIGHUP)
	v.advance()
	v.advance() // by now the first progress line has met the broken pipe
	v.hurry.Store(true)
	require.Zero(t, p.wait().status)
	v.restores()
}

func TestSuspendingWaitsForTheThaw(t *testing.T) {
	v := copyRig(t).slowVolume()
	p := v.command(takeSnapshot...).start()
	v.advance()
	p.signal(syscall.SIGTSTP)
	v.advance()
	v.hurry.Store(true)
	v.until("it to stop or end", func() bool {
		stat, err := os.ReadFile(fmt.Sprint("/proc/", p.Process.Pid, "/stat"))
		require.NoError(t, err)
		return bytes.Contains(stat, []byte(") T ")) || bytes.Contains(stat, []byte(") Z "))
	})
	assert.False(t, v.frozen())
	assert.Zero(t, p.signal(syscall.SIGCONT).wait().status)
}

func TestAnyCommandThawsAfterAKill(t *testing.T) {
	v := copyRig(t).slowVolume()
	p := v.command(takeSnapshot...).start()
	v.advance()
	p.signal(syscall.SIGKILL).wait()
	require.True(t, v.frozen())
	v.ok("status")
	assert.False(t, v.frozen())
}

func TestDeletingAKilledCopyDoesNotCopyAgain(t *testing.T) {
	t.Parallel()
	for start, remove := range map[string]string{"snapshot create data s": "snapshot delete s", "create twin --from-volume data": "delete twin"} {
		t.Run(remove, func(t *testing.T) {
			v := copyRig(t).slowVolume()
			p := v.command(strings.Fields(start)...).start()
			v.advance()
			p.signal(syscall.SIGKILL).wait()
			v.hurry.Store(true)
			v.ok("status")
			before := v.reads.Load()
			v.ok(strings.Fields(remove)...)
			assert.Equal(t, before, v.reads.Load())
			v.leftNothing()
			v.ok("release", "web")
			v.ok("delete", "data")
			assert.Empty(t, v.files("volumes/*"))
		})
	}
}

func TestACancelledCopySaysThatNothingIsLeft(t *testing.T) {
	v := copyRig(t).slowVolume()
	p := v.command("create", "twin", "--from-volume", "data").start()
	v.advance()
	res := p.signal(syscall.SIGTERM).wait()
	assert.Equal(t, exitFailed, res.status)
	assert.Contains(t, res.stderr, "nothing is left")
	assert.NotContains(t, res.stderr, "may have taken effect")
	assert.NotContains(t, v.ok("ls"), "twin")
}

func TestClosedStdoutEndsQuietly(t *testing.T) {
	r := plainRig(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	p := r.command("classes")
	p.Stdout = writer
	res := p.start().wait()
	require.NoError(t, writer.Close())
	assert.Equal(t, result{status: 141}, res)
}
