package csitest_test

import (
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
)

const mib = 1 << 20

type (
	creation = csi.CreateVolumeRequest
	labels   = map[string]string
)

func (c *caller) with(change func(*csitest.Config)) { c.ok(c.d.RestartWith(change)); c.redial() }

func (c caller) groups() csi.GroupControllerClient {
	return csi.NewGroupControllerClient(dial(c.t, c.d.ControllerEndpoint()))
}

func sized(bytes int64) *csi.CapacityRange { return &csi.CapacityRange{RequiredBytes: bytes} }

func fromSnapshot(id string) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
}

func fromVolume(id string) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}}}
}

func second[T any](_ T, err error) error { return err }

func (c caller) create(req *creation) (*csi.Volume, error) {
	req.VolumeCapabilities = []*csi.VolumeCapability{c.capability}
	reply, err := c.controller.CreateVolume(c.ctx, req)
	return reply.GetVolume(), err
}

func (c caller) mustCreate(req *creation) *csi.Volume {
	c.t.Helper()
	v, err := c.create(req)
	c.ok(err)
	return v
}

// created creates a volume, publishes it, and returns its caller.
func (c caller) created(req *creation) caller {
	c.t.Helper()
	v := c.mustCreate(req)
	c.handle, c.attributes = v.GetVolumeId(), v.GetVolumeContext()
	c.staging, c.target = c.mkdir(req.GetName()+"-staging"), filepath.Join(c.m.Dir(), req.GetName()+"-target")
	c.up(3)
	return c
}

func (c caller) delete() error {
	return second(c.controller.DeleteVolume(c.ctx, &csi.DeleteVolumeRequest{VolumeId: c.handle}))
}

func (c caller) snapshot(name string) *csi.Snapshot {
	c.t.Helper()
	reply, err := c.controller.CreateSnapshot(c.ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: c.handle})
	c.ok(err)
	return reply.GetSnapshot()
}

func (c caller) deleteSnapshot(id string) error {
	return second(c.controller.DeleteSnapshot(c.ctx, &csi.DeleteSnapshotRequest{SnapshotId: id}))
}

func (c caller) group(handles ...string) (*csi.VolumeGroupSnapshot, error) {
	reply, err := c.groups().CreateVolumeGroupSnapshot(c.ctx, &csi.CreateVolumeGroupSnapshotRequest{Name: "group", SourceVolumeIds: handles})
	return reply.GetGroupSnapshot(), err
}

func (c caller) expand(bytes int64) (*csi.ControllerExpandVolumeResponse, error) {
	return c.controller.ControllerExpandVolume(c.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: c.handle, CapacityRange: sized(bytes)})
}

func (c caller) nodeExpand(bytes int64) error {
	return second(c.node.NodeExpandVolume(c.ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: c.handle, VolumePath: c.target, StagingTargetPath: c.staging, CapacityRange: sized(bytes),
	}))
}

func (c caller) modify(parameters labels) error {
	return second(c.controller.ControllerModifyVolume(c.ctx, &csi.ControllerModifyVolumeRequest{VolumeId: c.handle, MutableParameters: parameters}))
}

func (c caller) stats() (*csi.NodeGetVolumeStatsResponse, error) {
	return c.node.NodeGetVolumeStats(c.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: c.handle, VolumePath: c.target, StagingTargetPath: c.staging})
}

func (c caller) total() int {
	reply, err := c.stats()
	c.ok(err)
	return int(reply.GetUsage()[0].GetTotal())
}

// health returns the old form as it is on the wire, and the new.
func (c caller) health() (string, []*csi.VolumeHealth_VolumeHealthEntry) {
	stats, err1 := c.stats()
	reply, err2 := c.node.NodeGetVolumeHealth(c.ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: c.handle})
	c.ok(err1, err2)
	return string(stats.ProtoReflect().GetUnknown()), reply.GetVolumeHealth().GetHealthStatuses()
}

func (c caller) confirms(fsType string) bool {
	capability := mountAs(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)
	capability.GetMount().FsType = fsType
	reply, err := c.controller.ValidateVolumeCapabilities(c.ctx, &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: c.handle, VolumeContext: c.attributes, VolumeCapabilities: []*csi.VolumeCapability{capability},
	})
	require.NoError(c.t, err)
	return reply.GetConfirmed() != nil
}

func (c caller) inline() caller {
	c.handle, c.staging, c.publishContext = "inline", "", nil
	c.attributes = labels{"csi.storage.k8s.io/ephemeral": "true", "size": "small"}
	return c
}
