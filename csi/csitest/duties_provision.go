package csitest

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

var (
	bannedInName  = regexp.MustCompile(`[\x00-\x08\x0B\x0C\x0E-\x1F\x{7F}-\x{9F}]`)
	topologyValue = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$`)
)

// unless is the breach of a rule about fields that does not hold.
func unless(holds bool, format string, args ...any) *breach {
	if holds {
		return nil
	}
	return invalid(format, args...)
}

// checkProvisioningFields is checkFields for the calls that neither attach nor mount.
func checkProvisioningFields(f *flight) *breach {
	cfg := f.cfg
	switch req := f.Request.(type) {
	case *csi.CreateVolumeRequest:
		return cmp.Or(checkName(f.Name), checkCapabilities(cfg, req.GetVolumeCapabilities(), true), checkRange(req.GetCapacityRange()),
			checkMap("parameters", req.GetParameters()), checkMutable(cfg, req.GetMutableParameters()),
			checkSource(cfg, req.GetVolumeContentSource()), checkRequirement(cfg, req.GetAccessibilityRequirements()))
	case *csi.ValidateVolumeCapabilitiesRequest:
		return cmp.Or(checkCapabilities(cfg, req.GetVolumeCapabilities(), true), checkMap("parameters", req.GetParameters()), checkMutable(cfg, req.GetMutableParameters()))
	case *csi.GetCapacityRequest:
		return cmp.Or(checkCapabilities(cfg, req.GetVolumeCapabilities(), false), checkMap("parameters", req.GetParameters()), checkTopology(cfg, req.GetAccessibleTopology()))
	case listRequest:
		return unless(req.GetMaxEntries() >= 0, "max_entries must not be negative")
	case *csi.ControllerModifyVolumeRequest:
		return cmp.Or(unless(len(req.GetMutableParameters()) > 0, "mutable_parameters is required"), checkMutable(cfg, req.GetMutableParameters()))
	case *csi.ControllerExpandVolumeRequest:
		return cmp.Or(unless(req.GetCapacityRange() != nil, "capacity_range is required"), checkRange(req.GetCapacityRange()), checkOptional(cfg, req.GetVolumeCapability()))
	case *csi.NodeExpandVolumeRequest:
		return cmp.Or(unless(f.Path != "", "volume_path is required"), checkRange(req.GetCapacityRange()), checkOptional(cfg, req.GetVolumeCapability()))
	case *csi.NodeGetVolumeStatsRequest:
		return unless(f.Path != "", "volume_path is required")
	case *csi.NodeGetVolumeHealthRequest:
		staging := req.GetStagingTargetPath()
		return unless((f.Path == "" || filepath.IsAbs(f.Path)) && (staging == "" || filepath.IsAbs(staging)), "the volume's paths must be absolute")
	case *csi.CreateSnapshotRequest:
		return cmp.Or(checkName(f.Name), unless(f.Handle != "", "source_volume_id is required"), checkMap("parameters", req.GetParameters()),
			unless(req.GetAccessibilityRequirements() == nil, "send a snapshot's topology only if the driver advertises SNAPSHOT_ACCESSIBILITY_CONSTRAINTS"))
	case *csi.DeleteSnapshotRequest:
		return unless(f.Snapshot != "", "snapshot_id is required")
	case *csi.CreateVolumeGroupSnapshotRequest:
		ids := slices.Sorted(slices.Values(req.GetSourceVolumeIds()))
		return cmp.Or(checkName(f.Name), checkMap("parameters", req.GetParameters()),
			unless(len(ids) > 0 && ids[0] != "" && len(slices.Compact(ids)) == len(ids), "source_volume_ids must name one or more volumes, each once"))
	case *csi.GetVolumeGroupSnapshotRequest, *csi.DeleteVolumeGroupSnapshotRequest:
		return unless(f.Snapshot != "", "group_snapshot_id is required")
	}
	return nil
}

func checkName(name string) *breach {
	return cmp.Or(unless(name != "", "name is required"), unless(len(name) <= maxString, "a name may hold at most %d bytes", maxString),
		unless(!bannedInName.MatchString(name), "a name may hold no control characters but whitespace"))
}

func checkMap(field string, m map[string]string) *breach {
	size := 0
	for key, value := range m {
		size += len(key) + len(value)
	}
	return unless(size <= maxMap, "%s may hold at most %d bytes", field, maxMap)
}

func checkMutable(cfg *Config, m map[string]string) *breach {
	return cmp.Or(unless(len(m) == 0 || cfg.Modify, "send mutable_parameters only if the driver advertises MODIFY_VOLUME"), checkMap("mutable_parameters", m))
}

func checkCapabilities(cfg *Config, list []*csi.VolumeCapability, required bool) *breach {
	b := unless(len(list) > 0 || !required, "volume_capabilities is required")
	for _, c := range list {
		b = cmp.Or(b, checkCapability(cfg, c, codes.InvalidArgument))
	}
	return b
}

func checkOptional(cfg *Config, c *csi.VolumeCapability) *breach {
	if c == nil {
		return nil
	}
	return checkCapability(cfg, c, codes.InvalidArgument)
}

func checkRange(r *csi.CapacityRange) *breach {
	required, limit := r.GetRequiredBytes(), r.GetLimitBytes()
	return cmp.Or(unless(required >= 0 && limit >= 0, "a capacity range must not be negative"),
		unless(r == nil || required > 0 || limit > 0, "a capacity range needs at least one bound"),
		unless(!exceeds(required, r), "limit_bytes must not be below required_bytes"))
}

func checkSource(cfg *Config, source *csi.VolumeContentSource) *breach {
	switch {
	case source == nil:
		return nil
	case source.GetSnapshot().GetSnapshotId() != "":
		return unless(cfg.Snapshots || cfg.GroupSnapshots, "restore a snapshot only if the driver advertises CREATE_DELETE_SNAPSHOT")
	case source.GetVolume().GetVolumeId() != "":
		return unless(cfg.Clone, "clone a volume only if the driver advertises CLONE_VOLUME")
	}
	return invalid("a content source must name a snapshot or a volume")
}

func checkRequirement(cfg *Config, r *csi.TopologyRequirement) *breach {
	requisite, preferred := r.GetRequisite(), r.GetPreferred()
	b := unless(r == nil || len(requisite)+len(preferred) > 0, "a topology requirement needs requisite or preferred")
	for _, t := range slices.Concat(requisite, preferred) {
		listed := len(requisite) == 0 || slices.ContainsFunc(requisite, func(other *csi.Topology) bool { return proto.Equal(t, other) })
		b = cmp.Or(b, checkTopology(cfg, t), unless(listed, "each preferred topology must be requisite too"))
	}
	return b
}

func checkTopology(cfg *Config, t *csi.Topology) *breach {
	b := unless(t == nil || len(cfg.Topology) > 0, "send topology only if the driver advertises VOLUME_ACCESSIBILITY_CONSTRAINTS")
	for key, value := range t.GetSegments() {
		_, known := cfg.Topology[key]
		b = cmp.Or(b, unless(known, "use only the topology keys that NodeGetInfo gives, not %q", key),
			unless(topologyValue.MatchString(value), "a topology value is at most 63 letters and digits, with '-', '_' and '.' inside"))
	}
	return b
}

// checkCatalog checks a call against the snapshots and groups that exist.
func (d *Driver) checkCatalog(f *flight) *breach {
	d.catalog.Lock()
	defer d.catalog.Unlock()
	switch req := f.Request.(type) {
	case *csi.CreateVolumeRequest:
		r := req.GetCapacityRange()
		switch from := d.snapshots[req.GetVolumeContentSource().GetSnapshot().GetSnapshotId()]; {
		case from == nil:
		case !from.Ready:
			return tooEarly("restore a snapshot only once it is ready_to_use")
		case cmp.Or(r.GetRequiredBytes(), r.GetLimitBytes(), from.Size) < from.Size:
			return broke(codes.OutOfRange, "a restored volume must be no smaller than its snapshot, of %d bytes", from.Size)
		}
	case *csi.DeleteSnapshotRequest:
		s := d.snapshots[f.Snapshot]
		return unless(s == nil || s.Group == "", "delete a member of a group snapshot only by deleting the group")
	case interface{ GetSnapshotIds() []string }:
		g := d.groups[f.Snapshot]
		return unless(g == nil || f.cfg.has(OmitsMember) || g.matches(req.GetSnapshotIds(), func(m *snapshot) string { return m.ID }), "snapshot_ids must list the members of the group")
	}
	return nil
}

// use says how v is in use, if it is.
func (d *Driver) use(ctx context.Context, v *vol) string {
	switch {
	case d.otherTarget(ctx, v, "") != nil:
		return "published"
	case d.live(ctx, v.staged):
		return "staged"
	case v.attached != nil:
		return "attached"
	}
	return ""
}

func checkPersistent(f *flight) *breach {
	return unless(!f.ephemeral(), "an inline volume is only published, never attached or staged")
}

func checkNodeExpand(f *flight, req *csi.NodeExpandVolumeRequest) *breach {
	switch v := f.vol; {
	case f.stages() && v.toldStaged == nil:
		return tooEarly("NodeStageVolume must succeed before NodeExpandVolume")
	case !f.stages() && v.publishes[f.Path] == 0:
		return tooEarly("without staging, NodePublishVolume must succeed before NodeExpandVolume")
	case f.cfg.ControllerExpand && !f.cfg.NodeOnly && !f.cfg.has(FakeExpansion) && req.GetCapacityRange().GetRequiredBytes() > v.size.Load():
		return broke(codes.OutOfRange, "ControllerExpandVolume must succeed before NodeExpandVolume: the volume has %d bytes", v.size.Load())
	}
	return nil
}

// checkVolumePath checks the paths of stats and expansion.
func checkVolumePath(f *flight, staging string) *breach {
	switch told := f.vol.toldStaged; {
	case !filepath.IsAbs(f.Path):
		return broke(codes.NotFound, "volume_path must be absolute, not %q", f.Path)
	case !f.stages():
		return unless(staging == "", "leave staging_target_path empty when the volume is not staged")
	case told != nil && told.path != staging:
		return invalid("send the staging path, %q, with stats and expansion too", told.path).toleratedIf(staging == "")
	}
	return nil
}
