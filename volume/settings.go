package volume

// DriverSettings is what a CSI driver cannot be asked: the spec of Kubernetes' CSIDriver object, and the flags of its sidecars.
// The zero value has Kubernetes' defaults.
type DriverSettings struct {
	// SkipAttach says that the driver needs no attach, whatever it advertises: attachRequired is false.
	SkipAttach bool `json:"skipAttach,omitempty"`
	// WorkloadInfo adds the workload's identity to each publish: podInfoOnMount.
	WorkloadInfo bool `json:"workloadInfo,omitempty"`
	// Ephemeral and NoPersistent say which of volumeLifecycleModes the driver has.
	Ephemeral    bool `json:"ephemeral,omitempty"`
	NoPersistent bool `json:"noPersistent,omitempty"`
	// FSGroupPolicy says when the caller changes a volume's group.
	FSGroupPolicy FSGroupPolicy `json:"fsGroupPolicy,omitempty"`
	// Republish asks for each publish to be repeated from time to time: requiresRepublish.
	Republish bool `json:"republish,omitempty"`
	// SELinuxMount says that the driver accepts the "context" mount option.
	SELinuxMount bool `json:"seLinuxMount,omitempty"`
	// TokenRequests lists the tokens that each publish needs.
	TokenRequests []TokenRequest `json:"tokenRequests,omitempty"`
	// TokensInSecret sends them among the secrets instead of the attributes: serviceAccountTokenInSecrets.
	TokensInSecret bool `json:"tokensInSecret,omitempty"`
	// CreateMetadata sends the names of each new volume and snapshot among its parameters, as the
	// sidecars' --extra-create-metadata does. A class whose parameters hold a template gets them anyway.
	CreateMetadata bool `json:"createMetadata,omitempty"`
	// DefaultFSType is the filesystem of volumes that name none, as with the provisioner sidecar's --default-fstype.
	DefaultFSType string `json:"defaultFSType,omitempty"`
}

// SettingsReporter is a plugin that has DriverSettings.
type SettingsReporter interface {
	VolumePlugin
	// Settings returns those that hold now. It does no I/O.
	Settings() DriverSettings
}

// FSGroupPolicy says when the caller may change the group of a volume's files.
type FSGroupPolicy string

// The policies, with Kubernetes' names. The zero value means FSGroupReadWriteOnceWithFSType.
const (
	// FSGroupReadWriteOnceWithFSType is for volumes that name a filesystem type and are used on one node.
	FSGroupReadWriteOnceWithFSType FSGroupPolicy = "ReadWriteOnceWithFSType"
	// FSGroupFile is always.
	FSGroupFile FSGroupPolicy = "File"
	// FSGroupNone is never.
	FSGroupNone FSGroupPolicy = "None"
)

// TokenRequest describes a token that proves a workload's identity.
type TokenRequest struct {
	Audience string `json:"audience"`
	// ExpirationSeconds is how long it should last, or 0 for the issuer's default.
	ExpirationSeconds int64 `json:"expirationSeconds,omitempty"`
}
