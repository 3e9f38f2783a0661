package manager

import "github.com/volkit/volkit/volume"

// CopiesOf returns the copies that are running for a volume's snapshots and its rollback, each with its
// Progress. It serves a caller of RotateSnapshots or Rollback, who does not know the name of what is being made.
func (m *Manager) CopiesOf(name string) []Asset {
	var running []Asset
	for _, made := range m.assets.unfinishedOf(name) {
		now, err := m.Asset(made.Kind, made.Name)
		if err == nil && now.Progress != (volume.Progress{}) {
			running = append(running, now)
		}
	}
	return running
}

// unfinishedOf returns the snapshots of a volume that are not ready, and its stand-ins.
func (t *assetTable) unfinishedOf(name string) []Asset {
	if name == "" {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var found []Asset
	for a := range t.unfinished {
		described := t.describeLocked(a)
		if a.Replaces == name || described.SourceName == name {
			found = append(found, described)
		}
	}
	return found
}
