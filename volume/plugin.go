package volume

import "context"

// VolumePlugin gives a holder access to a volume. Its methods are called concurrently
// for different volumes. One that holds resources also implements io.Closer.
type VolumePlugin interface {
	// Init does no slow I/O. It may be called again, even after Close.
	Init(host VolumeHost) error
	// GetPluginName returns a name that never changes, and is known before Init.
	GetPluginName() string
	// CanSupport reports whether spec is meant for this plugin. It does no I/O.
	CanSupport(spec *Spec) bool
	// SetUp creates req.TargetPath and makes the volume appear there.
	SetUp(ctx context.Context, req SetUpRequest) error
	// TearDown unmounts req.TargetPath and removes it.
	TearDown(ctx context.Context, req TearDownRequest) error
}

// Attachable is a plugin whose volumes are connected to a node before they are mounted.
type Attachable interface {
	VolumePlugin
	// CanAttach reports whether spec needs the step. A plugin that cannot tell returns an error.
	CanAttach(ctx context.Context, spec *Spec) (bool, error)
	// Attach connects the volume to a node.
	Attach(ctx context.Context, req AttachRequest) (Attachment, error)
	// Detach disconnects the volume from one node.
	Detach(ctx context.Context, req DetachRequest) error
}

// DeviceMountable is a plugin whose volumes are staged once per node, for all their holders.
type DeviceMountable interface {
	VolumePlugin
	// CanDeviceMount reports whether spec needs the step. A plugin that cannot tell returns an error.
	CanDeviceMount(ctx context.Context, spec *Spec) (bool, error)
	// MountDevice stages the volume at req.StagingPath. It need not mount anything there.
	MountDevice(ctx context.Context, req MountDeviceRequest) error
	// UnmountDevice undoes MountDevice. The directory is the caller's to remove.
	UnmountDevice(ctx context.Context, req UnmountDeviceRequest) error
}

// Describer is a plugin whose volumes differ from the zero [Traits], or that checks specs early.
type Describer interface {
	VolumePlugin
	// Describe refuses a spec that can never work, and gives the traits of one that can.
	// It asks no driver and touches no volume.
	Describe(spec *Spec) (Traits, error)
}

// Traits tell the caller how to treat a volume.
type Traits struct {
	// Handle, if set, is the one spelling of a handle that has several.
	Handle string `json:"-"`
	// HostPath is the place on the host that the volume exposes, if the spec chooses it. It may lead through symlinks.
	HostPath string `json:"-"`
	// Ephemeral says that the volume lives and dies with one holder: it needs
	// no handle, is never shared, and TearDown deletes its data.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Unmounted says that SetUp's target need not be a mount, or even exist.
	// A target that is a symlink needs no such declaration.
	Unmounted bool `json:"unmounted,omitempty"`
	// KeepOwnership says that the caller must not change the group or labels of the volume's files for a holder.
	KeepOwnership bool `json:"keepOwnership,omitempty"`
	// GroupIgnored, with KeepOwnership, tells a holder that asks for a group why it gets none, and the way out.
	GroupIgnored string `json:"groupIgnored,omitempty"`
	// SELinuxMount says that the plugin labels the whole volume as it mounts it, so all holders must share a label.
	SELinuxMount bool `json:"seLinuxMount,omitempty"`
	// Republish asks for SetUp to be repeated from time to time, although the target is intact.
	Republish bool `json:"republish,omitempty"`
	// TokenRequests lists the tokens that SetUp needs.
	TokenRequests []TokenRequest `json:"tokenRequests,omitempty"`
}

// Pinger is a plugin that depends on another process.
type Pinger interface {
	VolumePlugin
	// Ping reports whether that process is there and ready. It concerns no volume.
	Ping(ctx context.Context) error
}

// Interruptible is a plugin whose calls leave nothing running once their context has ended, as when it kills a mount helper.
// A release then cancels an attach, a stage or a publish that nobody wants any more, instead of waiting for its outcome.
type Interruptible interface {
	VolumePlugin
	// CanInterrupt reports whether that holds for spec. It does no I/O.
	CanInterrupt(spec *Spec) bool
}
