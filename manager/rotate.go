package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
)

// Rotation is the outcome of RotateSnapshots.
type Rotation struct {
	// Asset is the new snapshot.
	Asset
	// Deleted names the snapshots that have gone, oldest first.
	Deleted []string `json:"deleted,omitempty"`
}

// RotateSnapshots takes a snapshot of req.Volume and waits until it is ready. It then deletes the oldest of those that it took of that
// volume, leaving keep. req has no Name: each is named by the volume and the time in UTC. One that was named or renamed by hand is never deleted.
func (m *Manager) RotateSnapshots(ctx context.Context, req SnapshotRequest, keep int) (Rotation, error) {
	switch {
	case keep < 1:
		return Rotation{}, opError("snapshot", specName(req.Volume), verdict.Invalidf("keep at least one snapshot"))
	case req.Volume == nil || req.Name != "" || len(req.Group) > 0:
		return Rotation{}, opError("snapshot", specName(req.Volume), verdict.Invalidf("give one volume, and no name: the snapshot is named by its time"))
	}
	req.Name = m.assets.timedName(specName(req.Volume))
	if _, err := m.createSnapshot(ctx, req, true); err != nil {
		return Rotation{}, err
	}
	made, err := m.WaitSnapshot(ctx, req.Name)
	if err != nil {
		return Rotation{}, err
	}
	rotation := Rotation{Asset: made}
	var errs []error
	for _, a := range m.assets.rotatedOut(req.Name, keep) {
		err := m.provisioner.delete(ctx, a, deleteRotated)
		now := m.assets.read(a)
		switch {
		case err != nil:
			errs = append(errs, opError("delete snapshot", now.Name, err))
		case now.gone:
			rotation.Deleted = append(rotation.Deleted, now.Name)
		}
	}
	return rotation, verdict.HadEffect(errors.Join(errs...))
}

// timedName returns a name that no snapshot has, and that it never returns twice.
func (t *assetTable) timedName(volumeName string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	stem := fmt.Sprintf("%.128s", strings.ReplaceAll(volumeName, "/", "-"))
	at := t.cfg.now().UTC().Truncate(time.Millisecond)
	for {
		name := stem + at.Format("-20060102-150405.000")
		if at.After(t.lastTimedName) && t.assets[record.AssetName(record.KindSnapshot, name)] == nil {
			t.lastTimedName = at
			return name
		}
		at = at.Add(time.Millisecond)
		if at.Before(t.lastTimedName) { // the clock was set back
			at = t.lastTimedName
		}
	}
}

// rotatedOut returns the snapshots that the one just taken pushes out, oldest first. Only those that are ready count as kept.
func (t *assetTable) rotatedOut(newest string, keep int) []*asset {
	t.mu.Lock()
	defer t.mu.Unlock()
	made := t.assets[record.AssetName(record.KindSnapshot, newest)]
	if made == nil || len(made.SourceKeys) == 0 {
		return nil
	}
	keys := made.SourceKeys
	if source := t.byLineage[keys[0]]; source != nil {
		keys = source.VolumeKeys()
	}
	now := t.cfg.now()
	kept := 1 // the newest, whatever the clock says of it
	var out []*asset
	for _, a := range slices.Backward(t.snapshotsOfLocked(keys)) {
		switch {
		case a == made || !a.Rotated:
		case compareAges(a, made) > 0 && !a.CreatedAt().After(now):
			// An overlapping rotation took it, and the two must not delete each other's. One from the future predates a change of the clock.
		case kept >= keep:
			out = append(out, a)
		case a.Phase == record.Ready:
			kept++
		}
	}
	slices.Reverse(out)
	return out
}
