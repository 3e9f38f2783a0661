package csi_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/volume"
)

const yes, no, unknown = capability.Yes, capability.No, capability.Unknown

type features = []capability.Feature

// answers also checks that every feature has an answer with a reason.
func answers(t *testing.T, p *csi.Plugin) map[capability.Feature]capability.Answer {
	t.Helper()
	got, err := p.Capabilities(t.Context())
	require.NoError(t, err)
	require.Len(t, got.Features, len(capability.Features()))
	for _, f := range capability.Features() {
		require.NotEmpty(t, got.Features[f].Reason, f)
	}
	return got.Features
}

func unreachable(all map[capability.Feature]capability.Answer) (list features) {
	for f, a := range all {
		if a.Unreachable && a.Verdict == unknown {
			list = append(list, f)
		}
	}
	return list
}

// operations returns the calls that need f.
func (r *rig) operations(ctx context.Context, f capability.Feature) []func() error {
	p, creators := r.plugin, r.creators(ctx, "new", nil)
	from := func(source volume.Source) func() error {
		return func() error { return errOf(p.CreateVolume(ctx, r.creation("copy", 32*mib, source))) }
	}
	return map[capability.Feature][]func() error{
		capability.Create:   {creators["CreateVolume"], func() error { return p.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: r.spec}) }},
		capability.Clone:    {from(volume.Source{Volume: r.spec.Handle})},
		capability.Restore:  {from(volume.Source{Snapshot: "s"})},
		capability.List:     {func() error { return errOf(p.ListVolumes(ctx, volume.ListVolumesRequest{})) }},
		capability.Capacity: {func() error { return errOf(p.Capacity(ctx, volume.CapacityRequest{})) }},
		capability.Expand: {func() error {
			return errOf(p.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: r.spec, Size: 32 * mib}))
		}},
		capability.Modify: {func() error {
			return p.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: r.spec, MutableParameters: labels{"k": "v"}})
		}},
		capability.Snapshot:     {creators["CreateSnapshot"], func() error { return p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: "s"}) }},
		capability.SnapshotList: {func() error { return errOf(p.ListSnapshots(ctx, volume.ListSnapshotsRequest{})) }},
		capability.GroupSnapshot: {creators["CreateVolumeGroupSnapshot"], func() error {
			return p.DeleteGroupSnapshot(ctx, volume.DeleteGroupSnapshotRequest{ID: "g", Members: []string{"s"}})
		}},
	}[f]
}

func TestEachMissingCapabilityIsANoThatSendsNoCall(t *testing.T) {
	type config = csitest.Config
	for name, c := range map[string]struct {
		drop func(*config)
		lost features
	}{
		"CREATE_DELETE_VOLUME":      {func(c *config) { c.Create = false }, features{capability.Create, capability.Clone, capability.Restore}},
		"CLONE_VOLUME":              {func(c *config) { c.Clone = false }, features{capability.Clone}},
		"CREATE_DELETE_SNAPSHOT":    {func(c *config) { c.Snapshots = false }, features{capability.Snapshot, capability.Restore}},
		"LIST_SNAPSHOTS":            {func(c *config) { c.ListSnapshots = false }, features{capability.SnapshotList}},
		"LIST_VOLUMES":              {func(c *config) { c.List = false }, features{capability.List}},
		"GET_CAPACITY":              {func(c *config) { c.Capacity = 0 }, features{capability.Capacity}},
		"MODIFY_VOLUME":             {func(c *config) { c.Modify = false }, features{capability.Modify}},
		"VOLUME_GROUP_SNAPSHOT":     {func(c *config) { c.GroupSnapshots = false }, features{capability.GroupSnapshot}},
		"EXPAND_VOLUME":             {func(c *config) { c.ControllerExpand, c.NodeExpand = false, false }, features{capability.Expand, capability.ExpandOnline}},
		"PUBLISH_UNPUBLISH_VOLUME":  {func(c *config) { c.Attach = false }, features{capability.Attach}},
		"STAGE_UNSTAGE_VOLUME":      {func(c *config) { c.Stage = false }, features{capability.Stage}},
		"GET_VOLUME_STATS":          {func(c *config) { c.Stats = false }, features{capability.Stats}},
		"GET_VOLUME_HEALTH":         {func(c *config) { c.VolumeHealth, c.VolumeCondition = false, false }, features{capability.Health}},
		"ACCESSIBILITY_CONSTRAINTS": {func(c *config) { c.Topology = nil }, features{capability.Topology}},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := full()
			c.drop(&cfg)
			r := newRig(t, cfg)
			all := answers(t, r.plugin)
			for _, f := range slices.Backward(capability.Features()) { // create last, as it deletes the volume
				lost := slices.Contains(c.lost, f)
				require.Equal(t, lost, all[f].Verdict == no, "%s: %v", f, all[f])
				if lost {
					assert.Contains(t, all[f].Reason, name)
				}
				for _, operation := range r.operations(t.Context(), f) {
					before, err := len(r.Calls()), operation()
					assert.Equal(t, lost, len(r.Calls()) == before, "%s: %v", f, err)
					if lost {
						requireNoEffect(t, err, errors.ErrUnsupported)
						assert.False(t, volume.Retryable(err))
						assert.ErrorContains(t, err, name)
					}
				}
			}
		})
	}
}

func TestFullDriverLeavesUnknownOnlyWhatCSICannotSay(t *testing.T) {
	unsaid := features{capability.Block, capability.ReadOnlyMany.Feature(), capability.ReadWriteMany.Feature()}
	for _, split := range []bool{false, true} {
		cfg := full(csitest.OddCapabilities)
		cfg.Split = split
		r := newRig(t, cfg)
		for f, a := range answers(t, r.plugin) {
			assert.Equal(t, map[bool]capability.Verdict{true: unknown, false: yes}[slices.Contains(unsaid, f)], a.Verdict, f)
			assert.False(t, a.Unreachable)
		}
		got, err := r.plugin.Capabilities(t.Context())
		require.NoError(t, err)
		assert.Equal(t, [2]string{r.Name(), "1"}, [2]string{got.Name, got.Version})
	}
}

func TestAnswersThatSeveralCapabilitiesDecide(t *testing.T) {
	type config = csitest.Config
	for i, c := range []struct {
		cfg  config
		f    capability.Feature
		want capability.Verdict
	}{
		{config{ControllerExpand: true}, capability.Expand, yes},
		{config{NodeExpand: true}, capability.Expand, yes},
		{config{Expansion: csitest.ExpandOnline}, capability.ExpandOnline, no},
		{config{ControllerExpand: true, NodeExpand: true}, capability.ExpandOnline, unknown},
		{config{ControllerExpand: true, Expansion: csitest.ExpandOnline}, capability.ExpandOnline, yes},
		{config{ControllerExpand: true, Expansion: csitest.ExpandBoth}, capability.ExpandOnline, yes},
		{config{ControllerExpand: true, Expansion: csitest.ExpandOffline}, capability.ExpandOnline, no},
		{config{NodeExpand: true}, capability.ExpandOnline, yes},
		{config{VolumeCondition: true}, capability.Health, yes},
		{config{VolumeHealth: true}, capability.Health, yes},
		{config{Habits: []csitest.Habit{csitest.OddCapabilities}}, capability.Health, no}, // only the controller's retired number
		{config{Habits: []csitest.Habit{csitest.OddCapabilities}}, capability.Create, no},
		{config{}, capability.ReadWriteOncePod.Feature(), unknown},
		{config{NodeOnly: true}, capability.Create, no},
		{config{NodeOnly: true}, capability.Attach, no},
		{config{NodeOnly: true, Stage: true}, capability.Stage, yes},
	} {
		all := answers(t, newRig(t, c.cfg).plugin)
		assert.Equal(t, c.want, all[c.f].Verdict, "case %d: %v", i, all[c.f])
		assert.Empty(t, unreachable(all))
	}
	health := &oddController{caps: []pb.ControllerServiceCapability_RPC_Type{pb.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH}}
	assert.Equal(t, no, answers(t, (&oddDriver{controller: health}).plugin(t))[capability.Health].Verdict)
}

func TestServiceThatCannotBeAskedLeavesItsFeaturesUnreachable(t *testing.T) {
	cfg := full()
	cfg.Split = true
	r, absent := newRig(t, cfg), socketIn(t, "absent.sock")
	ofNode := features{capability.Stage, capability.Stats, capability.Health}
	ofController := features{capability.Create, capability.Clone, capability.Restore, capability.Attach, capability.List,
		capability.Capacity, capability.Modify, capability.Snapshot, capability.SnapshotList, capability.GroupSnapshot}

	sidecar, err := csi.Dial(t.Context(), r.ControllerEndpoint())
	require.NoError(t, err)
	defer func() { require.NoError(t, sidecar.Close()) }()
	for _, p := range []*csi.Plugin{sidecar, newPlugin(t, r.Name(), absent, csi.WithController(r.ControllerEndpoint()))} {
		all := answers(t, p)
		assert.ElementsMatch(t, ofNode, unreachable(all))
		assert.Equal(t, yes, all[capability.Snapshot].Verdict)
	}
	asked := r.Count("NodeGetCapabilities")
	answers(t, sidecar)
	assert.Equal(t, asked, r.Count("NodeGetCapabilities"))

	for reason, opts := range map[string][]csi.Option{"--csi-controller": nil, "absent.sock": {csi.WithController(absent)}} {
		r.plugin = newPlugin(t, r.Name(), r.Endpoint(), opts...)
		all := answers(t, r.plugin)
		assert.ElementsMatch(t, ofController, unreachable(all))
		for _, f := range ofController {
			assert.Contains(t, all[f].Reason, reason)
			for _, operation := range r.operations(t.Context(), f) {
				err := operation()
				requireNoEffect(t, err, volume.ErrUnavailable)
				assert.True(t, volume.Retryable(err))
			}
		}
		skips := newPlugin(t, r.Name(), r.Endpoint(), append(opts, csi.WithSettings(volume.DriverSettings{SkipAttach: true}))...)
		assert.Equal(t, no, answers(t, skips)[capability.Attach].Verdict)
	}
	assert.Empty(t, r.Calls())
}

func TestSilentServiceDoesNotHideTheOther(t *testing.T) {
	r, silent := newRig(t, full()), socketIn(t, "silent.sock")
	listener, err := net.Listen("unix", silent)
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	for f, sockets := range map[capability.Feature][2]string{capability.Stage: {r.Endpoint(), silent}, capability.Create: {silent, r.Endpoint()}} {
		p := newPlugin(t, r.Name(), sockets[0], csi.WithController(sockets[1]), csi.WithHandshakeTimeout(time.Hour))
		require.Eventually(t, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			got, err := p.Capabilities(ctx)
			return err == nil && got.Features[f].Verdict == yes && len(unreachable(got.Features)) > 0
		}, 10*time.Second, time.Millisecond)
	}
}

func TestCapabilitiesLastAsLongAsTheConnection(t *testing.T) {
	needUnix(t)
	cfg := full()
	cfg.Split = true
	r := newRig(t, cfg)
	questions := []string{"NodeGetCapabilities", "ControllerGetCapabilities", "GroupControllerGetCapabilities"}
	for _, question := range questions {
		require.NoError(t, r.plugin.Close())
		r.FailBefore(question, status.Error(codes.Internal, "not yet"))
		assert.NotEmpty(t, unreachable(answers(t, r.plugin)), question)
		assert.Empty(t, unreachable(answers(t, r.plugin)), "a failure is not remembered")
	}
	allocs := testing.AllocsPerRun(100, func() { _, _ = r.plugin.Capabilities(t.Context()) })
	assert.LessOrEqual(t, allocs, 8.0)
	for _, question := range questions {
		assert.Equal(t, len(questions)+1, r.Count(question), question)
	}

	r.Stop()
	requireNoEffect(t, errOf(r.plugin.Capabilities(t.Context())), volume.ErrUnavailable)
	require.NoError(t, r.RestartWith(func(c *csitest.Config) { c.Clone = false }))
	assert.Equal(t, no, answers(t, r.plugin)[capability.Clone].Verdict)
}

func TestPluginAnswersForAClassAsACatalogDoes(t *testing.T) {
	r, ctx := newRig(t, full()), t.Context()
	class := capability.StorageClass{Name: "fast", Provisioner: r.Name()}
	for _, snapshots := range [][]capability.SnapshotClass{nil, {{Name: "nightly", Driver: r.Name()}}} {
		catalog, err := capability.NewCatalog(r.plugin, capability.Classes{Storage: []capability.StorageClass{class}, Snapshots: snapshots, GroupSnapshots: snapshots})
		require.NoError(t, err)
		table, err := catalog.Table(ctx, class.Name)
		require.NoError(t, err)
		assert.Equal(t, snapshots != nil, table.Features[capability.GroupSnapshot].Verdict == yes)
		for f, want := range table.Features {
			got, err := r.plugin.Can(ctx, class, f, snapshots...)
			require.NoError(t, err)
			assert.Equal(t, want, got, f)
		}
	}
	requireNoEffect(t, errOf(r.plugin.Can(ctx, class, capability.Snapshot, capability.SnapshotClass{})), volume.ErrInvalid)

	foreign, err := r.plugin.Can(ctx, capability.StorageClass{Name: "slow", Provisioner: "other.example.com"}, capability.Create)
	require.NoError(t, err)
	assert.Equal(t, unknown, foreign.Verdict)
	assert.Contains(t, foreign.Reason, "other.example.com")

	r.Stop()
	require.NoError(t, r.plugin.Close())
	for f, want := range map[capability.Feature]capability.Verdict{capability.Create: unknown, capability.Expand: no} {
		got, err := r.plugin.Can(ctx, class, f)
		require.NoError(t, err)
		assert.Equal(t, want, got.Verdict, f)
		assert.Equal(t, want == unknown, got.Unreachable)
	}
}
