package volume

import (
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/limit"
)

// AccessMode says who may use a volume at the same time.
type AccessMode = capability.AccessMode

// The access modes, as package capability defines them.
const (
	ReadWriteOnce    = capability.ReadWriteOnce
	ReadWriteOncePod = capability.ReadWriteOncePod
	ReadOnlyMany     = capability.ReadOnlyMany
	ReadWriteMany    = capability.ReadWriteMany
)

// Limits on what a Spec may hold, in bytes. They are well above CSI's own, which real drivers exceed.
const (
	// MaxNameSize bounds each name: of a volume, driver, class, secret, workload or holder.
	MaxNameSize = 1 << 10
	// MaxHandleSize bounds a handle.
	MaxHandleSize = 4 << 10
	// MaxMapSize bounds the attributes together, the mount options together, and the topology.
	MaxMapSize = 64 << 10
)

// Spec describes a volume and how to use it. Plugins must not change one that they are given.
type Spec struct {
	// Name is for people; it is never an identity.
	Name string `json:"name,omitempty"`
	// Driver names the plugin: "volkit/nfs", "ebs.csi.aws.com".
	Driver string `json:"driver"`
	// Handle is the volume, in the driver's own terms.
	Handle string `json:"handle,omitempty"`
	// Attributes is CSI's volume_context. Its values stay out of logs and errors.
	Attributes map[string]string `json:"attributes,omitempty"`
	AccessMode AccessMode        `json:"accessMode,omitempty"`
	// Block asks for a raw device instead of a filesystem.
	Block  bool   `json:"block,omitempty"`
	FSType string `json:"fsType,omitempty"`
	// MountOptions stay out of logs and errors.
	MountOptions []string `json:"mountOptions,omitempty"`
	ReadOnly     bool     `json:"readOnly,omitempty"`
	// AttachReadOnly is a PersistentVolume's csi.readOnly: ReadOnly, and attached so too where the
	// driver can. A volume that is attached read-only admits no writer until it is released.
	AttachReadOnly bool `json:"attachReadOnly,omitempty"`
	// Ephemeral asks a CSI driver for an inline volume, made from the attributes for one holder
	// and deleted with it. The manager supplies the handle.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Class names the storage class that the volume came from, if any.
	Class string `json:"class,omitempty"`
	// Capacity is the size in bytes, or 0 if it is not known.
	Capacity int64 `json:"capacity,omitempty"`
	// Secrets names the credentials that each step needs.
	Secrets SecretRefs `json:"secrets,omitzero"`
	// Topology lists the places from which the volume is reachable; a node must have every label of one. Empty means everywhere.
	Topology []map[string]string `json:"topology,omitempty"`
}

// Clone returns a copy that shares no memory with s.
func (s *Spec) Clone() *Spec {
	c := *s
	c.Attributes = maps.Clone(s.Attributes)
	c.MountOptions = slices.Clone(s.MountOptions)
	c.Topology = slices.Clone(s.Topology)
	for i, place := range c.Topology {
		c.Topology[i] = maps.Clone(place)
	}
	return &c
}

// Validate checks what holds for every plugin: the limits, and that text is UTF-8 without NUL.
// Its error wraps ErrInvalid. Whether a handle is needed is for the plugin to say.
func (s *Spec) Validate() error {
	switch {
	case s == nil:
		return invalid("the spec is nil")
	case s.Driver == "":
		return invalid("the spec names no driver: give a plugin's name")
	case s.AccessMode > ReadWriteMany:
		return invalid("%v is not an access mode", s.AccessMode)
	case s.Capacity < 0:
		return invalid("the capacity is negative")
	}
	for _, err := range [...]error{
		checkText("name", MaxNameSize, s.Name),
		checkText("driver", MaxNameSize, s.Driver),
		checkText("class", MaxNameSize, s.Class),
		checkText("filesystem type", MaxNameSize, s.FSType),
		checkText("handle", MaxHandleSize, s.Handle),
		checkText("mount options", MaxMapSize, s.MountOptions...),
		checkMap("attributes", s.Attributes),
		checkMap("topology", s.Topology...),
	} {
		if err != nil {
			return err
		}
	}
	for _, ref := range s.Secrets.All() {
		if err := checkText("secret's name", MaxNameSize, ref.Namespace, ref.Name); err != nil {
			return err
		}
	}
	return nil
}

// invalid is verdict.Invalidf, which this package cannot import.
func invalid(format string, args ...any) error {
	return Refuse(fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...)))
}

// checkText is limit.Text as a refusal.
func checkText(what string, size int, texts ...string) error {
	if err := limit.Text(what, size, texts...); err != nil {
		return invalid("%v", err)
	}
	return nil
}

func checkMap(what string, all ...map[string]string) error {
	if len(all) > MaxMapSize {
		return invalid("the limit for the %s is %d bytes", what, MaxMapSize)
	}
	var texts []string
	for _, m := range all {
		for k, v := range m {
			if texts = append(texts, k, v); len(texts) > MaxMapSize {
				return checkText(what, MaxMapSize, texts...) // over the limit whatever the rest holds
			}
		}
	}
	return checkText(what, MaxMapSize, texts...)
}
