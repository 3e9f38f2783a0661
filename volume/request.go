package volume

import (
	"slices"
	"strconv"
)

// Attachment is the outcome of Attach. The caller keeps it and passes it to the later steps.
type Attachment struct {
	// NodeID is the node, in the driver's own terms.
	NodeID string `json:"nodeID,omitempty"`
	// DevicePath is where the volume appeared, if the plugin knows.
	DevicePath string `json:"devicePath,omitempty"`
	// PublishContext is CSI's publish_context. Its values stay out of logs and errors.
	PublishContext map[string]string `json:"publishContext,omitempty"`
	// ReadOnly says that the volume was attached so that no holder can write to it.
	ReadOnly bool `json:"readOnly,omitempty"`
}

// WorkloadInfo describes a workload to drivers that ask for it.
type WorkloadInfo struct {
	Name           string `json:"name,omitempty"`
	Namespace      string `json:"namespace,omitempty"`
	UID            string `json:"uid,omitempty"`
	ServiceAccount string `json:"serviceAccount,omitempty"`
}

// AttachRequest is the input of Attach.
type AttachRequest struct {
	Spec *Spec
	// NodeID names the node in the driver's own terms. Empty means this node.
	NodeID string
	Secret Secret
}

// DetachRequest is the input of Detach.
type DetachRequest struct {
	Spec *Spec
	// Attachment is zero if Attach's answer never arrived. An empty NodeID means this node, never all nodes.
	Attachment Attachment
	Secret     Secret
}

// MountDeviceRequest is the input of MountDevice.
type MountDeviceRequest struct {
	Spec *Spec
	// StagingPath is a directory that the caller has made.
	StagingPath string
	Attachment  Attachment
	Secret      Secret
	// NoFormat forbids making a filesystem, as the holder that needs the volume may not write.
	NoFormat bool
	// FSGroup and SELinuxLabel are as in SetUpRequest.
	FSGroup      *int64
	SELinuxLabel string
}

// MountOptions returns the spec's mount options, and the one for SELinuxLabel.
func (r MountDeviceRequest) MountOptions() []string { return withLabel(r.Spec, r.SELinuxLabel) }

func withLabel(spec *Spec, label string) []string {
	if label == "" {
		return spec.MountOptions
	}
	return append(slices.Clip(spec.MountOptions), "context="+strconv.Quote(label))
}

// UnmountDeviceRequest is the input of UnmountDevice.
type UnmountDeviceRequest struct {
	Spec        *Spec
	StagingPath string
}

// SetUpRequest is the input of SetUp.
type SetUpRequest struct {
	Spec *Spec
	// TargetPath is unique to one holder. The caller has made its parent.
	TargetPath string
	// StagingPath is empty if the volume is not staged.
	StagingPath string
	Attachment  Attachment
	// ReadOnly asks for a read-only target. Plugins use IsReadOnly, which heeds the spec too.
	ReadOnly     bool
	Secret       Secret
	WorkloadInfo WorkloadInfo
	// Tokens has one token for each of Traits.TokenRequests, by audience.
	Tokens map[string]Token
	// FSGroup is the group that must be able to use the files. It is set only for a plugin whose NodeInfo has MountGroup.
	FSGroup *int64
	// SELinuxLabel is the label to mount with. It is set only for a volume whose Traits have SELinuxMount.
	SELinuxLabel string
}

// MountOptions returns the spec's mount options, and the one for SELinuxLabel.
func (r SetUpRequest) MountOptions() []string { return withLabel(r.Spec, r.SELinuxLabel) }

// IsReadOnly reports whether the request, its spec or the access mode forbids writing.
func (r SetUpRequest) IsReadOnly() bool {
	return r.ReadOnly || r.Spec != nil && (r.Spec.ReadOnly || r.Spec.AttachReadOnly || r.Spec.AccessMode == ReadOnlyMany)
}

// TearDownRequest is the input of TearDown.
type TearDownRequest struct {
	Spec       *Spec
	TargetPath string
}
