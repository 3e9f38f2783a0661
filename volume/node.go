package volume

import (
	"context"
)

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
