package volume

import "context"

// Finder is a plugin that can say whether a volume exists. It is what lets a volume be adopted with confidence.
type Finder interface {
	VolumePlugin
	// FindVolume gives ErrNotFound for a volume that does not exist, and errors.ErrUnsupported if there is no telling. It changes nothing.
	FindVolume(ctx context.Context, req FindVolumeRequest) (FoundVolume, error)
}

// FindVolumeRequest is the input of FindVolume.
type FindVolumeRequest struct {
	// Spec has the handle, and how the volume is meant to be used.
	Spec *Spec
	// Parameters and Secret are those with which the class would create a volume.
	Parameters map[string]string
	Secret     Secret
}

// FoundVolume is what a plugin knows of a volume. Each field may be zero, for "not known".
type FoundVolume struct {
	Volume
	// Block says that the volume can only be used as a block device, and FSType which filesystem it has.
	Block  bool
	FSType string
}

// UsageReporter is a plugin that can tell how much room a volume or snapshot really takes, whether or not it is mounted.
type UsageReporter interface {
	VolumePlugin
	// Usage is in bytes. It must be cheap, and must not wait for other calls on the volume, with which it may overlap.
	Usage(ctx context.Context, req UsageRequest) (int64, error)
}

// UsageRequest is the input of Usage. Exactly one field is set.
type UsageRequest struct {
	Spec *Spec
	// Snapshot is a snapshot's ID.
	Snapshot string
}
