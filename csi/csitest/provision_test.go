package csitest_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

func fullCaller(t *testing.T, change func(*csitest.Config)) caller {
	cfg := csitest.Full()
	change(&cfg)
	return newCaller(t, mounttest.New(t), cfg)
}

func TestALostCreateIsFoundByName(t *testing.T) {
	c := fullCaller(t, func(cfg *csitest.Config) { cfg.MutableKeys = []string{"iops", "tier"} })
	req := &creation{Name: "db", CapacityRange: sized(mib), Parameters: labels{"kind": "ssd"}, MutableParameters: labels{"iops": "1"}}
	c.d.FailAfter("CreateVolume", errLost)
	c.gets(codes.Unavailable, second(c.create(req)))
	require.Len(t, c.d.Volumes(), 2)
	c.handle = c.mustCreate(req).GetVolumeId()
	require.NotContains(t, []string{"", "db"}, c.handle)
	require.Equal(t, "db", c.d.Calls()[0].Name)
	c.gets(codes.AlreadyExists, second(c.create(&creation{Name: "db"})))
	req.CapacityRange = sized(2 * mib)
	c.gets(codes.AlreadyExists, second(c.create(req)))

	c.ok(c.modify(labels{"tier": "gold"}))
	c.gets(codes.InvalidArgument, c.modify(labels{"iops": "2", "kind": "hdd"}))
	got := c.d.Volumes()[1]
	require.Len(t, got.Capabilities, 1)
	got.Capabilities = nil
	require.Equal(t, csitest.Volume{
		Handle: c.handle, Name: "db", Size: mib, NodeSize: mib, Parameters: labels{"kind": "ssd"}, MutableParameters: labels{"iops": "1", "tier": "gold"},
	}, got)
	c.ok(c.delete(), c.delete(), c.detach())
	require.Len(t, c.d.Volumes(), 1)
	require.NoDirExists(t, c.d.DataDir(c.handle))
}

func TestCopiesHoldWhatTheirSourceHeld(t *testing.T) {
	for _, block := range []bool{false, true} {
		mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
			c, file := newCaller(t, m, csitest.Full()), "f"
			if block {
				c.needsDevices()
				c.block()
				file = ""
			}
			write := func(c caller, text string) { c.ok(m.WriteFile(filepath.Join(c.target, file), []byte(text))) }
			read := func(c caller) string {
				data, err := m.ReadFile(filepath.Join(c.target, file))
				c.ok(err)
				return strings.TrimRight(string(data), "\x00")
			}
			origin := c.created(&creation{Name: "origin", CapacityRange: sized(mib)})
			write(origin, "one")
			id := origin.snapshot("snap").GetSnapshotId()
			write(origin, "two")
			clone := c.created(&creation{Name: "clone", VolumeContentSource: fromVolume(origin.handle)})
			write(origin, "end")
			c.ok(origin.unpublish(), origin.unstage(), origin.detach(), origin.delete())
			restored := c.created(&creation{Name: "restored", CapacityRange: sized(2 * mib), VolumeContentSource: fromSnapshot(id)})
			c.ok(c.deleteSnapshot(id), c.deleteSnapshot(id))
			require.Equal(t, []string{"one", "two"}, []string{read(restored), read(clone)})
			require.Empty(t, c.d.Snapshots())
			require.Equal(t, mib, restored.total(), "a larger copy owes a node expansion")
			c.ok(restored.nodeExpand(2 * mib))
			require.Equal(t, 2*mib, restored.total())
		})
	}
}

func TestTheNodeSeesAnExpansionOnlyWhenAsked(t *testing.T) {
	c := fullCaller(t, func(*csitest.Config) {})
	c.up(3)
	reply, err := c.expand(32 * mib)
	c.ok(err)
	require.True(t, reply.GetNodeExpansionRequired())
	require.Equal(t, 16*mib, c.total())
	c.ok(c.nodeExpand(32*mib), second(c.expand(mib)))
	require.Equal(t, 32*mib, c.total())

	c.with(func(cfg *csitest.Config) { cfg.ControllerExpand = false })
	c.ok(c.nodeExpand(40 * mib))
	require.Equal(t, 40*mib, c.total())
	for i, mode := range []csitest.ExpandMode{0, csitest.ExpandBoth} {
		c.with(func(cfg *csitest.Config) { cfg.ControllerExpand, cfg.NodeExpand, cfg.Expansion = true, false, mode })
		c.ok(second(c.expand(int64(41+i) * mib)))
		require.Equal(t, (41+i)*mib, c.total())
	}
	c.with(func(cfg *csitest.Config) { cfg.Expansion = csitest.ExpandOffline })
	c.ok(c.unpublish(), c.unstage(), c.detach(), second(c.expand(50*mib)))
}

func TestLimitsRunOut(t *testing.T) {
	c := fullCaller(t, func(cfg *csitest.Config) { cfg.Capacity, cfg.AttachLimit = 20*mib, 1 })
	free, err := c.controller.GetCapacity(c.ctx, &csi.GetCapacityRequest{})
	c.ok(err)
	require.EqualValues(t, 4*mib, free.GetAvailableCapacity())
	c.gets(codes.ResourceExhausted, second(c.create(&creation{Name: "big", CapacityRange: sized(5 * mib)})))
	c.gets(codes.ResourceExhausted, second(c.expand(21*mib)))
	c.gets(codes.ResourceExhausted, second(c.create(&creation{Name: "far", CapacityRange: sized(mib), AccessibilityRequirements: &csi.TopologyRequirement{Requisite: zone("b")}})))
	left, err := os.ReadDir(filepath.Dir(c.d.DataDir("data")))
	c.ok(err)
	require.Len(t, left, 1)
	near := c.mustCreate(&creation{Name: "near", CapacityRange: sized(4 * mib), AccessibilityRequirements: &csi.TopologyRequirement{Requisite: zone("a")}})
	require.Equal(t, csitest.Full().Topology, near.GetAccessibleTopology()[0].GetSegments())

	other := c.volume("other")
	c.ok(c.attach(), c.attach())
	c.gets(codes.ResourceExhausted, other.attach())
	c.ok(c.detach(), other.attach())
}

func zone(name string) []*csi.Topology {
	return []*csi.Topology{{Segments: labels{"csitest.volkit.dev/zone": name}}}
}

func TestPagesSurviveADeletion(t *testing.T) {
	c := fullCaller(t, func(cfg *csitest.Config) { cfg.PageSize = 2 })
	doomed := c.volume("e")
	c.volume("f")
	c.volume("g")
	first, err := c.controller.ListVolumes(c.ctx, &csi.ListVolumesRequest{})
	c.ok(err, doomed.delete())
	require.Len(t, first.GetEntries(), 2)
	rest, err := c.controller.ListVolumes(c.ctx, &csi.ListVolumesRequest{StartingToken: first.GetNextToken()})
	c.ok(err)
	require.Equal(t, "f", rest.GetEntries()[0].GetVolume().GetVolumeId())
	require.Empty(t, rest.GetNextToken())
}

func TestSnapshotsBecomeReadyByRepeats(t *testing.T) {
	c := fullCaller(t, func(cfg *csitest.Config) { cfg.ReadyAfter = 2 })
	c.volume("logs")
	c.gets(codes.NotFound, second(c.group("data", "missing")))
	require.Empty(t, c.d.Snapshots())
	var group *csi.VolumeGroupSnapshot
	for _, ready := range []bool{false, false, true} {
		var err error
		group, err = c.group("data", "logs")
		c.ok(err)
		require.Equal(t, ready, group.GetReadyToUse())
		require.Equal(t, ready, c.snapshot("group").GetReadyToUse())
	}
	c.gets(codes.AlreadyExists, second(c.group("data")))
	require.Len(t, c.d.Snapshots(), 3)
	id, members := group.GetGroupSnapshotId(), []string{group.GetSnapshots()[1].GetSnapshotId(), group.GetSnapshots()[0].GetSnapshotId()}
	c.ok(second(c.groups().GetVolumeGroupSnapshot(c.ctx, &csi.GetVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members})),
		second(c.groups().DeleteVolumeGroupSnapshot(c.ctx, &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members})))
	require.Len(t, c.d.Snapshots(), 1)
}

func TestHealthComesInBothForms(t *testing.T) {
	c := fullCaller(t, func(*csitest.Config) {})
	c.up(3)
	c.d.SetHealth("data", csitest.Problem{Message: "sick"})
	old, entries := c.health()
	require.Equal(t, "\x12\x08\x08\x01\x12\x04sick", old)
	require.Equal(t, csi.VolumeHealthErrorType_DEGRADED, entries[0].GetStatus())
	c.d.SetHealth("data")
	old, entries = c.health()
	require.NotContains(t, old, "\x08\x01")
	require.Empty(t, entries)
	require.True(t, c.confirms("xfs"))
	require.False(t, c.confirms("nofs"))
}

func TestInlineVolumesLastForOnePublish(t *testing.T) {
	c := fullCaller(t, func(*csitest.Config) {}).inline()
	c.secrets = labels{"csi.storage.k8s.io/serviceAccount.tokens": "{}"}
	c.capability.GetMount().VolumeMountGroup = "2000"
	c.d.FailBefore("NodePublishVolume", errLost)
	c.gets(codes.Unavailable, c.publish())
	require.Len(t, c.d.Volumes(), 1)
	c.ok(c.unpublish(), c.publish(), c.write(), c.publish())
	require.True(t, c.sees() && c.d.Volumes()[1].Ephemeral)
	require.Equal(t, "2000", c.d.Volumes()[1].MountGroup)
	c.ok(c.unpublish(), c.unpublish())
	require.Len(t, c.d.Volumes(), 1)
	c.ok(c.publish())
	require.False(t, c.sees())
}

func recreated(want int64) habitCase {
	return habitCase{0, "", func(t *testing.T, c *caller) {
		c.mustCreate(&creation{Name: "v", CapacityRange: sized(mib)})
		require.Equal(t, want, c.mustCreate(&creation{Name: "v", CapacityRange: sized(2 * mib)}).GetCapacityBytes())
	}}
}

func copied(restores, clones bool) habitCase {
	return habitCase{3, "", func(t *testing.T, c *caller) {
		c.ok(c.write())
		require.Equal(t, restores, c.created(&creation{Name: "r", VolumeContentSource: fromSnapshot(c.snapshot("s").GetSnapshotId())}).sees())
		require.Equal(t, clones, c.created(&creation{Name: "c", VolumeContentSource: fromVolume(c.handle)}).sees())
	}}
}

func groupOfOneHas(members int) habitCase {
	return habitCase{0, "", func(t *testing.T, c *caller) {
		group, err := c.group(c.handle)
		c.ok(err)
		require.Len(t, group.GetSnapshots(), members)
	}}
}

var controllerHabits = map[csitest.Habit]habitCase{
	csitest.RecreateGrows:     recreated(2 * mib),
	csitest.RecreateKeepsSize: recreated(mib),
	csitest.RestoresEmpty:     copied(false, true),
	csitest.ClonesEmpty:       copied(true, false),
	csitest.ConfirmsAnything:  {0, "", func(t *testing.T, c *caller) { require.True(t, c.confirms("nofs")) }},
	csitest.ConfirmsNothing:   {0, "", func(t *testing.T, c *caller) { require.False(t, c.confirms("ext4")) }},
	csitest.UnguardedTeardown: {3, "still published", func(t *testing.T, c *caller) {
		c.ok(c.write(), c.delete())
		require.False(t, c.sees())
		require.Empty(t, c.d.Volumes())
	}},
	csitest.AlwaysAbnormal: {3, "", func(t *testing.T, c *caller) {
		old, entries := c.health()
		require.Contains(t, old, "\x08\x01")
		require.Len(t, entries, 1)
	}},
	csitest.LongHandles: {0, "", func(t *testing.T, c *caller) {
		long := c.created(&creation{Name: "v"})
		require.Greater(t, min(len(long.handle), len(long.snapshot("s").GetSnapshotId())), 128)
	}},
	csitest.FillsTemplates: {0, "", func(t *testing.T, c *caller) {
		bare := labels{"subDir": "${pvc.metadata.name}"}
		named := labels{"subDir": "${pvc.metadata.name}", "csi.storage.k8s.io/pvc/name": "c"}
		c.ok(c.created(&creation{Name: "a", Parameters: bare}).write())
		require.True(t, c.created(&creation{Name: "b", Parameters: bare}).sees())
		require.False(t, c.created(&creation{Name: "c", Parameters: named}).sees())
	}},
	csitest.RespellsSource: {0, "", func(t *testing.T, c *caller) {
		require.Equal(t, "respelt:"+c.handle, c.snapshot("s").GetSourceVolumeId())
	}},
	csitest.OmitsMember:   groupOfOneHas(0),
	csitest.RepeatsMember: groupOfOneHas(2),
	csitest.SmallSnapshots: {0, "", func(t *testing.T, c *caller) {
		require.EqualValues(t, 12<<10, c.snapshot("s").GetSizeBytes())
	}},
	csitest.DetachNotFound: {1, "", func(t *testing.T, c *caller) {
		c.gets(codes.NotFound, c.detach())
		require.True(t, c.d.Volumes()[0].Attached)
	}},
	csitest.OmitsContentSource: {0, "", func(t *testing.T, c *caller) {
		require.Nil(t, c.mustCreate(&creation{Name: "v", VolumeContentSource: fromVolume(c.handle)}).GetContentSource())
	}},
	csitest.FakeExpansion: {3, "", func(t *testing.T, c *caller) {
		reply, err := c.expand(32 * mib)
		c.ok(err, c.nodeExpand(32*mib))
		require.EqualValues(t, 32*mib, reply.GetCapacityBytes())
		require.Equal(t, 16*mib, c.total())
	}},
	csitest.ZeroCapacity: {0, "", func(t *testing.T, c *caller) {
		reply, err := c.expand(32 * mib)
		c.ok(err)
		require.Zero(t, reply.GetCapacityBytes()+c.mustCreate(&creation{Name: "v", CapacityRange: sized(mib)}).GetCapacityBytes())
		require.EqualValues(t, mib, c.d.Volumes()[1].Size)
	}},
}

func TestHabitsOfTheController(t *testing.T) { runHabits(t, csitest.Full(), controllerHabits) }

func TestEveryHabitIsListedAndTested(t *testing.T) {
	tested := maps.Clone(nodeHabits)
	maps.Copy(tested, controllerHabits)
	require.ElementsMatch(t, csitest.Habits(), slices.Collect(maps.Keys(tested)))
}
