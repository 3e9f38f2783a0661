package manager

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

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
	// SubPath gives the holder only that relative path within the volume. A directory that is
	// missing is made. No symlink in the volume can lead it outside.
	SubPath string
	// FSGroup, if set, is a group that must be able to read and write the volume. The driver
	// applies it if it offers to; otherwise the files are changed, unless the root matches already.
	FSGroup *int64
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
	// Overruled says that the plugin ignored ReadOnly, so the manager enforced it.
	Overruled bool `json:"overruled,omitempty"`
	// Relabel says that the plugin could not mount with the SELinux label,
	// so the container runtime should label the files, as it does for kubelet.
	Relabel bool `json:"relabel,omitempty"`
	// GroupIgnored says why the request's FSGroup was not applied, and what to do about it.
	GroupIgnored string `json:"groupIgnored,omitempty"`
}

// Holder identifies one use of a volume by a workload.
type Holder struct {
	Workload string `json:"workload"`
	Name     string `json:"name"`
}

// String returns "workload/name".
func (h Holder) String() string { return h.Workload + "/" + h.Name }

func compareHolders(a, b Holder) int {
	return cmp.Or(cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Name, b.Name))
}

// wish is a Request that has been checked, copied, and split into the volume's part and the holder's.
type wish struct {
	Holder
	key    string
	target string
	found  bool  // the target is there already
	limit  int64 // of volumes on the node, if there is one
	use    *use
	terms  terms
	given  *volume.Attachment
}

func (m *Manager) prepare(req Request) (*wish, error) {
	info := req.WorkloadInfo
	if err := cmp.Or(
		checkName("workload", req.Workload), checkName("name", req.Name),
		checkText("publish secret", volume.MaxNameSize, req.PublishSecret.Namespace, req.PublishSecret.Name),
		checkText("workload information", volume.MaxNameSize, info.Name, info.Namespace, info.UID, info.ServiceAccount),
		checkAttachment(req.Attachment), checkAccess(req),
	); err != nil {
		return nil, err
	}
	key, u, err := m.identify(req.Spec)
	if err != nil {
		return nil, err
	}
	if key == "" {
		key = digest("ephemeral", u.Plugin, req.Workload, req.Name)
		if u.Spec.Ephemeral { // the driver may serve other roots and nodes
			u.Spec.Handle = "csi-" + digest(m.cfg.NodeName, m.cfg.Root, key)
		}
	}
	w := &wish{Holder: Holder{req.Workload, req.Name}, key: key, use: u, terms: terms{
		access: access{
			ReadOnly: volume.SetUpRequest{Spec: req.Spec, ReadOnly: req.ReadOnly}.IsReadOnly(),
			HasGroup: req.FSGroup != nil, Group: *cmp.Or(req.FSGroup, new(int64)), SELinuxLabel: req.SELinuxLabel,
		},
		Secret:       cmp.Or(req.PublishSecret, req.Spec.Secrets.Publish),
		WorkloadInfo: info,
	}}
	if sub := path.Clean(req.SubPath); sub != "." {
		w.terms.SubPath = sub
	}
	w.target = path.Join(volumesDir, key, digest("target", key, w.Workload, w.Name))
	if req.Attachment != nil {
		w.given = new(*req.Attachment)
		w.given.PublishContext = maps.Clone(w.given.PublishContext)
	}
	return w, nil
}

// identify finds a spec's plugin and the volume's key, which is empty if the volume is ephemeral.
func (m *Manager) identify(spec *volume.Spec) (key string, _ *use, err error) {
	defer catchPanic(&err)
	if err := spec.Validate(); err != nil {
		return "", nil, err
	}
	spec = spec.Clone()
	plugin, err := m.plugins.FindPluginBySpec(spec)
	if err != nil {
		return "", nil, err
	}
	u := &use{Plugin: plugin.GetPluginName(), Spec: spec}
	if d, ok := plugin.(volume.Describer); ok {
		if u.Traits, err = d.Describe(spec); err != nil {
			return "", nil, volume.Refuse(hidden(spec).Error(err))
		}
	}
	switch handle := cmp.Or(u.Traits.Handle, spec.Handle); {
	case u.Traits.Ephemeral:
	case spec.Ephemeral:
		return "", nil, refusef(errors.ErrUnsupported, "plugin %q has no inline ephemeral volumes", u.Plugin)
	case handle == "":
		return "", nil, refusef(volume.ErrInvalid, "the spec has no handle: set Handle to the volume's name in driver %q", spec.Driver)
	default:
		key = volumeKey(u.Plugin, handle)
	}
	// The volume is attached and staged for every holder to come, so one holder's terms must not narrow it.
	spec.ReadOnly, spec.Secrets.Publish = spec.AccessMode == volume.ReadOnlyMany, volume.SecretRef{}
	return key, u, nil
}

func checkName(what, name string) error {
	if name == "" {
		return refusef(volume.ErrInvalid, "the %s is empty", what)
	}
	return checkText(what, volume.MaxNameSize, name)
}

func checkText(what string, limit int, texts ...string) error {
	for _, text := range texts {
		if len(text) > limit {
			return refusef(volume.ErrInvalid, "the limit for the %s is %d bytes", what, limit)
		}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return refusef(volume.ErrInvalid, "the %s must be UTF-8 text without NUL", what)
		}
	}
	return nil
}

// validLabel admits nothing that could end the quotes around a mount option.
var validLabel = regexp.MustCompile(`^(\w[\w.-]*:){2}\w[\w.-]*(:[\w.,:-]+)?$`)

func checkAccess(req Request) error {
	switch {
	case req.FSGroup != nil && (*req.FSGroup < 0 || *req.FSGroup >= math.MaxUint32):
		return refusef(volume.ErrInvalid, "%d is not a group id", *req.FSGroup)
	case len(req.SELinuxLabel) > volume.MaxNameSize || req.SELinuxLabel != "" && !validLabel.MatchString(req.SELinuxLabel):
		return refusef(volume.ErrInvalid, "an SELinux label has the form user:role:type:level")
	case req.SubPath != "" && req.Spec != nil && req.Spec.Block:
		return refusef(volume.ErrInvalid, "a block volume has no sub-path")
	case path.IsAbs(req.SubPath) || slices.Contains(strings.Split(req.SubPath[:min(len(req.SubPath), volume.MaxHandleSize)], "/"), ".."):
		return refusef(volume.ErrInvalid, `the sub-path must be relative, without ".."`)
	}
	return checkText("sub-path", volume.MaxHandleSize, req.SubPath)
}

func checkAttachment(a *volume.Attachment) error {
	if a == nil {
		return nil
	}
	var all strings.Builder
	for k, v := range a.PublishContext {
		if all.WriteString(k + v); all.Len() > volume.MaxMapSize {
			break
		}
	}
	return cmp.Or(checkText("attachment", volume.MaxHandleSize, a.NodeID, a.DevicePath),
		checkText("publish context", volume.MaxMapSize, all.String()))
}

func volumeKey(plugin, handle string) string { return digest("volume", plugin, handle) }

// digest hashes parts to 32 characters. Each part is preceded by its length, so no two lists read alike.
func digest(parts ...string) string {
	buf := make([]byte, 0, 256)
	for _, part := range parts {
		buf = append(binary.BigEndian.AppendUint32(buf, uint32(len(part))), part...)
	}
	sum := sha256.Sum256(buf)
	return hex.EncodeToString(sum[:16])
}
