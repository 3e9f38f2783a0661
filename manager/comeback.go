package manager

// comeback is Run's answer to a plugin that can work again. Its mounts may have died with its driver,
// and what has failed for want of it need not sit out a backoff.
type comeback struct{ m *Manager }

func (c comeback) announced(plugin string) {
	m := c.m
	m.drivers.set(plugin, nil)
	m.volumes.each(func(v *volumeEntry) {
		if hasRecord(v) && v.Usage.Plugin == plugin {
			v.suspect = true
		}
	})
	m.assets.endBackoffs(plugin)
	m.events.wakeRun()
}

// clearSuspicion comes before the check, so that a restart in the middle of that brings another.
func (op *operation) clearSuspicion() {
	op.table.mu.Lock()
	defer op.table.mu.Unlock()
	op.volume.suspect = false
}

func (t *assetTable) endBackoffs(plugin string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for a := range t.unfinished {
		if a.Plugin == plugin {
			a.Retry = a.Retry.Due()
		}
	}
}
