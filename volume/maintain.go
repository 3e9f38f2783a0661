package volume

import "context"

// Maintainer is a plugin with upkeep that no step calls for, such as giving back the room of deleted files.
// node's agent and csiserve call it about once a minute. The manager does not.
type Maintainer interface {
	VolumePlugin
	// Maintain does one round. It may overlap any other call, and is cheap when there is nothing to do.
	Maintain(ctx context.Context) error
}
