package docker_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/node/docker"
	"github.com/volkit/volkit/volume"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// rig is a handler on a node whose default class is a strict driver's.
type rig struct {
	*testing.T
	machine mounttest.Machine
	driver  *csitest.Driver
	node    *node.Node
	handler *docker.Handler
	stop    func()
}

func newRig(t *testing.T, idleLimit time.Duration) *rig {
	t.Parallel()
	r := &rig{T: t, machine: mounttest.Kernel(t)}
	cfg := csitest.Full()
	cfg.Mounter, cfg.Dir = r.machine, filepath.Join(r.machine.Dir(), "csi")
	require.NoError(t, os.Mkdir(cfg.Dir, 0o700))
	r.driver = csitest.New(t, cfg)
	r.start(idleLimit)
	return r
}

func (r *rig) start(idleLimit time.Duration) {
	cfg := node.Config{Drivers: []node.Driver{{Endpoint: r.driver.Endpoint()}}}
	cfg.Root, cfg.Mounter = filepath.Join(r.machine.Dir(), "root"), r.machine
	n, err := node.Open(r.Context(), cfg)
	require.NoError(r, err)
	handler, err := docker.New(r.Context(), n, docker.Config{IdleLimit: idleLimit})
	require.NoError(r, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { handler.Run(ctx) })
	r.node, r.handler = n, handler
	r.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		assert.NoError(r, handler.Close())
		assert.NoError(r, n.Close())
	})
	r.Cleanup(r.stop)
}

type reply struct {
	Err, Mountpoint string
	Volume          struct{ Mountpoint string }
	Volumes         []struct{ Name string }
}

func (r *rig) send(ctx context.Context, call, body string) (answer reply) {
	recorder := httptest.NewRecorder()
	r.handler.ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodPost, "/VolumeDriver."+call, strings.NewReader(body)))
	assert.NoError(r, json.Unmarshal(recorder.Body.Bytes(), &answer))
	assert.Equal(r, answer.Err != "", recorder.Code == http.StatusInternalServerError)
	return answer
}

// ok makes a call on the volume "data".
func (r *rig) ok(call, id string) string {
	r.Helper()
	answer := r.send(r.Context(), call, fmt.Sprintf(`{"Name": "data", "ID": %q}`, id))
	require.Empty(r, answer.Err)
	return answer.Mountpoint
}

func (r *rig) held() bool { return len(r.node.Manager().Holders("")) > 0 }

func (r *rig) fallsIdle() {
	r.Helper()
	require.Eventually(r, func() bool { return !r.held() }, time.Minute, time.Millisecond)
}

// container is a process that has bound a path in a mount namespace of its own, until it is stopped.
func (r *rig) container(path string) (stop func()) { return r.containerWith(path, "echo up; exec cat") }

// containerWith runs a script there, which prints a line and then reads its input to the end.
func (r *rig) containerWith(path, script string) (stop func()) {
	target, err := os.MkdirTemp(r.machine.Dir(), "container")
	require.NoError(r, err)
	cmd := exec.Command("unshare", "-m", "sh", "-ec", `mount --bind "$0" "$1"; `+script, path, target)
	stdin, err := cmd.StdinPipe()
	require.NoError(r, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(r, err)
	require.NoError(r, cmd.Start())
	stop = sync.OnceFunc(func() { _, _ = stdin.Close(), cmd.Wait() })
	r.Cleanup(stop)
	_, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(r, err)
	return stop
}

func TestOnlyTheKernelCanTellThatTheLastContainerHasGone(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	path := r.ok("Mount", "a")
	assert.Equal(t, path, r.ok("Mount", "starting"))
	r.ok("Unmount", "a")
	assert.True(t, r.held(), "a container is about to start")

	stop := r.container(path)
	r.ok("Mount", "starting") // as by docker cp
	r.ok("Unmount", "starting")
	_, err := r.node.Client().Prune(t.Context(), node.PruneRequest{All: true})
	require.NoError(t, err)
	assert.Contains(t, r.send(t.Context(), "Remove", `{"Name": "data"}`).Err, "in use")
	assert.True(t, r.held())

	r.container(r.machine.Dir()) // it has only a copy of the holder's own mount
	stop()
	r.ok("Mount", "old") // as after Docker's crash
	r.ok("Mount", "old")
	r.ok("Unmount", "old")
	assert.False(t, r.held())
	r.ok("Remove", "")
	assert.Empty(t, r.driver.Volumes())
}

func TestAVolumeFallsIdleOnlyWhenNothingUsesIt(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	stop := r.container(r.ok("Mount", "lost"))
	require.Empty(t, r.send(t.Context(), "Create", `{"Name": "copying"}`).Err)
	open, err := os.Open(r.send(t.Context(), "Mount", `{"Name": "copying", "ID": "lost"}`).Mountpoint)
	require.NoError(t, err)
	require.Empty(t, r.send(t.Context(), "Create", `{"Name": "unused"}`).Err)
	require.Empty(t, r.send(t.Context(), "Mount", `{"Name": "unused", "ID": "lost"}`).Err)

	r.stop()
	r.start(80 * time.Millisecond)
	require.Eventually(t, func() bool { return len(r.node.Manager().Holders("")) < 3 }, time.Minute, time.Millisecond)
	for _, v := range r.node.Manager().Status().Volumes {
		assert.Equal(t, v.Name != "unused", v.State == manager.StateReady, v.Name)
	}
	stop()
	require.NoError(t, open.Close())
	r.fallsIdle()
}

func TestAMountThatTimedOutIsUndone(t *testing.T) {
	r := newRig(t, 80*time.Millisecond)
	r.ok("Create", "")
	gate := r.driver.Hold("NodePublishVolume")
	ctx, giveUp := context.WithCancel(t.Context())
	var mounting sync.WaitGroup
	mounting.Go(func() { r.send(ctx, "Mount", `{"Name": "data", "ID": "a"}`) })
	<-gate.Arrived()
	r.ok("Get", "") // it waits for no other call
	giveUp()
	gate.Release()
	mounting.Wait()
	r.fallsIdle()
}

func TestHoldsOfAnEarlierBootAreVoid(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	r.ok("Mount", "a")
	r.stop()
	require.NoError(t, r.machine.Reboot())
	r.start(time.Hour)
	assert.False(t, r.held())
	assert.DirExists(t, r.ok("Mount", "a"))
	r.ok("Unmount", "a")
	assert.False(t, r.held())
}

func TestGetAndListNeedNoDriver(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	r.driver.Stop()
	r.ok("Get", "")
	r.ok("Create", "")
	assert.Equal(t, []struct{ Name string }{{"data"}}, r.send(t.Context(), "List", "").Volumes)
	assert.NotEmpty(t, r.send(t.Context(), "Mount", `{"Name": "data", "ID": "a"}`).Err)
	assert.False(t, r.held())
	assert.Contains(t, r.send(t.Context(), "Get", `{"Name": "a b/../c"}`).Err, "no such volume")
	assert.Contains(t, r.send(t.Context(), "Mount", "").Err, "names no volume")
}

func TestOptions(t *testing.T) {
	r := newRig(t, time.Hour)
	for i, c := range []struct {
		options string
		size    int64
		refusal string
	}{
		{options: `null`, size: 10 << 30},
		{options: `{"size": "10G"}`, size: 10 << 30},
		{options: `{"size": "512m"}`, size: 512 << 20},
		{options: `{"size": " 1.5 GB"}`, size: 1536 << 20},
		{options: `{"size": "2Gi", "labels": "a=b, c"}`, size: 2 << 30},
		{options: `{"size": "2097152"}`, size: 2 << 20},
		{options: `{"o": "timeout=30,size=1g,uid=5", "SIZE": "1g", "UID": "5"}`, size: 1 << 30},
		{options: `{"size": "10"}`, refusal: "as in 10G"},
		{options: `{"size": "big"}`, refusal: "no size"},
		{options: `{"uid": "postgres"}`, refusal: "no id"},
		{options: `{"from-snapshot": ""}`, refusal: "is empty"},
		{options: `{"from_volume": "x"}`, refusal: `did you mean "from-volume"? the options are size, class`},
		{options: `{"o": "bind"}`, refusal: "unknown option"},
	} {
		name := fmt.Sprint("v", i)
		answer := r.send(t.Context(), "Create", fmt.Sprintf(`{"Name": %q, "Opts": %s}`, name, c.options))
		asset, _ := r.node.Manager().Asset(manager.KindVolume, name)
		assert.Equal(t, c.size, asset.Size, "%s: %s", c.options, answer.Err)
		assert.Contains(t, answer.Err, c.refusal)
	}
}

// The kernel shows such a process only the mounts beneath its new root. HAProxy and BIND do it.
func TestAContainerThatHasChangedItsRootKeepsItsVolume(t *testing.T) {
	if _, err := exec.LookPath("perl"); err != nil {
		mounttest.Skip(t, err.Error())
	}
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	path := r.ok("Mount", "a")
	stop := r.containerWith(path, `mkdir "$1/jail"; exec perl -e '$| = 1; chroot $ARGV[0] or die; print "up\n"; <STDIN>' "$1/jail"`)
	r.ok("Unmount", "a") // as by docker cp
	assert.True(t, r.held())
	stop()
	r.ok("Unmount", "a")
	assert.False(t, r.held())
}

// The driver's volumes are directories of a filesystem that the host has other uses for.
func TestAContainerWithASubpathKeepsItsVolume(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	part := r.ok("Mount", "a") + "/part"
	require.NoError(t, os.Mkdir(part, 0o700))
	stop := r.containerWith(part, `mkdir "$1.root"; mount -t tmpfs root "$1.root"; cd "$1.root"; mkdir old; pivot_root . old; echo up; read line`)
	r.ok("Unmount", "a") // as by docker cp
	assert.True(t, r.held())
	stop()
	r.ok("Unmount", "a")
	assert.False(t, r.held())
}

func TestOnlyForceReleasesAVolumeUnderAContainer(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	stop := r.container(r.ok("Mount", "a"))
	client := r.node.Client()
	workload := r.node.Manager().Holders("")[0].Workload
	for _, name := range []string{"", "data"} {
		_, err := client.Release(t.Context(), node.ReleaseRequest{Workload: workload, Name: name})
		require.ErrorIs(t, err, volume.ErrConflict)
		require.ErrorContains(t, err, "a container uses it: stop that first")
		require.True(t, r.held())
	}
	_, err := client.Release(t.Context(), node.ReleaseRequest{Workload: workload, Name: "another"})
	require.NoError(t, err)

	stop()
	_, err = client.Release(t.Context(), node.ReleaseRequest{Workload: workload})
	require.NoError(t, err)
	assert.False(t, r.held())

	r.container(r.ok("Mount", "b"))
	_, err = client.Release(t.Context(), node.ReleaseRequest{Workload: workload, Force: true})
	require.NoError(t, err)
	assert.False(t, r.held())
}

func TestNoRefusalAdvisesAReleaseUnderAContainer(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	client := r.node.Client()
	_, err := client.CreateSnapshot(t.Context(), node.SnapshotRequest{Volume: "data", Snapshot: "before"})
	require.NoError(t, err)
	stop := r.container(r.ok("Mount", "a"))

	_, deleteErr := client.Delete(t.Context(), node.DeleteRequest{Name: "data"})
	_, rollbackErr := client.Rollback(t.Context(), node.RollbackRequest{Volume: "data", Snapshot: "before"})
	_, acquireErr := client.Acquire(t.Context(), node.AcquireRequest{Workload: "backup", Volume: "data", ReadOnly: true, ExcludeWriters: true})
	for _, err := range []error{deleteErr, rollbackErr, acquireErr} {
		require.ErrorIs(t, err, volume.ErrConflict)
		assert.Regexp(t, `holder "docker-.*/data" .*; a container uses it: stop that first$`, err.Error())
		assert.False(t, volume.MayHaveHappened(err))
	}

	stop()
	_, err = client.Delete(t.Context(), node.DeleteRequest{Name: "data"})
	assert.ErrorContains(t, err, "release it first")
}

func TestAVolumeKeepsItsNameWhileAnEngineHasIt(t *testing.T) {
	r := newRig(t, time.Hour)
	rename := func(from, to string) error {
		_, err := r.node.Client().Rename(t.Context(), node.RenameRequest{From: from, To: to})
		return err
	}
	require.Empty(t, r.send(t.Context(), "Create", `{"Name": "old"}`).Err)
	require.NoError(t, rename("old", "data"))
	path := r.ok("Mount", "a")
	require.ErrorIs(t, rename("data", "new"), volume.ErrConflict, "its container is about to start")
	stop := r.container(path)
	require.ErrorContains(t, rename("data", "new"), "a container uses it")
	require.NoError(t, rename("old", "data"), "a repeat")
	require.NoError(t, rename("data", "data"))
	r.ok("Get", "")

	stop()
	r.ok("Unmount", "a")
	assert.NoError(t, rename("data", "new"))
}

// The manager's own Rename stands for all that can take a name away, such as an edit of the agent's files.
func TestGetFindsAHeldVolumeThatHasLostItsName(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	path := r.ok("Mount", "a")
	_, err := r.node.Manager().Rename(t.Context(), manager.KindVolume, "data", "new")
	require.NoError(t, err)
	assert.Equal(t, path, r.send(t.Context(), "Get", `{"Name": "data"}`).Volume.Mountpoint)

	require.Empty(t, r.send(t.Context(), "Create", `{"Name": "other"}`).Err)
	_, err = r.node.Client().Rename(t.Context(), node.RenameRequest{From: "other", To: "data"})
	assert.ErrorIs(t, err, volume.ErrConflict)
}

func TestGetGivesNoPathThatWasReleasedByHand(t *testing.T) {
	r := newRig(t, time.Hour)
	r.ok("Create", "")
	r.ok("Mount", "lost")
	_, err := r.node.Client().Release(t.Context(), node.ReleaseRequest{Workload: r.node.Manager().Holders("")[0].Workload})
	require.NoError(t, err)
	answer := r.send(t.Context(), "Get", `{"Name": "data"}`)
	assert.Empty(t, answer.Err)
	assert.Empty(t, answer.Volume.Mountpoint)
}
