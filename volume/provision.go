package volume

import (
	"context"
)

// Provisioner is a plugin that creates and deletes volumes.
type Provisioner interface {
	VolumePlugin
	// CreateVolume is idempotent by req.Name: a repeat returns the same volume.
	CreateVolume(ctx context.Context, req CreateVolumeRequest) (Volume, error)
	// DeleteVolume succeeds for a volume that does not exist.
	DeleteVolume(ctx context.Context, req DeleteVolumeRequest) error
}

// Expandable is a plugin whose volumes can grow.
type Expandable interface {
	VolumePlugin
	// ExpandVolume grows the storage to at least req.Size. It never shrinks it.
	ExpandVolume(ctx context.Context, req ExpandVolumeRequest) (ExpandVolumeResult, error)
	// NodeExpand makes a staged or published volume use the room that it has.
	// It gives ErrConflict if that has to wait until the volume is staged afresh.
	NodeExpand(ctx context.Context, req NodeExpandRequest) error
}

// Modifiable is a plugin whose volumes have parameters that can change.
type Modifiable interface {
	VolumePlugin
	// ModifyVolume sets the given parameters and leaves the others.
	ModifyVolume(ctx context.Context, req ModifyVolumeRequest) error
}

// VolumeLister is a plugin that lists its volumes.
type VolumeLister interface {
	VolumePlugin
	// ListVolumes returns each volume once.
	ListVolumes(ctx context.Context, req ListVolumesRequest) ([]Volume, error)
}

// CapacityReporter is a plugin that knows how much room it has.
type CapacityReporter interface {
	VolumePlugin
	// Capacity returns the bytes that are free for new volumes.
	Capacity(ctx context.Context, req CapacityRequest) (int64, error)
}

// Source is where a new volume's content comes from. At most one field is set.
type Source struct {
	// Snapshot is a snapshot's ID.
	Snapshot string `json:"snapshot,omitempty"`
	// Volume is a volume's handle.
	Volume string `json:"volume,omitempty"`
}

// Volume is a volume as its plugin describes it.
type Volume struct {
	Handle string `json:"handle"`
	// Size is in bytes. From CreateVolume, 0 means "as asked".
	Size       int64             `json:"size,omitempty"`
	Attributes map[string]string `json:"-"`
	// Topology lists the places from which the volume is reachable. Empty means everywhere.
	Topology []map[string]string `json:"topology,omitempty"`
	// Source confirms where the content came from.
	Source Source `json:"source,omitzero"`
}

// CreateVolumeRequest is the input of CreateVolume.
type CreateVolumeRequest struct {
	// Name is the key that makes the call idempotent.
	Name string
	// Spec says how the volume will be used, and in Capacity its least size. It has no handle yet.
	Spec              *Spec
	Parameters        map[string]string
	MutableParameters map[string]string
	Source            Source
	// Topology, if set, is where the volume must be reachable from.
	Topology map[string]string
	// AllowedTopologies, if set, are all the places where the class allows it. Topology is within one of them.
	AllowedTopologies []map[string]string
	Secret            Secret
}

// DeleteVolumeRequest is the input of DeleteVolume.
type DeleteVolumeRequest struct {
	Spec   *Spec
	Secret Secret
}

// ExpandVolumeRequest is the input of ExpandVolume.
type ExpandVolumeRequest struct {
	Spec   *Spec
	Size   int64
	Secret Secret
}

// ExpandVolumeResult is the outcome of ExpandVolume.
type ExpandVolumeResult struct {
	// Size is in bytes; 0 means "as asked".
	Size int64
	// NodeExpand says that NodeExpand has to follow.
	NodeExpand bool
}

// NodeExpandRequest is the input of NodeExpand.
type NodeExpandRequest struct {
	Spec *Spec
	// Path is a target, or the staging path.
	Path string
	// StagingPath is empty if the volume is not staged.
	StagingPath string
	Attachment  Attachment
	Size        int64
	Secret      Secret
}

// ModifyVolumeRequest is the input of ModifyVolume.
type ModifyVolumeRequest struct {
	Spec              *Spec
	MutableParameters map[string]string
	Secret            Secret
}

// ListVolumesRequest is the input of ListVolumes.
type ListVolumesRequest struct{}

// CapacityRequest is the input of Capacity.
type CapacityRequest struct {
	// Class is the name of the class whose Parameters these are, if the caller knows it.
	Class      string
	Parameters map[string]string
	// Topology, if set, counts only what is reachable from there.
	Topology map[string]string
}
