package csitest_test

import (
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestProvisioningBreachesAreCaught(t *testing.T) {
	const invalid, early = codes.InvalidArgument, codes.FailedPrecondition
	type config = csitest.Config
	create := func(req *creation) func(*caller) error {
		return func(c *caller) error { return second(c.create(req)) }
	}
	placed := func(r *csi.TopologyRequirement) func(*caller) error {
		return create(&creation{Name: "v", AccessibilityRequirements: r})
	}
	restore := func(size int64) func(*caller) error {
		return func(c *caller) error {
			return second(c.create(&creation{Name: "v", CapacityRange: sized(size), VolumeContentSource: fromSnapshot(c.snapshot("s").GetSnapshotId())}))
		}
	}
	overlap := func(c *caller, method string, first, next func() error) error {
		gate := c.d.Hold(method)
		answer := inBackground(first)
		<-gate.Arrived()
		defer func() { gate.Release(); c.ok(<-answer) }()
		return next()
	}
	expand := func(c *caller) error { return second(c.expand(32 * mib)) }
	offline := func(cfg *config) { cfg.Expansion = csitest.ExpandOffline }
	cases := []struct {
		rule   string
		code   codes.Code
		steps  int
		change func(*config)
		call   func(*caller) error
	}{
		{"name is required", invalid, 0, nil, create(&creation{})},
		{"at most 128", invalid, 0, nil, create(&creation{Name: strings.Repeat("x", 129)})},
		{"control characters", invalid, 0, nil, create(&creation{Name: "a\u0085"})},
		{"not be negative", invalid, 0, nil, create(&creation{Name: "v", CapacityRange: sized(-1)})},
		{"one bound", invalid, 0, nil, create(&creation{Name: "v", CapacityRange: sized(0)})},
		{"below required_bytes", invalid, 0, nil, create(&creation{Name: "v", CapacityRange: &csi.CapacityRange{RequiredBytes: 2, LimitBytes: 1}})},
		{"parameters may hold", invalid, 0, nil, create(&creation{Name: "v", Parameters: labels{"k": strings.Repeat("x", 4096)}})},
		{"MODIFY_VOLUME", invalid, 0, func(cfg *config) { cfg.Modify = false }, create(&creation{Name: "v", MutableParameters: labels{"k": "v"}})},
		{"mutable_parameters is required", invalid, 0, nil, func(c *caller) error { return c.modify(nil) }},
		{"CLONE_VOLUME", invalid, 0, func(cfg *config) { cfg.Clone = false }, create(&creation{Name: "v", VolumeContentSource: fromVolume("data")})},
		{"CREATE_DELETE_SNAPSHOT", invalid, 0, func(cfg *config) { cfg.Snapshots, cfg.GroupSnapshots = false, false }, create(&creation{Name: "v", VolumeContentSource: fromSnapshot("s")})},
		{"must name a snapshot", invalid, 0, nil, create(&creation{Name: "v", VolumeContentSource: fromSnapshot("")})},
		{"ACCESSIBILITY", invalid, 0, func(cfg *config) { cfg.Topology = nil }, placed(&csi.TopologyRequirement{Requisite: zone("a")})},
		{"requisite or preferred", invalid, 0, nil, placed(&csi.TopologyRequirement{})},
		{"requisite too", invalid, 0, nil, placed(&csi.TopologyRequirement{Requisite: zone("a"), Preferred: zone("b")})},
		{"topology value", invalid, 0, nil, placed(&csi.TopologyRequirement{Preferred: zone("a b")})},
		{"topology keys", invalid, 0, func(cfg *config) { cfg.Topology = labels{"rack": "1"} }, placed(&csi.TopologyRequirement{Requisite: zone("a")})},
		{"ready_to_use", early, 0, func(cfg *config) { cfg.ReadyAfter = 1 }, restore(16 * mib)},
		{"no smaller", codes.OutOfRange, 0, nil, restore(mib)},
		{"still attached", early, 1, nil, (*caller).delete},
		{"still staged", early, 2, nil, (*caller).delete},
		{"still published", early, 3, nil, (*caller).delete},
		{"OFFLINE", early, 1, offline, expand},
		{"NodeStageVolume must succeed before NodeExpand", early, 1, nil, func(c *caller) error { return c.nodeExpand(mib) }},
		{"NodePublishVolume must succeed", early, 1, func(cfg *config) { cfg.Stage = false }, func(c *caller) error { return c.nodeExpand(mib) }},
		{"ControllerExpandVolume must succeed", codes.OutOfRange, 3, nil, func(c *caller) error { return c.nodeExpand(32 * mib) }},
		{"send the staging path", codes.OK, 3, nil, func(c *caller) error { c.staging = ""; return second(c.stats()) }},
		{"volume_path must be absolute", codes.NotFound, 3, nil, func(c *caller) error { c.target = "here"; return second(c.stats()) }},
		{"volume_context unchanged", codes.OK, 0, nil, func(c *caller) error {
			c.handle, c.attributes = c.mustCreate(&creation{Name: "v"}).GetVolumeId(), nil
			return c.attach()
		}},
		{"VOLUME_MOUNT_GROUP", invalid, 1, func(cfg *config) { cfg.MountGroup = false }, func(c *caller) error {
			c.capability.GetMount().VolumeMountGroup = "1"
			return c.stage()
		}},
		{"Config.Ephemeral", invalid, 0, func(cfg *config) { cfg.Ephemeral = false }, func(c *caller) error { return c.inline().publish() }},
		{"only published", invalid, 0, nil, func(c *caller) error { i := c.inline(); c.ok(i.publish()); return i.attach() }},
		{"max_entries", invalid, 0, nil, func(c *caller) error {
			return second(c.controller.ListSnapshots(c.ctx, &csi.ListSnapshotsRequest{MaxEntries: -1}))
		}},
		{"each once", invalid, 0, nil, func(c *caller) error { return second(c.group("data", "data")) }},
		{"deleting the group", invalid, 0, nil, func(c *caller) error {
			g, _ := c.group("data")
			return c.deleteSnapshot(g.GetSnapshots()[0].GetSnapshotId())
		}},
		{"list the members", invalid, 0, nil, func(c *caller) error {
			g, _ := c.group("data")
			return second(c.groups().DeleteVolumeGroupSnapshot(c.ctx, &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: g.GetGroupSnapshotId()}))
		}},
		{"answer to CreateVolume", codes.Aborted, 0, nil, func(c *caller) error {
			call := func() error { return second(c.create(&creation{Name: "v"})) }
			return overlap(c, "CreateVolume", call, call)
		}},
		{"answer to DeleteSnapshot", codes.Aborted, 0, nil, func(c *caller) error {
			id := c.snapshot("s").GetSnapshotId()
			return overlap(c, "DeleteSnapshot", func() error { return c.deleteSnapshot(id) }, func() error {
				return second(c.controller.CreateSnapshot(c.ctx, &csi.CreateSnapshotRequest{Name: "s", SourceVolumeId: "data"}))
			})
		}},
		{"answer to ControllerExpandVolume", codes.Aborted, 3, nil, func(c *caller) error {
			return overlap(c, "ControllerExpandVolume", func() error { return expand(c) }, func() error { return second(c.stats()) })
		}},
	}
	for _, tc := range cases {
		t.Run(tc.rule, func(t *testing.T) {
			t.Parallel()
			cfg := csitest.Full()
			if tc.change != nil {
				tc.change(&cfg)
			}
			c := tolerant(t, mounttest.New(t), cfg, tc.rule)
			c.up(tc.steps)
			require.NoError(t, c.d.Err())
			c.gets(tc.code, tc.call(&c))
		})
	}
}

func TestCallsNotAdvertisedAreBreaches(t *testing.T) {
	for service, methods := range map[string]string{
		"Controller":      "CreateVolume DeleteVolume ListVolumes GetCapacity CreateSnapshot DeleteSnapshot ListSnapshots ControllerExpandVolume ControllerModifyVolume",
		"GroupController": "GroupControllerGetCapabilities CreateVolumeGroupSnapshot GetVolumeGroupSnapshot DeleteVolumeGroupSnapshot",
		"Node":            "NodeExpandVolume NodeGetVolumeStats NodeGetVolumeHealth",
	} {
		for method := range strings.FieldsSeq(methods) {
			c := tolerant(t, mounttest.New(t), full, method+" broke a rule")
			c.gets(codes.Unimplemented, dial(t, c.d.Endpoint()).Invoke(c.ctx, "/csi.v1."+service+"/"+method, &emptypb.Empty{}, &emptypb.Empty{}))
		}
	}
}
