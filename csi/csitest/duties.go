package csitest

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// The specification's size limits, in bytes. Handles and contexts are the driver's own, so they have none here.
const (
	maxString = 128
	maxMap    = 4 << 10
)

var secretKey = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// judge returns the first of the caller's duties that a call breaks, or nil.
// Rules quote no secret, mount flag or context value.
func (d *Driver) judge(f *flight) *breach {
	if b := cmp.Or(checkAuthority(f.caller), checkOffered(f), checkFields(f), checkProvisioningFields(f)); b != nil {
		return b
	}
	if f.vol == nil {
		return d.checkCatalog(f)
	}
	switch req := f.Request.(type) {
	case *csi.ControllerPublishVolumeRequest:
		return cmp.Or(checkPersistent(f), checkControllerContext(f.vol, req.GetVolumeContext()))
	case *csi.ControllerUnpublishVolumeRequest:
		return d.checkDetach(d.life, f.vol)
	case *csi.NodeStageVolumeRequest:
		return cmp.Or(checkPersistent(f), d.checkStage(d.life, f, req))
	case *csi.NodeUnstageVolumeRequest:
		return d.checkUnstage(d.life, f)
	case *csi.NodePublishVolumeRequest:
		return d.checkPublish(d.life, f, req)
	case *csi.ValidateVolumeCapabilitiesRequest:
		if len(req.GetVolumeContext()) == 0 { // a caller that adopts the volume has none
			return nil
		}
		return checkControllerContext(f.vol, req.GetVolumeContext())
	case *csi.DeleteVolumeRequest:
		if use := d.use(d.life, f.vol); use != "" {
			return tooEarly("delete a volume only when it is out of use: it is still %s", use).toleratedIf(f.cfg.has(UnguardedTeardown))
		}
	case *csi.ControllerExpandVolumeRequest:
		if use := d.use(d.life, f.vol); use != "" && f.cfg.Expansion == ExpandOffline && req.GetCapacityRange().GetRequiredBytes() > f.vol.size.Load() {
			return tooEarly("with OFFLINE expansion, grow a volume only when it is out of use: it is still %s", use)
		}
	case *csi.NodeExpandVolumeRequest:
		return cmp.Or(checkNodeExpand(f, req), checkVolumePath(f, req.GetStagingTargetPath()))
	case *csi.NodeGetVolumeStatsRequest:
		return checkVolumePath(f, req.GetStagingTargetPath())
	}
	return nil
}

// checkAuthority refuses what HTTP/2 servers in other languages refuse, though Go's does not.
func checkAuthority(ctx context.Context) *breach {
	authority := strings.Join(metadata.ValueFromIncomingContext(ctx, ":authority"), "")
	if u, err := url.Parse("//" + authority); err != nil || authority == "" || u.Host != authority {
		return invalid("the HTTP/2 authority must be a host name such as localhost, not %q", authority)
	}
	return nil
}

func checkOffered(f *flight) *breach {
	service, c := services[f.Method], f.cfg
	controller := service == &csi.Controller_ServiceDesc || service == &csi.GroupController_ServiceDesc
	switch {
	case controller && c.NodeOnly:
		return broke(codes.Unimplemented, "call Controller only if the driver advertises CONTROLLER_SERVICE")
	case service == &csi.GroupController_ServiceDesc && !c.GroupSnapshots:
		return broke(codes.Unimplemented, "call GroupController only if the driver advertises GROUP_CONTROLLER_SERVICE")
	case f.aboutDriver():
		return nil // on either socket: asking is the only way to learn what it serves
	case !c.offers(f.Method):
		return broke(codes.Unimplemented, "send a call only if the driver advertises its capability")
	case !f.serves(controller):
		return broke(codes.Unimplemented, "send a call to the socket that serves %s", service.ServiceName)
	}
	return nil
}

func (c *Config) offers(method string) bool {
	switch method {
	case "NodePublishVolume", "NodeUnpublishVolume", "ValidateVolumeCapabilities":
		return true
	case "NodeStageVolume", "NodeUnstageVolume":
		return c.Stage
	case "ControllerPublishVolume", "ControllerUnpublishVolume":
		return c.Attach
	case "CreateVolume", "DeleteVolume":
		return c.Create
	case "ListVolumes":
		return c.List
	case "GetCapacity":
		return c.Capacity > 0
	case "CreateSnapshot", "DeleteSnapshot":
		return c.Snapshots
	case "ListSnapshots":
		return c.ListSnapshots
	case "CreateVolumeGroupSnapshot", "DeleteVolumeGroupSnapshot", "GetVolumeGroupSnapshot":
		return c.GroupSnapshots
	case "ControllerExpandVolume":
		return c.ControllerExpand
	case "NodeExpandVolume":
		return c.NodeExpand
	case "ControllerGetVolume":
		return c.GetVolume
	case "ControllerModifyVolume":
		return c.Modify
	case "NodeGetVolumeStats":
		return c.Stats || c.VolumeCondition
	case "NodeGetVolumeHealth":
		return c.VolumeHealth
	}
	return false
}

// serves says whether the call's socket serves Controller, or else Node.
func (f *flight) serves(controller bool) bool {
	return !f.cfg.Split || controller == (f.socket == controllerSocket)
}

func invalid(format string, args ...any) *breach {
	return broke(codes.InvalidArgument, format, args...)
}

func tooEarly(format string, args ...any) *breach {
	return broke(codes.FailedPrecondition, format, args...)
}

// checkFields checks what needs no knowledge of the volume.
func checkFields(f *flight) *breach {
	if _, ok := f.Request.(volumeRequest); ok && f.Handle == "" {
		return invalid("volume_id is required")
	}
	if req, ok := f.Request.(secretRequest); ok {
		if b := checkSecrets(f, req.GetSecrets()); b != nil {
			return b
		}
	}
	switch req := f.Request.(type) {
	case *csi.ControllerPublishVolumeRequest:
		if req.GetReadonly() && !f.cfg.PublishReadOnly {
			return invalid("readonly must be false unless the driver advertises PUBLISH_READONLY")
		}
		return cmp.Or(checkCapability(f.cfg, req.GetVolumeCapability(), codes.InvalidArgument), checkNode(f.cfg, req.GetNodeId()))
	case *csi.ControllerUnpublishVolumeRequest:
		if req.GetNodeId() != "" {
			return checkNode(f.cfg, req.GetNodeId())
		}
		if req.GetReason() != csi.ControllerUnpublishVolumeRequest_UNKNOWN {
			return invalid("reason may be set only with node_id")
		}
	case *csi.NodeStageVolumeRequest:
		return cmp.Or(checkPath("staging_target_path", f.Path), checkCapability(f.cfg, req.GetVolumeCapability(), codes.FailedPrecondition))
	case *csi.NodeUnstageVolumeRequest:
		return checkPath("staging_target_path", f.Path)
	case *csi.NodePublishVolumeRequest:
		if f.asksEphemeral() && f.vol == nil {
			return invalid("publish an inline volume only to a driver that takes them: see Config.Ephemeral")
		}
		b := cmp.Or(checkPath("target_path", f.Path), checkCapability(f.cfg, req.GetVolumeCapability(), codes.FailedPrecondition))
		if staging := req.GetStagingTargetPath(); staging != "" {
			return cmp.Or(b, checkPath("staging_target_path", staging))
		}
		if b == nil && f.stages() {
			return tooEarly("staging_target_path is required when the driver stages")
		}
		return b
	case *csi.NodeUnpublishVolumeRequest:
		return checkPath("target_path", f.Path)
	}
	return nil
}

// checkShort is the refusal of ShortStrings. It is no breach: the specification lets paths be longer.
func checkShort(f *flight) error {
	if !f.cfg.has(ShortStrings) {
		return nil
	}
	values := []string{f.Path}
	if r, ok := f.Request.(interface{ GetStagingTargetPath() string }); ok {
		values = append(values, r.GetStagingTargetPath())
	}
	if r, ok := f.Request.(interface{ GetVolumeContext() map[string]string }); ok {
		values = slices.AppendSeq(values, maps.Values(r.GetVolumeContext()))
	}
	if r, ok := f.Request.(interface{ GetPublishContext() map[string]string }); ok {
		values = slices.AppendSeq(values, maps.Values(r.GetPublishContext()))
	}
	if slices.ContainsFunc(values, func(s string) bool { return len(s) > maxString }) {
		return status.Errorf(codes.InvalidArgument, "a path or context value is over %d bytes", maxString)
	}
	return nil
}

func checkSecrets(f *flight, secrets map[string]string) *breach {
	size := 0
	for key, value := range secrets {
		if key == "csi.storage.k8s.io/serviceAccount.tokens" && f.Method == "NodePublishVolume" {
			continue // Kubernetes sends it, against the rule
		}
		if !secretKey.MatchString(key) {
			return invalid("a secret's key may hold only letters, digits, '-', '_' and '.'")
		}
		size += len(key) + len(value)
	}
	if size > maxMap {
		return invalid("the secrets together may hold at most %d bytes", maxMap)
	}
	return nil
}

func checkNode(cfg *Config, id string) *breach {
	switch id {
	case "":
		return invalid("node_id is required")
	case cfg.NodeID:
		return nil
	}
	return broke(codes.NotFound, "node_id must be the one that NodeGetInfo gives, %q, not %q", cfg.NodeID, id)
}

func checkPath(field, path string) *breach {
	switch {
	case path == "":
		return invalid("%s is required", field)
	case !filepath.IsAbs(path):
		return invalid("%s must be absolute, not %q", field, path)
	}
	return nil
}

func checkCapability(cfg *Config, c *csi.VolumeCapability, unsupported codes.Code) *breach {
	mode := c.GetAccessMode().GetMode()
	newMode := mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER || mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	switch {
	case c == nil:
		return invalid("volume_capability is required")
	case c.GetAccessType() == nil:
		return invalid("volume_capability must be either block or mount")
	case mode == csi.VolumeCapability_AccessMode_UNKNOWN || csi.VolumeCapability_AccessMode_Mode_name[int32(mode)] == "":
		return invalid("volume_capability needs a known access mode")
	case newMode && !cfg.MultiWriter:
		return broke(unsupported, "use the access mode %v only if the driver advertises the SINGLE_NODE_MULTI_WRITER capability", mode)
	case c.GetMount().GetVolumeMountGroup() != "" && !cfg.MountGroup:
		return invalid("set volume_mount_group only if the driver advertises VOLUME_MOUNT_GROUP")
	case len(c.GetMount().GetFsType()) > maxString:
		return invalid("fs_type may hold at most %d bytes", maxString)
	case len(strings.Join(c.GetMount().GetMountFlags(), "")) > maxMap:
		return invalid("the mount flags together may hold at most %d bytes", maxMap)
	}
	return nil
}

func checkVolumeContext(v *vol, sent map[string]string) *breach {
	if !v.ephemeral && !maps.Equal(sent, v.attributes) {
		return invalid("pass volume_context unchanged: it comes from CreateVolume, or is the Attributes of the Spec from AddVolume")
	}
	return nil
}

// checkControllerContext lets a call act that leaves out the context of a created volume, as csi-sanity's do.
func checkControllerContext(v *vol, sent map[string]string) *breach {
	if b := checkVolumeContext(v, sent); b != nil {
		return b.toleratedIf(v.request != nil && len(sent) == 0)
	}
	return nil
}

// withoutWorkload drops the keys by which Kubernetes describes a workload to a publish.
func withoutWorkload(v *vol, sent map[string]string) map[string]string {
	sent = maps.Clone(sent)
	maps.DeleteFunc(sent, func(key, _ string) bool {
		_, own := v.attributes[key]
		return !own && strings.HasPrefix(key, "csi.storage.k8s.io/")
	})
	return sent
}

func checkAttached(f *flight, sent map[string]string) *breach {
	switch {
	case f.cfg.NodeOnly, f.ephemeral():
	case !f.cfg.Attach && len(sent) > 0 && f.vol.attached == nil:
		return invalid("leave publish_context unset when the driver does not attach")
	case !f.cfg.Attach:
	case !f.vol.toldAttached:
		return tooEarly("ControllerPublishVolume must succeed before a volume is staged or published")
	case !maps.Equal(sent, f.vol.publishContext):
		return invalid("pass publish_context unchanged from the latest ControllerPublishVolume")
	}
	return nil
}

func (d *Driver) checkDetach(ctx context.Context, v *vol) *breach {
	if target := d.otherTarget(ctx, v, ""); target != nil {
		return tooEarly("unpublish every target before detaching: %q is still published", target.path)
	}
	if d.live(ctx, v.staged) {
		return tooEarly("unstage before detaching: the volume is still staged at %q", v.staged.path)
	}
	return nil
}

func (d *Driver) checkStage(ctx context.Context, f *flight, req *csi.NodeStageVolumeRequest) *breach {
	v := f.vol
	if b := cmp.Or(checkVolumeContext(v, req.GetVolumeContext()), checkAttached(f, req.GetPublishContext())); b != nil {
		return b
	}
	switch {
	case !v.staged.at(f.Path) && d.live(ctx, v.staged):
		return tooEarly("a volume has one staging path: it is staged at %q, so not also at %q", v.staged.path, f.Path)
	case d.taken(ctx, v, f.Path):
		return tooEarly("each volume needs paths of its own: another is mounted at %q", f.Path)
	case d.disk.lacksDir(ctx, f.Path):
		return tooEarly("the caller must create the staging directory %q", f.Path)
	}
	return nil
}

func (d *Driver) checkUnstage(ctx context.Context, f *flight) *breach {
	if !f.vol.staged.at(f.Path) && !f.vol.toldStaged.at(f.Path) {
		return nil
	}
	if target := d.otherTarget(ctx, f.vol, ""); target != nil {
		return tooEarly("unpublish every target before unstaging: %q is still published", target.path).toleratedIf(f.cfg.has(UnguardedTeardown))
	}
	return nil
}

func (d *Driver) checkPublish(ctx context.Context, f *flight, req *csi.NodePublishVolumeRequest) *breach {
	v, c := f.vol, req.GetVolumeCapability()
	if b := cmp.Or(checkVolumeContext(v, withoutWorkload(v, req.GetVolumeContext())), checkAttached(f, req.GetPublishContext())); b != nil {
		return b
	}
	switch staging := req.GetStagingTargetPath(); {
	case !f.stages():
	case v.toldStaged == nil:
		return tooEarly("NodeStageVolume must succeed before a volume is published").toleratedIf(f.cfg.has(BindsBareStaging))
	case v.toldStaged.path != staging:
		return tooEarly("a volume has one staging path: it is staged at %q, not at %q", v.toldStaged.path, staging)
	case v.toldStaged.boot != d.disk.boot() && !d.live(ctx, v.staged):
		return tooEarly("stage again after a reboot: the mount at %q has gone", staging).toleratedIf(f.cfg.has(BindsBareStaging))
	case (v.toldStaged.capability.GetBlock() == nil) != (c.GetBlock() == nil):
		return tooEarly("publish a volume as it was staged, either block or mount")
	case staging == f.Path:
		return invalid("the target must differ from the staging path")
	}
	switch {
	case d.taken(ctx, v, f.Path):
		return tooEarly("each volume needs paths of its own: another is mounted at %q", f.Path)
	case d.disk.lacksDir(ctx, filepath.Dir(filepath.Clean(f.Path))):
		return tooEarly("the caller must create the parent directory of the target %q", f.Path)
	case !v.tried[f.Path] && !d.wasMountPoint(f.Path) && d.disk.bare(ctx, f.Path):
		return tooEarly("the driver creates the target, the caller only its parent: %q exists already", f.Path)
	case !proto.Equal(c, v.lastPublished) && d.otherTarget(ctx, v, f.Path) != nil:
		return tooEarly("publish all targets of a volume with the same volume_capability")
	case c.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER && d.otherTarget(ctx, v, f.Path) != nil:
		return tooEarly("a SINGLE_NODE_SINGLE_WRITER volume has one target at a time")
	}
	return nil
}

// wasMountPoint says whether the driver mounted some volume at path and has not been asked to clear it.
func (d *Driver) wasMountPoint(path string) bool {
	_, ok := d.owners.Load(path)
	return ok
}
