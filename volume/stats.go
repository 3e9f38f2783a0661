package volume

import (
	"context"

	"github.com/volkit/volkit/mount"
)

// StatsReporter is a plugin that tells how full a volume is.
type StatsReporter interface {
	VolumePlugin
	// Stats describes a volume that is published at req.Path.
	Stats(ctx context.Context, req StatsRequest) (Stats, error)
}

// HealthReporter is a plugin that tells whether a volume is well. That is advice: nothing is torn down for it.
type HealthReporter interface {
	VolumePlugin
	// Health describes a volume that is published at req.Path.
	Health(ctx context.Context, req StatsRequest) (Health, error)
}

// StatsRequest is the input of Stats and Health.
type StatsRequest struct {
	Spec *Spec
	// Path is a target.
	Path string
	// StagingPath is empty if the volume is not staged.
	StagingPath string
}

// Stats is how full a volume is. A block volume has only Bytes.Total.
type Stats struct {
	Bytes  Amount `json:"bytes"`
	Inodes Amount `json:"inodes,omitzero"`
}

// Amount is the total, used and available of one resource. Zero may mean that it is not known.
type Amount = mount.Amount

// Health is whether a volume is well.
type Health struct {
	Abnormal bool `json:"abnormal,omitempty"`
	// Message is for people.
	Message string `json:"message,omitempty"`
}
