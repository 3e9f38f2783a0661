package manager_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

const ordinaryUser = 999

func init() {
	scenarios["user"] = func(ctx context.Context, m *manager.Manager, v victim) error {
		if _, err := m.Acquire(ctx, userRequest("a", v.Spec)); err != nil {
			return err
		}
		return m.Release(ctx, "a", "data")
	}
}

func userRequest(workload string, spec *volume.Spec) manager.Request {
	req := request(workload, spec)
	req.User = &manager.User{UID: ordinaryUser}
	return req
}

// userRig has real mounts, and a root that ordinary users can get to.
func userRig(t *testing.T) *rig {
	r := newRig(t, mounttest.Kernel(t), full)
	if err := os.Chown(r.machine.Dir(), 100000, -1); err != nil {
		mounttest.Skip(t, "there are no other users: "+err.Error())
	}
	require.NoError(t, os.Chmod(r.machine.Dir(), 0o755))
	return r
}

func (r *rig) acquireAsUser(workload string, spec *volume.Spec) string {
	r.t.Helper()
	mnt, err := r.Acquire(r.t.Context(), userRequest(workload, spec))
	require.NoError(r.t, err)
	return mnt.Path
}

func userCanEnter(dir string) bool {
	cmd := exec.Command("true")
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryUser, Gid: ordinaryUser}}
	return cmd.Run() == nil
}

// shut checks that nothing is left of a grant.
func (r *rig) shut() {
	r.t.Helper()
	assert.False(r.t, userCanEnter(r.cfg.Root))
	assert.NoDirExists(r.t, filepath.Join(r.cfg.Root, "users"))
	r.clean()
}

func TestAUserAndAnIDMapLastThroughRepairAndReboot(t *testing.T) {
	r := userRig(t)
	req := userRequest("a", r.driver.AddVolume("v"))
	req.IDMap = mount.IDMap{Host: 900, Count: 100}
	req.SubPath = "part"
	req.NoExec = true
	mnt, err := r.Acquire(t.Context(), req)
	needs(t, err)
	for name, harm := range map[string]func(){
		"unmounted":   func() { r.unmount(mnt.Path) },
		"root closed": func() { require.NoError(t, os.Chmod(r.cfg.Root, 0o700)) },
		"rebooted":    r.reboot,
	} {
		harm()
		assert.False(t, userCanEnter(mnt.Path), name)
		status, err := r.Audit(t.Context())
		require.NoError(t, err)
		assert.Equal(t, manager.StateBroken, status.Volumes[0].State, name)
		assert.Empty(t, status.Leftovers, name)
		assert.Empty(t, r.reconcile().Leftovers, name)
		assert.True(t, userCanEnter(mnt.Path), name)
		assert.True(t, r.inspect(mnt.Path).IDMapped, name)
		assert.True(t, r.inspect(mnt.Path).Flags.Has(mount.NoExec), name)
	}
	r.release("a")
	r.shut()
}

func TestAMounterThatIgnoresAnIDMapGivesNoPath(t *testing.T) {
	r := userRig(t)
	r.cfg.Mounter = olderMounter{r.machine}
	r.reopen()
	req := userRequest("a", r.volume("v"))
	req.IDMap = mount.IDMap{Host: 900, Count: 100}
	_, err := r.Acquire(t.Context(), req)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	r.shut()
}

func TestAGrantGoesAfterAKillAtAnyMoment(t *testing.T) {
	t.Parallel()
	userRig(t)
	kills := atEveryMoment(t, func(t *testing.T, moment int64) bool {
		r := userRig(t)
		_, killed := r.kill(victim{Scenario: "user", Spec: r.volume("v"), KillAt: moment})
		r.prune()
		r.shut()
		return killed
	})
	assert.Positive(t, kills)
}

func TestAGrantGoesWithAForcedRelease(t *testing.T) {
	r := userRig(t)
	release, err := r.machine.Hold(r.acquireAsUser("a", r.volume("v")))
	require.NoError(t, err)
	defer release()
	require.ErrorIs(t, r.Release(t.Context(), "a", "data"), mount.ErrBusy)
	require.NoError(t, r.Release(t.Context(), "a", "data", manager.Force()))
	assert.False(t, userCanEnter(r.cfg.Root))
}

func TestAUsersViewOutlivesItsRecord(t *testing.T) {
	r := userRig(t)
	spec := r.volume("v")
	lost := r.acquireAsUser("lost", r.driver.AddVolume("w"))
	require.True(t, userCanEnter(lost))
	found := r.acquireAsUser("found", spec)
	before := r.inspect(found)
	require.NoError(t, errors.Join(r.Close(), os.Remove(r.stateFile())))
	r.cfg.Rebuild = true
	r.reopen()
	assert.Subset(t, r.reconcile().Leftovers, []string{lost, found})

	assert.Equal(t, found, r.acquireAsUser("found", spec))
	assert.Equal(t, before, r.inspect(found))
	status, err := r.Audit(t.Context())
	require.NoError(t, err)
	assert.Contains(t, status.Leftovers, lost)
	assert.NotContains(t, status.Leftovers, found)
	r.prune()
	assert.True(t, userCanEnter(lost), "its workload may be running")

	r.reboot()
	r.prune()
	r.shut()
}

func TestOneUsersHoldersComeAndGoAtOnce(t *testing.T) {
	r := userRig(t)
	var all sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		req := userRequest(name, r.driver.AddVolume(name))
		all.Go(func() {
			for range 10 {
				mnt, err := r.Acquire(t.Context(), req)
				assert.NoError(t, err)
				assert.True(t, userCanEnter(mnt.Path))
				assert.NoError(t, r.Release(t.Context(), name, "data"))
			}
		})
	}
	all.Wait()
	r.shut()
}
