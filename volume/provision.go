package volume

import (
	"context"
	"time"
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
	ExpandVolume(ctx context.Context, req ExpandVolumeRequest) (Expansion, error)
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

// Snapshotter is a plugin that takes snapshots. If it is a Provisioner too, it restores them.
type Snapshotter interface {
	VolumePlugin
	// CreateSnapshot is idempotent by req.Name. It is repeated until the snapshot is ready.
	CreateSnapshot(ctx context.Context, req CreateSnapshotRequest) (Snapshot, error)
	// DeleteSnapshot succeeds for a snapshot that does not exist.
	DeleteSnapshot(ctx context.Context, req DeleteSnapshotRequest) error
}

// GroupSnapshotter is a plugin that takes snapshots of several volumes at one instant. Its rules are Snapshotter's.
type GroupSnapshotter interface {
	VolumePlugin
	// CreateGroupSnapshot returns one member for each volume.
	CreateGroupSnapshot(ctx context.Context, req CreateGroupSnapshotRequest) (GroupSnapshot, error)
	// DeleteGroupSnapshot deletes the group with its members.
	DeleteGroupSnapshot(ctx context.Context, req DeleteGroupSnapshotRequest) error
}

// VolumeLister is a plugin that lists its volumes.
type VolumeLister interface {
	VolumePlugin
	// ListVolumes returns each volume once.
	ListVolumes(ctx context.Context, req ListVolumesRequest) ([]Volume, error)
}

// SnapshotLister is a plugin that lists its snapshots.
type SnapshotLister interface {
	VolumePlugin
	// ListSnapshots returns each snapshot that matches once.
	ListSnapshots(ctx context.Context, req ListSnapshotsRequest) ([]Snapshot, error)
}

// CapacityReporter is a plugin that knows how much room it has.
type CapacityReporter interface {
	VolumePlugin
	// Capacity returns the bytes that are free for new volumes.
	Capacity(ctx context.Context, req CapacityRequest) (int64, error)
}

// NodeReporter is a plugin for which nodes differ.
type NodeReporter interface {
	VolumePlugin
	// NodeInfo describes this node. It should be cheap once it has succeeded.
	NodeInfo(ctx context.Context) (NodeInfo, error)
}

// NodeInfo is this node as a plugin sees it.
type NodeInfo struct {
	// ID is the node in the driver's own terms, if it has any.
	ID string
	// Topology is where the node is. It is empty if every volume is reachable from everywhere.
	Topology map[string]string
	// MaxVolumes is how many of the plugin's volumes the node can have at once, or 0 for no limit.
	MaxVolumes int64
	// MountGroup says that the plugin applies a holder's FSGroup itself.
	MountGroup bool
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
	Secret   Secret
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

// Expansion is the outcome of ExpandVolume.
type Expansion struct {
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

// Snapshot is a snapshot as its plugin describes it.
type Snapshot struct {
	ID string `json:"id"`
	// Volume is the handle of the volume that it was taken of.
	Volume string `json:"volume"`
	// Size is the least size of a volume restored from it, or 0 if that is not known.
	Size    int64     `json:"size,omitempty"`
	Created time.Time `json:"created,omitzero"`
	// Ready says that it can be restored.
	Ready bool `json:"ready"`
	// Group is the ID of the group snapshot with which it must be deleted, if any.
	Group string `json:"group,omitempty"`
}

// CreateSnapshotRequest is the input of CreateSnapshot.
type CreateSnapshotRequest struct {
	// Name is the key that makes the call idempotent.
	Name       string
	Spec       *Spec
	Parameters map[string]string
	Secret     Secret
}

// DeleteSnapshotRequest is the input of DeleteSnapshot.
type DeleteSnapshotRequest struct {
	ID     string
	Secret Secret
}

// GroupSnapshot is a set of snapshots taken at one instant.
type GroupSnapshot struct {
	ID      string
	Members []Snapshot
	// Ready says that every member can be restored.
	Ready bool
}

// CreateGroupSnapshotRequest is the input of CreateGroupSnapshot.
type CreateGroupSnapshotRequest struct {
	// Name is the key that makes the call idempotent.
	Name       string
	Specs      []*Spec
	Parameters map[string]string
	Secret     Secret
}

// DeleteGroupSnapshotRequest is the input of DeleteGroupSnapshot.
type DeleteGroupSnapshotRequest struct {
	ID string
	// Members lists the IDs of the group's snapshots.
	Members []string
	Secret  Secret
}

// ListVolumesRequest is the input of ListVolumes.
type ListVolumesRequest struct{}

// ListSnapshotsRequest is the input of ListSnapshots. Fields that are set narrow the list.
type ListSnapshotsRequest struct {
	ID string
	// Volume is a handle.
	Volume string
	Secret Secret
}

// CapacityRequest is the input of Capacity.
type CapacityRequest struct {
	Parameters map[string]string
	// Topology, if set, counts only what is reachable from there.
	Topology map[string]string
}
