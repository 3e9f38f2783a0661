package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
)

// refuse makes every call of a method fail for good.
func refuse(d *csitest.Driver, method, message string) {
	d.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if call.Method == method {
			return status.Error(codes.InvalidArgument, message)
		}
		return act()
	})
}

func TestWaitingForAHeldRoot(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	gate := d.Hold("NodePublishVolume")
	owner := r.command(append(flags, "acquire", "db", "pv-1")...).start()
	r.reach(gate)
	waiter := r.command("status").start()

	res := r.run("status", "--timeout", "100ms")
	assert.Equal(t, 1, res.status)
	assert.Contains(t, res.stderr, manager.ErrLocked.Error())
	assert.Contains(t, res.stderr, "--timeout")
	assert.Contains(t, r.ok("classes", "-f", "m.yaml"), "fast")
	r.ok("can", "fast", "expand", "-f", "m.yaml")

	r.until("progress", func() bool {
		return strings.Contains(owner.stderr.String(), "acquire: working (1s)") && strings.Contains(waiter.stderr.String(), "status: working (1s)")
	})
	assert.Empty(t, owner.stdout.String())
	gate.Release()
	acquired := owner.wait()
	require.Zero(t, acquired.status, acquired.stderr)
	assert.Contains(t, waiter.wait().stdout, acquired.stdout)
}

func TestInterruptedAcquire(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		gate, acquire := d.Hold("NodePublishVolume"), append([]string{"acquire", "db", "pv-1"}, flags...)
		p := r.command(acquire...).start()
		r.reach(gate)
		res := p.signal(syscall.SIGINT).wait()
		assert.Equal(r, 1, res.status)
		assert.Empty(r, res.stdout)
		assert.Contains(r, res.stderr, "Repeat the command")
		gate.Release()
		<-gate.Done()
		assert.Contains(r, r.ok("status"), "db/pv-1")
		assert.True(r, r.mounted(r.ok(acquire...)))
		r.ok("release", "db")
		assert.False(r, r.mounted(r.root))
	})
}

func TestInterruptedVerify(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		path := r.ok(append(flags, "acquire", "db", "pv-1")...)
		gate := d.Hold("CreateSnapshot")
		p := r.command(append(flags, "verify", "fast", "--size", "16Mi")...).start()
		r.reach(gate)
		require.Len(r, d.Volumes(), 2)
		p.signal(syscall.SIGINT)
		r.until("the signal to be seen", func() bool { return regexp.MustCompile("cleaning up|canceled").MatchString(p.stderr.String()) })
		gate.Release()
		assert.Equal(r, 1, p.wait().status)
		r.until("the scratch volumes to go", func() bool { return !strings.Contains(r.ok("status"), "volkit-verify-") })
		assert.Len(r, d.Volumes(), 1)
		assert.Empty(r, d.Snapshots())
		assert.True(r, r.mounted(path))
	})
}

func TestStdinThatNeverEnds(t *testing.T) {
	r := plainRig(t)
	start := func(args ...string) *process {
		p := r.command(append(args, "classes", "-f", "-")...)
		stdin, err := p.StdinPipe()
		require.NoError(t, err)
		p.start()
		_, _ = fmt.Fprint(stdin, strings.Repeat("#\n", 1<<16)) // more than a pipe holds, so it is being read
		return p
	}
	for _, res := range []result{start().signal(syscall.SIGINT).wait(), start("--timeout", "50ms").wait()} {
		assert.Equal(t, 1, res.status)
		assert.Contains(t, res.stderr, "reading the manifests")
	}
}

func TestStuckVolumeNamesACommandThatWorks(t *testing.T) {
	bothWays(t, func(r *rig) {
		const workload = "-it's $HOME\t\x1b"
		d, flags := r.driver()
		r.ok(append(flags, "acquire", "--", workload, "pv-1")...)
		refuse(d, "NodeUnpublishVolume", "the array is on fire")
		assert.Equal(r, 1, r.run("release", "--", workload).status)
		assert.Equal(r, 1, r.run("reconcile").status)
		text := r.ok("status")
		found := regexp.MustCompile(`pv-1 is stuck .*\n  cause: .*the array is on fire.*\n  next:  (.*)`).FindStringSubmatch(text)
		require.NotNil(r, found, text)

		p := r.command()
		p.Path, p.Args = "/bin/bash", []string{"bash", "-c", found[1]}
		res := p.start().wait()
		require.Zero(r, res.status, res.stderr)
		assert.Equal(r, "No volume is in use.", r.ok("status"))
		assert.False(r, r.mounted(r.root))
	})
}

func TestReconcileRepairsAndRebuilds(t *testing.T) {
	r := kernelRig(t)
	_, flags := r.driver()
	acquire := append([]string{"acquire", "db", "pv-1"}, flags...)
	path := r.ok(acquire...)
	require.NoError(t, os.WriteFile(filepath.Join(path, "kept"), nil, 0o600))
	require.NoError(t, syscall.Unmount(path, 0))
	assert.Regexp(t, `next: +volkit .* reconcile`, r.ok("status"))
	assert.Equal(t, 1, r.run("doctor").status)
	assert.Contains(t, r.ok("reconcile"), "db/pv-1 repaired")

	r.write("root/state.db", strings.Repeat("damaged ", 4096))
	res := r.run("status")
	assert.Equal(t, 1, res.status)
	assert.Contains(t, res.stderr, "volkit reconcile --rebuild")
	r.ok("reconcile", "--rebuild")
	assert.FileExists(t, filepath.Join(path, "kept"))
	assert.Equal(t, path, r.ok(acquire...))
	r.ok("release", "db")
	assert.False(t, r.mounted(r.root))
}
