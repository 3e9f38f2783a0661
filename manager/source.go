package manager

import (
	"context"
	"fmt"

	"github.com/volkit/volkit/volume"
)

// SnapshotSource returns the volume of a ready snapshot, or of a member of a group, as it was when that was taken.
func (m *Manager) SnapshotSource(ctx context.Context, name string) (*volume.Spec, error) {
	rec, i, err := m.restorable(ctx, name)
	if err != nil {
		return nil, failure("snapshot", fmt.Sprintf("%.128s", name), err)
	}
	return rec.Sources[i].Clone(), nil
}
