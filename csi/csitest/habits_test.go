package csitest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// abandon gives up on a held call, and returns what lets it finish.
func (c caller) abandon(method string, call func(caller) error) (finish func()) {
	gate := c.d.Hold(method)
	ctx, cancel := context.WithCancel(c.ctx)
	c.ctx = ctx
	answer := inBackground(func() error { return call(c) })
	<-gate.Arrived()
	cancel()
	c.gets(codes.Canceled, <-answer)
	return func() { gate.Release(); <-gate.Done() }
}

func (c caller) write() error { return c.m.WriteFile(filepath.Join(c.target, "f"), []byte("hello")) }

func (c caller) sees() bool {
	data, _ := c.m.ReadFile(filepath.Join(c.target, "f"))
	return string(data) == "hello"
}

func (c caller) needs(err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		mounttest.Skip(c.t, err.Error())
	}
	c.ok(err)
}

func (c caller) needsDevices() {
	_, err := c.m.NewDevice(1<<20, false)
	c.needs(err)
}

type habitCase struct {
	steps  int
	breach string
	show   func(t *testing.T, c *caller)
}

var nodeHabits = map[csitest.Habit]habitCase{
	csitest.BindsBareStaging: {3, "after a reboot", func(t *testing.T, c *caller) {
		c.ok(c.write(), c.m.Reboot(), c.publish())
		require.False(t, c.sees())
		require.Equal(t, c.inspect(c.staging).FileID, c.inspect(c.target).FileID)
	}},
	csitest.LateStage: {1, "", func(t *testing.T, c *caller) {
		finish := c.abandon("NodeStageVolume", caller.stage)
		c.ok(c.unstage(), os.Remove(c.staging))
		finish()
		require.True(t, c.inspect(c.staging).Mounted)
		c.ok(c.detach(), c.unstage())
		c.up(2)
		c.target = filepath.Join(c.mkdir("parent"), "target")
		finish = c.abandon("NodePublishVolume", caller.publish)
		c.ok(c.unpublish(), c.unstage(), os.Remove(filepath.Dir(c.target)))
		finish()
		require.True(t, c.inspect(c.target).Mounted)
		c.ok(c.detach(), c.unpublish())
		require.Zero(t, c.mounts())
	}},
	csitest.StacksMounts: {3, "", func(t *testing.T, c *caller) {
		finish := c.abandon("NodePublishVolume", caller.publish)
		c.ok(c.publish())
		finish()
		for layers := 3; layers > 0; layers-- {
			require.Equal(t, layers+1, c.mounts())
			c.ok(c.unpublish())
		}
		require.NoDirExists(t, c.target)
	}},
	csitest.IgnoresReadOnly: {3, "", func(_ *testing.T, c *caller) {
		c.readOnly = true
		c.ok(c.publish(), c.write(), c.second().publish(), c.second().write())
		c.needsDevices()
		raw := c.volume("raw")
		raw.readOnly = false
		raw.block()
		raw.up(2)
		raw.readOnly = true
		c.ok(raw.publish(), c.m.WriteFile(raw.target, []byte("raw")))
	}},
	csitest.LeavesMount: {3, "", func(t *testing.T, c *caller) {
		c.ok(c.write(), c.unpublish(), c.unpublish())
		require.True(t, c.sees())
		c.ok(mount.Clear(c.ctx, c.m, c.target), c.unstage(), c.detach())
	}},
	csitest.LeavesStaging: {2, "", func(t *testing.T, c *caller) {
		c.ok(c.unstage(), c.detach())
		require.True(t, c.inspect(c.staging).Mounted)
	}},
	csitest.UnguardedTeardown: {3, "before unstaging", func(t *testing.T, c *caller) {
		c.ok(c.unstage())
		require.False(t, c.inspect(c.staging).Mounted)
	}},
	csitest.DeadServer: {1, "", func(t *testing.T, c *caller) {
		_, err := c.m.MountServer(c.mkdir("trial"))
		c.needs(err)
		require.Nil(t, c.d.Server(c.handle))
		c.ok(c.stage(), c.publish(), c.m.Probe(c.ctx, c.target))
		c.d.Server(c.handle).Kill()
		c.ok(c.stage(), c.publish(), c.unpublish(), c.publish())
		require.ErrorIs(t, c.m.Probe(c.ctx, c.target), mount.ErrDead)
		c.ok(c.unpublish(), c.unstage(), c.stage(), c.publish(), c.m.Probe(c.ctx, c.target))
	}},
	csitest.CountsPublishes: {3, "", func(t *testing.T, c *caller) {
		c.ok(c.m.Reboot(), c.stage(), c.publish(), c.publish(), c.unpublish())
		require.ErrorContains(t, c.unstage(), "still published")
		c.ok(c.unpublish(), c.unstage())
	}},
	csitest.StagesNothing: {3, "", func(t *testing.T, c *caller) {
		c.ok(c.write())
		require.False(t, c.inspect(c.staging).Mounted)
		require.FileExists(t, filepath.Join(c.d.DataDir(c.handle), "f"))
	}},
	csitest.SymlinkTarget: {3, "", func(t *testing.T, c *caller) {
		require.Equal(t, mount.Symlink, c.inspect(c.target).Kind)
		c.ok(c.publish(), c.write(), c.unpublish())
		require.Zero(t, c.inspect(c.target))
		require.FileExists(t, filepath.Join(c.d.DataDir(c.handle), "f"))
	}},
	csitest.MountsNothing: {3, "", func(t *testing.T, c *caller) {
		require.Zero(t, c.mounts())
		require.DirExists(t, c.target)
		c.ok(c.publish(), c.unpublish(), c.unstage(), c.detach())
	}},
	csitest.RemovesStaging: {2, "", func(t *testing.T, c *caller) {
		c.ok(c.unstage(), c.unstage())
		require.NoDirExists(t, c.staging)
	}},
	csitest.LeavesTarget: {3, "", func(t *testing.T, c *caller) {
		c.ok(c.unpublish())
		require.True(t, c.inspect(c.target).Kind == mount.Directory && !c.inspect(c.target).Mounted)
		c.ok(c.publish())
	}},
	csitest.UnknownTargetFails: {3, "", func(_ *testing.T, c *caller) {
		c.gets(codes.Internal, c.second().unpublish())
		c.ok(c.unpublish(), c.unstage())
	}},
	csitest.BlockAsDirectory: {0, "", func(t *testing.T, c *caller) {
		c.block()
		c.up(3)
		require.True(t, c.inspect(c.target).Kind == mount.Directory && c.inspect(c.target).Mounted)
	}},
	csitest.NeedsSharedRoot: {2, "", func(t *testing.T, c *caller) {
		require.ErrorContains(t, c.stage(), "shared mount")
		require.ErrorContains(t, c.unstage(), "shared mount")
	}},
	csitest.NotFoundWhenGone: {3, "", func(_ *testing.T, c *caller) {
		for _, undo := range []func() error{c.unpublish, c.unstage, c.detach} {
			c.ok(undo())
			c.gets(codes.NotFound, undo())
		}
	}},
	csitest.BusyAsInternal: {3, "", func(t *testing.T, c *caller) {
		release, err := c.m.Hold(c.target)
		c.ok(err)
		defer release()
		require.ErrorContains(t, c.unpublish(), "Internal desc = device or resource busy")
		defer c.abandon("NodeStageVolume", caller.stage)()
		c.gets(codes.Internal, c.stage())
	}},
	csitest.OddCapabilities: {3, "", func(t *testing.T, c *caller) {
		probe, err1 := csi.NewIdentityClient(dial(t, c.d.Endpoint())).Probe(c.ctx, &csi.ProbeRequest{})
		reply, err2 := c.controller.ControllerGetCapabilities(c.ctx, &csi.ControllerGetCapabilitiesRequest{})
		c.ok(err1, err2)
		require.Nil(t, probe.GetReady())
		var got []int
		for _, capability := range reply.GetCapabilities() {
			got = append(got, int(capability.GetRpc().GetType()))
		}
		require.Equal(t, []int{0, 2, 11, 0, 99, 2, 11}, got)
	}},
	csitest.ShortStrings: {2, "", func(_ *testing.T, c *caller) {
		long := *c
		long.target += strings.Repeat("x", 128)
		c.gets(codes.InvalidArgument, long.publish())
		c.ok(c.publish())
		c.attributes["csi.storage.k8s.io/pod.name"] = strings.Repeat("x", 129)
		c.gets(codes.InvalidArgument, c.publish())
	}},
	csitest.LosesWrites: {3, "", func(t *testing.T, c *caller) {
		c.ok(c.write(), c.unpublish(), c.publish())
		require.True(t, c.sees())
		c.ok(c.unpublish(), c.unstage(), c.stage(), c.publish())
		require.False(t, c.sees())
	}},
	csitest.UnsharedTargets: {3, "", func(t *testing.T, c *caller) {
		c.ok(c.second().publish(), c.write(), c.publish())
		require.True(t, c.sees())
		require.False(t, c.second().sees())
	}},
}

// tolerant connects to a driver that may see breaches, and checks at the end that it saw just that one, or none.
func tolerant(t *testing.T, m mounttest.Machine, cfg csitest.Config, breach string) caller {
	cfg.Mounter = m
	d, err := csitest.Start(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, d.Close())
		if breach == "" {
			require.NoError(t, d.Err())
			return
		}
		require.ErrorContains(t, d.Err(), breach)
		require.NotContains(t, d.Err().Error(), "\n", "one breach only")
	})
	return connect(t, m, d)
}

func runHabits(t *testing.T, cfg csitest.Config, cases map[csitest.Habit]habitCase) {
	for habit, tc := range cases {
		t.Run(string(habit), func(t *testing.T) {
			mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
				cfg.Habits = []csitest.Habit{habit}
				c := tolerant(t, m, cfg, tc.breach)
				c.up(tc.steps)
				tc.show(t, &c)
			})
		})
	}
}

func TestHabitsOnTheNode(t *testing.T) { runHabits(t, full, nodeHabits) }

func TestHabitsChangeAcrossARestart(t *testing.T) {
	c := newCaller(t, mounttest.New(t), full)
	c.up(3)
	for _, habits := range [][]csitest.Habit{{"LeavesMount"}, nil} {
		c.ok(c.d.RestartWith(func(cfg *csitest.Config) { cfg.Habits = habits }))
		c.redial()
		c.ok(c.unpublish())
		require.Equal(t, habits != nil, c.inspect(c.target).Mounted)
	}
	require.ErrorContains(t, c.d.RestartWith(func(cfg *csitest.Config) { cfg.Habits = []csitest.Habit{"Sulks"} }), `no habit "Sulks"`)
	c.ok(c.publish())
}
