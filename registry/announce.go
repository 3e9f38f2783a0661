package registry

import (
	"maps"
	"slices"
)

// Announce says that the plugin of that name can work again, as when its driver has restarted. Register announces
// by itself. A manager's Run then checks that plugin's volumes, and retries what they are owed, without waiting for its next round.
func (r *VolumePluginMgr) Announce(name string) {
	r.mu.Lock()
	listeners := slices.Collect(maps.Keys(r.listeners))
	r.mu.Unlock()
	for _, listener := range listeners {
		(*listener)(name)
	}
}

// OnAnnounce calls listener, which must be quick, for each Announce until stop is called.
func (r *VolumePluginMgr) OnAnnounce(listener func(name string)) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listeners == nil {
		r.listeners = map[*func(string)]bool{}
	}
	r.listeners[&listener] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.listeners, &listener)
	}
}
