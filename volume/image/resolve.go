package image

import (
	"context"

	"github.com/volkit/volkit/volume"
)

var _ volume.NameResolver = (*Plugin)(nil)

// ResolveName gives the id whether or not anything has it, as a delete also removes an unfinished copy. It does no I/O.
func (*Plugin) ResolveName(_ context.Context, req volume.ResolveNameRequest) (string, error) {
	if req.Snapshot {
		return snapshots.id(req.Name), nil
	}
	return volumes.id(req.Name), nil
}
