package mount_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// ownUtils is a user's mount-utils Interface. It mounts a tmpfs, whatever it is asked for.
type ownUtils struct {
	mountutils.Interface
	before          func() error
	open, sensitive []string
	unmounted       []string
}

func (u *ownUtils) MountSensitive(source, target, _ string, open, sensitive []string) error {
	u.open, u.sensitive = open, sensitive
	if u.before != nil {
		if err := u.before(); err != nil {
			return err
		}
	}
	return unix.Mount(source, target, "tmpfs", 0, "")
}

func (u *ownUtils) Unmount(target string) error {
	if err := unix.Unmount(target, 0); err != nil {
		return errors.New("umount: target is busy")
	}
	u.unmounted = append(u.unmounted, target)
	return nil
}

func TestStockHelperMountsConcurrently(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	if _, err := exec.LookPath("mount"); err != nil {
		mounttest.Skip(t, err.Error())
	}
	var wg sync.WaitGroup
	for i := range 4 {
		target := r.dir(fmt.Sprint(i))
		wg.Go(func() {
			assert.NoError(t, r.Mount(r.ctx, mount.MountRequest{Target: target, FSType: "tmpfs", Options: []string{"size=1m", "noexec"}}))
			var stat unix.Statfs_t
			assert.NoError(t, unix.Statfs(target, &stat))
			assert.EqualValues(t, 1<<20, stat.Blocks*uint64(stat.Bsize))
			assert.NotZero(t, stat.Flags&unix.ST_NOEXEC)
			assert.NoError(t, r.unmount(target))
		})
	}
	wg.Wait()
}

func TestAUsersOwnInterfaceMountsAndUnmounts(t *testing.T) {
	utils := &ownUtils{}
	r := newRig(t, mount.New(mount.Config{Interface: utils}))
	options := []string{"vers=4", `context="system_u:object_r:t:s0:c1,c2"`}
	target := r.dir("v")
	require.NoError(t, r.Mount(r.ctx, mount.MountRequest{Source: "server:/x", Target: target, FSType: "nfs", Options: options}))
	assert.Empty(t, utils.open)
	assert.Equal(t, options, utils.sensitive)
	sub, deeper := r.tmpfs("v/sub", 0), r.tmpfs("v/sub/deeper", 0)
	release, err := r.machine.Hold(deeper)
	require.NoError(t, err)
	require.ErrorIs(t, r.unmount(target), mount.ErrBusy)
	release()
	require.NoError(t, r.unmount(target))
	require.NoError(t, r.unmount(target))
	assert.Equal(t, []string{deeper, sub, target}, utils.unmounted)
}

func TestOptionsStayOutOfErrors(t *testing.T) {
	utils := &ownUtils{before: func() error { return fmt.Errorf("%w: bad value open-sesame", fs.ErrPermission) }}
	r := newRig(t, mount.New(mount.Config{Interface: utils}))
	err := r.Mount(r.ctx, mount.MountRequest{Target: r.dir("v"), FSType: "cifs", Options: []string{"password=open-sesame"}})
	require.ErrorIs(t, err, fs.ErrPermission)
	assert.NotContains(t, err.Error(), "sesame")
}

func TestTextThatWouldReadAsMoreIsRefused(t *testing.T) {
	utils := &ownUtils{before: func() error { return errors.New("reached the helper") }}
	m, dir := mount.New(mount.Config{Interface: utils}), t.TempDir()
	requests := []mount.MountRequest{
		{Target: dir, Source: "--bind"}, {Target: dir, FSType: "-o"}, {Target: dir, Source: "a\x00"},
		{Target: dir, FSType: "a\x00"}, {Target: dir + "\x00"}, {Target: "-a"}, {},
	}
	for _, option := range []string{"sesame,bind", `a="sesame`, `a="sesame", move`, "sesame\x00", `a="sesame\"`, `sesame\`, "rbind", "remount"} {
		requests = append(requests, mount.MountRequest{Target: dir, Options: []string{"ro", option}})
	}
	for _, req := range requests {
		err := m.Mount(t.Context(), req)
		require.ErrorIs(t, err, fs.ErrInvalid, "%q", req)
		assert.IsType(t, &fs.PathError{}, err)
		assert.NotContains(t, err.Error(), "sesame")
	}
}

func TestChangesAtAPathWaitForAnAbandonedMount(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	utils := &ownUtils{before: func() error { close(entered); <-proceed; return nil }}
	r := newRig(t, mount.New(mount.Config{Interface: utils}))
	req := mount.MountRequest{Target: r.dir("v"), FSType: "nfs"}
	ctx, cancel := context.WithCancel(r.ctx)
	go func() { <-entered; cancel() }()
	require.ErrorIs(t, r.Mount(ctx, req), context.Canceled)

	require.ErrorIs(t, r.Mount(r.within(time.Millisecond), req), context.DeadlineExceeded)
	require.ErrorIs(t, r.Unmount(r.within(time.Millisecond), mount.UnmountRequest{Target: req.Target + "/"}), context.DeadlineExceeded)
	require.ErrorIs(t, r.Remove(r.within(time.Millisecond), req.Target), context.DeadlineExceeded)
	assert.False(t, r.info(req.Target).Mounted)
	r.bind(r.dir("source"), r.dir("elsewhere"), false)

	close(proceed)
	require.NoError(t, r.unmount(req.Target))
	assert.Equal(t, []string{req.Target}, utils.unmounted)
}
