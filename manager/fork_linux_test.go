package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
)

func init() {
	scenarios["forks"] = func(ctx context.Context, m *manager.Manager, v victim) error {
		for _, workload := range []string{"a", "b"} {
			if _, err := m.Acquire(ctx, forkRequest(workload, v.Spec)); err != nil {
				return err
			}
		}
		return errors.Join(m.Release(ctx, "a", "data"), m.Release(ctx, "b", "data"))
	}
}

func forkRequest(workload string, spec *volume.Spec) manager.Request {
	req := request(workload, spec)
	req.Overlay = true
	return req
}

func forkRig(t *testing.T) *rig { return newRig(t, mounttest.Kernel(t), full) }

// fork acquires a fork, and writes its workload's name to the file "own" in it.
func (r *rig) fork(req manager.Request) string {
	r.t.Helper()
	mnt, err := r.Acquire(r.t.Context(), req)
	needs(r.t, err)
	require.NoError(r.t, os.WriteFile(filepath.Join(mnt.Path, "own"), []byte(req.Workload), 0o600))
	return mnt.Path
}

func (r *rig) reads(path, text string) {
	r.t.Helper()
	data, err := os.ReadFile(path)
	assert.NoError(r.t, err)
	assert.Equal(r.t, text, string(data))
}

// lowerOf returns the target beneath a fork that has no view.
func (r *rig) lowerOf(fork string) string {
	for _, path := range r.mounts() {
		if filepath.Dir(path) == filepath.Dir(fork) && r.inspect(path).ReadOnly {
			return path
		}
	}
	r.t.Fatal("no read-only mount is beside the fork")
	return ""
}

func ownerAndMode(t *testing.T, path string) string {
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))
	return fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777)
}

func TestForksArePrivateAndShareOnePublish(t *testing.T) {
	r := forkRig(t)
	r.cfg.Root = filepath.Join(r.machine.Dir(), `a,b:c\d "e"`)
	r.reopen()
	spec := r.volume("v")
	data := r.driver.DataDir("v")
	require.NoError(t, os.Chmod(data, 0o751))
	a, b := r.fork(forkRequest("a", spec)), r.fork(forkRequest("b", spec))
	assert.Equal(t, "attach stage publish", r.calls())
	assert.Equal(t, ownerAndMode(t, data), ownerAndMode(t, a))

	require.NoError(t, os.Remove(filepath.Join(a, "canary")))
	r.shows(b, "v")
	r.shows(data, "v")
	r.reads(filepath.Join(a, "own"), "a")
	assert.NoFileExists(t, filepath.Join(data, "own"))
	assert.Equal(t, manager.Mount{Path: a, Overlay: true}, r.only().Holders[0].Mount)
	assert.Equal(t, manager.Report{}, r.reconcile())

	r.release("a")
	assert.Empty(t, r.calls())
	r.shows(r.fork(forkRequest("a", spec)), "v") // afresh
	r.release("b")
	r.release("a")
	assert.Equal(t, "unpublish unstage detach", r.calls())
	r.clean()
}

func TestVolumesOfBuiltInPluginsCanBeForked(t *testing.T) {
	r := forkRig(t)
	r.volume("v")
	for _, spec := range []*volume.Spec{{Driver: hostpath.Name, Handle: r.driver.DataDir("v")}, {Driver: emptydir.Name}} {
		a, b := r.fork(forkRequest("a", spec)), r.fork(forkRequest("b", spec))
		r.reboot()
		r.reconcile()
		r.reads(filepath.Join(a, "own"), "a")
		r.reads(filepath.Join(b, "own"), "b")
		r.prune()
		r.clean()
	}
	assert.NoFileExists(t, filepath.Join(r.driver.DataDir("v"), "own"))
}

func TestAWriterAndForksExcludeEachOther(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	r.acquire("writer", spec)
	_, err := r.Acquire(t.Context(), forkRequest("a", spec))
	require.ErrorIs(t, err, volume.ErrConflict)
	assert.ErrorContains(t, err, `"writer/data"`)
	r.release("writer")

	reader := request("reader", spec)
	reader.ReadOnly = true
	_, err = r.Acquire(t.Context(), reader)
	require.NoError(t, err)
	r.fork(forkRequest("a", spec))
	stranger := forkRequest("b", spec)
	stranger.PublishSecret = volume.SecretRef{Namespace: "other", Name: "secret"}
	for _, req := range []manager.Request{request("writer", spec), request("a", spec), stranger} {
		_, err = r.Acquire(t.Context(), req)
		require.ErrorIs(t, err, volume.ErrConflict)
		assert.ErrorContains(t, err, `"a/data"`)
	}
	r.release("a")
	r.acquire("writer", spec)
	r.prune()
	r.clean()
}

func TestAForkThatCannotBeLeavesNothing(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	spec := r.volume("v")
	for want, change := range map[string]func(*manager.Request){
		"block volume":   func(req *manager.Request) { req.Spec.Block = true },
		"not both":       func(req *manager.Request) { req.ReadOnly = true },
		"an overlay too": func(req *manager.Request) { req.Overlay, req.OverlaySize = false, 1<<30 },
		"from 4 MiB":     func(req *manager.Request) { req.OverlaySize = -1 },
		"to 8 TiB":       func(req *manager.Request) { req.OverlaySize = 1 << 60 },
	} {
		req := forkRequest("a", spec.Clone())
		change(&req)
		_, err := r.Acquire(t.Context(), req)
		assert.ErrorIs(t, err, volume.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, r.calls())
	_, err := r.Acquire(t.Context(), forkRequest("a", spec))
	assert.ErrorIs(t, err, mounttest.ErrNotModelled)
	assert.False(t, volume.Retryable(err))
	r.clean()
}

func TestARootThatCannotHoldAForksWritesIsNamed(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	outer := r.fork(forkRequest("outer", spec))
	r.cfg.Root = filepath.Join(outer, "root")
	r.reopen()
	_, err := r.Acquire(t.Context(), forkRequest("a", r.volume("w")))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "is on overlayfs")
	r.clean()
}

func TestAForksWritesLastThroughRepairAndReboot(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	withView := forkRequest("b", spec)
	withView.SubPath = "part"
	a, b := r.fork(forkRequest("a", spec)), r.fork(withView)
	for name, harm := range map[string]struct {
		do       func()
		repaired int
	}{
		"overlay unmounted": {func() { r.unmount(a) }, 1},
		"view unmounted":    {func() { r.unmount(b) }, 1},
		"lower unmounted":   {func() { r.unmount(r.lowerOf(a)) }, 0},
		"rebooted":          {r.reboot, 2},
	} {
		harm.do()
		status, err := r.Audit(t.Context())
		require.NoError(t, err)
		assert.Equal(t, manager.StateBroken, status.Volumes[0].State, name)
		assert.Empty(t, status.Leftovers, name)
		report := r.reconcile()
		assert.Len(t, report.Repaired, harm.repaired, name)
		assert.Empty(t, report.Leftovers, name)
		r.shows(a, "v")
		r.reads(filepath.Join(a, "own"), "a")
		r.reads(filepath.Join(b, "own"), "b")
	}
	r.prune()
	r.clean()
}

// daemon publishes a FUSE mount, as a driver that does not stage would.
type daemon struct {
	volume.VolumePlugin
	machine mounttest.Machine
	servers []*mounttest.Server
}

func (d *daemon) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	if info, err := d.machine.Inspect(ctx, req.TargetPath); err != nil || info.Mounted {
		return err
	}
	if err := os.MkdirAll(req.TargetPath, 0o750); err != nil {
		return err
	}
	server, err := d.machine.MountServer(req.TargetPath)
	d.servers = append(d.servers, server)
	return err
}

func TestForksFollowADeadVolumeToItsNewMount(t *testing.T) {
	r := forkRig(t)
	d := &daemon{VolumePlugin: hostpath.New(), machine: r.machine}
	r.cfg.Plugins = []volume.VolumePlugin{d}
	r.reopen()
	spec := &volume.Spec{Driver: hostpath.Name, Handle: "/served"}
	var paths []string
	for _, workload := range []string{"a", "b"} {
		mnt, err := r.Acquire(t.Context(), forkRequest(workload, spec))
		needs(t, err)
		paths = append(paths, mnt.Path)
	}
	require.Len(t, d.servers, 1)
	d.servers[0].Kill()
	assert.Len(t, r.reconcile().Repaired, 2)
	assert.Len(t, d.servers, 2)
	assert.NoError(t, r.machine.Probe(t.Context(), paths[1]), "an overlay of the dead mount would be dead too")
	r.prune()
	r.clean()
}

func TestAForksWritesOutliveItsRecord(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	a, b := r.fork(forkRequest("a", spec)), r.fork(forkRequest("b", spec))
	lower, before := r.lowerOf(a), r.inspect(a)
	r.loseState()
	assert.Subset(t, r.prune().Leftovers, []string{a, a + ".layers"})
	_, err := r.Acquire(t.Context(), request("writer", spec))
	require.ErrorIs(t, err, volume.ErrConflict)

	assert.Equal(t, a, r.fork(forkRequest("a", spec)))
	assert.Equal(t, before, r.inspect(a), "its workload may be running")
	require.ErrorIs(t, r.Release(t.Context(), "a", "data"), manager.ErrStillMounted)
	assert.True(t, r.inspect(lower).Mounted, "the other fork needs it")

	r.reboot()
	r.prune()
	_, err = r.Acquire(t.Context(), request("writer", spec))
	require.ErrorContains(t, err, b+".layers")
	capped := forkRequest("b", spec)
	capped.OverlaySize = 8 << 20
	_, err = r.Acquire(t.Context(), capped)
	require.ErrorContains(t, err, "no cap")
	_, err = r.Acquire(t.Context(), forkRequest("b", spec))
	require.NoError(t, err)
	r.reads(filepath.Join(b, "own"), "b")
	r.release("b")
	r.prune()
	r.clean()
}

func TestAWriterWithoutARecordExcludesForks(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	path := r.acquire("writer", spec)
	r.loseState()
	_, err := r.Acquire(t.Context(), forkRequest("a", spec))
	require.ErrorIs(t, err, volume.ErrConflict)
	assert.ErrorContains(t, err, path)
}

func TestACapBitesAndLastsThroughAReboot(t *testing.T) {
	r := newRig(t, mounttest.KernelWithDisks(t), full)
	req := forkRequest("a", r.volume("v"))
	req.OverlaySize = 8 << 20
	path := r.fork(req)
	for _, harm := range []func(){func() {}, func() { r.unmount(path) }, r.reboot} {
		harm()
		r.reconcile()
		r.reads(filepath.Join(path, "own"), "a")
		big := filepath.Join(path, "big")
		require.ErrorIs(t, os.WriteFile(big, make([]byte, req.OverlaySize), 0o600), syscall.ENOSPC)
		require.NoError(t, os.Remove(big))
	}
	require.ErrorIs(t, os.WriteFile(filepath.Join(path, "big"), make([]byte, req.OverlaySize), 0o600), syscall.ENOSPC)
	r.reboot()
	r.reconcile()
	require.NoError(t, os.Remove(filepath.Join(path, "big")), "a fork that was full comes back writable")

	r.release("a")
	disks, err := mount.AsDisks(r.machine)
	require.NoError(t, err)
	r.clean()
	_, err = disks.FindLoop(t.Context(), filepath.Join(path+".layers", "image"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestDeletingAForksWritesStopsAtAMount(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	r.volume("precious")
	for _, force := range []bool{false, true} {
		path := r.fork(forkRequest("a", spec))
		inside := filepath.Join(path+".layers", "upper", "inside")
		require.NoError(t, os.Mkdir(inside, 0o700))
		r.bind(r.driver.DataDir("precious"), inside)
		require.ErrorIs(t, r.Release(t.Context(), "a", "data"), mount.ErrMounted)
		if force {
			require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
			assert.Equal(t, []string{path + ".layers"}, r.Status().Leftovers)
		}
		r.shows(inside, "precious")
		r.unmount(inside)
		r.release("a")
	}
}

func TestAForcedReleaseTakesOneForkAlone(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	a, b := r.fork(forkRequest("a", spec)), r.fork(forkRequest("b", spec))
	letGo, err := r.machine.Hold(a)
	require.NoError(t, err)
	require.ErrorIs(t, r.Release(t.Context(), "a", "data"), mount.ErrBusy)
	r.reads(filepath.Join(a, "own"), "a")
	require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
	letGo()
	assert.NoDirExists(t, a+".layers")
	assert.Equal(t, manager.Report{}, r.reconcile())
	r.shows(b, "v")
	r.release("b")
	r.clean()
}

func TestAForksUserGroupAndIDMapChangeOnlyTheFork(t *testing.T) {
	r := userRig(t)
	require.NoError(t, r.driver.RestartWith(func(cfg *csitest.Config) { cfg.MountGroup = true }))
	spec := r.volume("v")
	data := r.driver.DataDir("v")
	require.NoError(t, errors.Join(os.Chmod(data, 0o755), os.Chown(data, 5, 6)))

	grouped := forkRequest("grouped", spec)
	grouped.FSGroup = new(int64(2000))
	assert.Equal(t, "0:2000 660", ownerAndMode(t, filepath.Join(r.fork(grouped), "canary")))

	mapped := forkRequest("mapped", spec)
	mapped.IDMap = mount.IDMap{Host: 900, Count: 100}
	whole := r.fork(mapped)
	mapped.Workload, mapped.SubPath, mapped.NoExec = "part", "part", true
	mapped.User = &manager.User{UID: ordinaryUser}
	part := r.fork(mapped)
	for range 2 {
		assert.Equal(t, "905:906 755", ownerAndMode(t, whole))
		assert.Equal(t, "900:900 600", ownerAndMode(t, filepath.Join(whole, "canary")))
		require.NoError(t, os.WriteFile(filepath.Join(whole, "canary"), []byte("copied up"), 0o600))
		assert.Contains(t, ownerAndMode(t, part), "999:")
		assert.True(t, userCanEnter(part))
		assert.True(t, r.inspect(part).Flags.Has(mount.NoExec))
		r.reboot()
		r.reconcile()
	}
	assert.Equal(t, "5:6 755", ownerAndMode(t, data))
	assert.Equal(t, "0:0 600", ownerAndMode(t, filepath.Join(data, "canary")))
	assert.NoDirExists(t, filepath.Join(data, "part"))
	r.shows(data, "v")
	r.prune()
	r.shut()
}

func TestForksComeAndGoAtOnce(t *testing.T) {
	r := forkRig(t)
	spec := r.volume("v")
	var all sync.WaitGroup
	for i := range 8 {
		workload := fmt.Sprint("w", i)
		all.Go(func() {
			for range 5 {
				mnt, err := r.Acquire(t.Context(), forkRequest(workload, spec))
				if !assert.NoError(t, err) {
					return
				}
				r.shows(mnt.Path, "v")
				assert.NoError(t, os.Remove(filepath.Join(mnt.Path, "canary")))
				assert.NoError(t, r.Release(t.Context(), workload, "data"))
			}
		})
	}
	all.Wait()
	r.clean()
}

func TestForksSurviveAKillAtAnyMoment(t *testing.T) {
	t.Parallel()
	forkRig(t)
	kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
		r := forkRig(t)
		spec := r.volume("v")
		_, killed := r.kill(victim{Scenario: "forks", Spec: spec, KillAt: moment})
		r.shows(r.fork(forkRequest("b", spec)), "v")
		r.prune()
		r.clean()
		return killed
	})
	assert.Positive(t, kills)
}
