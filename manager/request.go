package manager

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Request asks for a volume on behalf of one holder.
type Request struct {
	// Workload and Name identify the holder. Each is any UTF-8 text without NUL, up to volume.MaxNameSize.
	Workload string
	Name     string
	Spec     *volume.Spec
	// ReadOnly denies this holder, and no other, the right to write.
	ReadOnly bool
	// Overlay makes the holder a fork: it gets a private, writable overlayfs view of a filesystem volume, which is not copied
	// and never changes. What it writes lasts until its release. Forks and holders that can write exclude each other.
	Overlay bool
	// OverlaySize, if set, caps a fork's writes at that many bytes, from 4 MiB to 8 TiB. Past it they get ENOSPC.
	OverlaySize int64
	// ExcludeWriters makes the holder read-only, and keeps the volume from changing beneath it: it and holders that can write exclude each other.
	ExcludeWriters bool
	// SubPath gives the holder only that relative path within the volume. A directory that is
	// missing is made. No symlink in the volume can lead it outside.
	SubPath string
	// NoSuid, NoDev and NoExec put those mount flags on this holder's path, and on the mounts beneath it.
	NoSuid bool
	NoDev  bool
	NoExec bool
	// FSGroup, if set, is a group that must be able to read and write the volume. The driver
	// applies it if it offers to; otherwise the files are changed, unless the root matches already.
	// With a SubPath, only the files there are changed.
	FSGroup *int64
	// User, if set, is the one ordinary user whose processes can reach the path. A volume or sub-path that is
	// still empty is given to that user, unless it is read-only or its plugin keeps ownership, as for a host path.
	User *User
	// IDMap, if set, makes the path an ID-mapped mount for a workload in a user namespace with that map, and changes
	// no file. User and FSGroup are ids as the host sees them, so they must be within its host range.
	IDMap mount.IDMap
	// SELinuxLabel is the label that the workload runs with, such as "system_u:object_r:container_file_t:s0:c1,c2".
	SELinuxLabel string
	// WorkloadInfo goes to drivers that ask for it. Its Name and UID default to Workload.
	WorkloadInfo volume.WorkloadInfo
	// PublishSecret is this holder's own credentials. It defaults to Spec.Secrets.Publish.
	PublishSecret volume.SecretRef
	// Attachment says that a control plane has attached the volume to this node.
	// The manager then neither attaches nor detaches it.
	Attachment *volume.Attachment
}

// Mount is a volume, ready for its holder.
type Mount struct {
	// Path is what to give the workload.
	Path string `json:"path"`
	// Block says that Path is a block device.
	Block bool `json:"block,omitempty"`
	// ReadOnly says that the holder cannot write.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Overlay says that Path is a fork, and OverlaySize is its cap, if it has one.
	Overlay     bool  `json:"overlay,omitempty"`
	OverlaySize int64 `json:"overlaySize,omitempty"`
	// Overruled says that the plugin ignored ReadOnly, so the manager enforced it.
	Overruled bool `json:"overruled,omitempty"`
	// Relabel says that the plugin could not mount with the SELinux label,
	// so the container runtime should label the files, as it does for kubelet.
	Relabel bool `json:"relabel,omitempty"`
	// GroupIgnored says why the request's FSGroup was not applied, and what to do about it.
	GroupIgnored string `json:"groupIgnored,omitempty"`
	// UserIgnored says that the volume keeps its owner even if it is empty, so that the request's User may be unable to write.
	UserIgnored string `json:"userIgnored,omitempty"`
	// SecretWarning says that a repair would lack a secret that came with this call. Only package node sets it.
	SecretWarning string `json:"secretWarning,omitempty"`
}

// Holder identifies one use of a volume by a workload.
type Holder struct {
	Workload string `json:"workload"`
	Name     string `json:"name"`
}

// String returns "workload/name".
func (h Holder) String() string { return record.HolderID(h).String() }

func compareHolders(a, b Holder) int {
	return cmp.Or(cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Name, b.Name))
}

// acquireRequest is a Request that has been checked, copied, and split into the volume's part and the holder's.
type acquireRequest struct {
	id         record.HolderID
	key        string // the volume's
	target     string
	forkPath   string // or "" if it is no fork
	usage      *record.Usage
	options    record.Options
	attachment *volume.Attachment

	// What preflight has found.
	targetInPlace bool
	maxVolumes    int64 // of the plugin on this node, or 0 for no limit
}

// parseRequest does no I/O.
func (e *env) parseRequest(req Request) (*acquireRequest, error) {
	if err := validateRequest(req); err != nil {
		return nil, verdict.Invalidf("%w", err)
	}
	key, usage, err := e.identify(req.Spec)
	if err != nil {
		return nil, err
	}
	id := record.HolderID{Workload: req.Workload, Name: req.Name}
	if usage.Traits.Ephemeral {
		key = record.EphemeralKey(usage.Plugin, id)
	}
	if usage.Spec.Ephemeral { // the driver may serve other roots and nodes
		usage.Spec.Handle = "csi-" + record.Digest(e.cfg.NodeName, e.cfg.Root, key)
	}
	parsed := &acquireRequest{id: id, key: key, target: record.TargetPath(key, id), usage: usage, options: optionsOf(req)}
	if req.Overlay {
		parsed.target = record.LowerPath(key)
		parsed.forkPath = record.ForkPath(key, id)
	}
	if req.Attachment != nil {
		parsed.attachment = new(*req.Attachment)
		parsed.attachment.PublishContext = maps.Clone(req.Attachment.PublishContext)
	}
	return parsed, nil
}

func optionsOf(req Request) record.Options {
	options := record.Options{
		Secret:       cmp.Or(req.PublishSecret, req.Spec.Secrets.Publish),
		WorkloadInfo: req.WorkloadInfo,
	}
	options.ReadOnly = volume.SetUpRequest{Spec: req.Spec, ReadOnly: req.ReadOnly || req.Overlay || req.ExcludeWriters}.IsReadOnly()
	options.ExcludeWriters = req.ExcludeWriters
	options.Overlay = req.Overlay
	options.OverlaySize = req.OverlaySize
	options.SELinuxLabel = req.SELinuxLabel
	options.NoSuid = req.NoSuid
	options.NoDev = req.NoDev
	options.NoExec = req.NoExec
	options.IDMap = req.IDMap
	if req.User != nil {
		options.HasUser = true
		options.User = record.User{UID: req.User.UID, GID: -1}
		if req.User.GID != nil {
			options.User.GID = *req.User.GID
		}
	}
	if req.FSGroup != nil {
		options.HasGroup = true
		options.Group = *req.FSGroup
	}
	if subPath := path.Clean(req.SubPath); subPath != "." {
		options.SubPath = subPath
	}
	return options
}

// identify finds a spec's plugin, and returns the volume's key with a copy of the spec that all its holders can share.
// The key is empty if the volume is ephemeral.
func (e *env) identify(spec *volume.Spec) (key string, usage *record.Usage, err error) {
	defer plugincall.Recover(e.log, &err)
	if err := spec.Validate(); err != nil {
		return "", nil, err
	}
	spec = spec.Clone()
	plugin, err := e.plugins.FindPluginBySpec(spec)
	if err != nil {
		return "", nil, err
	}
	traits, err := describe(plugin, spec)
	if err != nil {
		return "", nil, err
	}
	name := plugin.GetPluginName()
	handle := cmp.Or(traits.Handle, spec.Handle)
	switch {
	case traits.Ephemeral:
	case spec.Ephemeral:
		return "", nil, verdict.Refusef(errors.ErrUnsupported, "plugin %q has no inline ephemeral volumes", name)
	case handle == "":
		return "", nil, verdict.Invalidf("the spec has no handle: give the volume's name in driver %q", spec.Driver)
	default:
		key = record.VolumeKey(name, handle)
	}
	// The volume is attached and staged for every holder to come, so one holder's options must not narrow it.
	spec.ReadOnly = spec.AccessMode == volume.ReadOnlyMany
	spec.Secrets.Publish = volume.SecretRef{}
	return key, &record.Usage{Plugin: name, Spec: spec, Traits: traits}, nil
}

func describe(plugin volume.VolumePlugin, spec *volume.Spec) (volume.Traits, error) {
	describer, ok := plugin.(volume.Describer)
	if !ok {
		return volume.Traits{}, nil
	}
	traits, err := describer.Describe(spec)
	if err != nil {
		var hidden scrub.List
		hidden.Values(spec.Attributes)
		hidden.Options(spec.MountOptions)
		return traits, volume.Refuse(hidden.Error(err))
	}
	return traits, nil
}

func validateRequest(req Request) error {
	info := req.WorkloadInfo
	return cmp.Or(
		validateName("workload", req.Workload),
		validateName("name", req.Name),
		limit.Each("publish secret", volume.MaxNameSize, req.PublishSecret.Namespace, req.PublishSecret.Name),
		limit.Each("workload information", volume.MaxNameSize, info.Name, info.Namespace, info.UID, info.ServiceAccount),
		validateAttachment(req.Attachment),
		validateAccess(req),
		validateOwnership(req),
		validateOverlay(req),
	)
}

func validateName(what, name string) error {
	if name == "" {
		return fmt.Errorf("the %s is empty", what)
	}
	return limit.Text(what, volume.MaxNameSize, name)
}

// checkName is validateName with the verdict of a refused request.
func checkName(what, name string) error {
	if err := validateName(what, name); err != nil {
		return verdict.Invalidf("%w", err)
	}
	return nil
}

// validLabel admits nothing that could end the quotes around a mount option.
var validLabel = regexp.MustCompile(`^(\w[\w.-]*:){2}\w[\w.-]*(:[\w.,:-]+)?$`)

func validateAccess(req Request) error {
	if label := req.SELinuxLabel; label != "" && (len(label) > volume.MaxNameSize || !validLabel.MatchString(label)) {
		return errors.New("an SELinux label has the form user:role:type:level")
	}
	if err := limit.Text("sub-path", volume.MaxHandleSize, req.SubPath); err != nil {
		return err
	}
	if req.SubPath != "" && req.Spec != nil && req.Spec.Block {
		return errors.New("a block volume has no sub-path")
	}
	if req.NoDev && req.Spec != nil && req.Spec.Block {
		return errors.New("a block volume cannot be opened with nodev: leave that out")
	}
	if path.IsAbs(req.SubPath) || slices.Contains(strings.Split(req.SubPath, "/"), "..") {
		return errors.New(`the sub-path must be relative, without ".."`)
	}
	return nil
}

func validateAttachment(a *volume.Attachment) error {
	if a == nil {
		return nil
	}
	var texts []string
	for key, value := range a.PublishContext {
		texts = append(texts, key, value)
	}
	return cmp.Or(
		limit.Each("attachment", volume.MaxHandleSize, a.NodeID, a.DevicePath),
		limit.Text("publish context", volume.MaxMapSize, texts...),
	)
}
