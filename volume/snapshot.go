package volume

import (
	"context"
	"time"
)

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

// SnapshotLister is a plugin that lists its snapshots.
type SnapshotLister interface {
	VolumePlugin
	// ListSnapshots returns each snapshot that matches once.
	ListSnapshots(ctx context.Context, req ListSnapshotsRequest) ([]Snapshot, error)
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

// ListSnapshotsRequest is the input of ListSnapshots. Fields that are set narrow the list.
type ListSnapshotsRequest struct {
	ID string
	// Volume is a handle.
	Volume string
	Secret Secret
}
