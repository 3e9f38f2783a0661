package manager

// byName is the holders of one workload. Most workloads have one, for which a map would be an eighth of a volume's memory.
type byName struct {
	first *holder
	rest  map[string]*holder
}

func (b byName) get(name string) *holder {
	if b.first != nil && b.first.Name == name {
		return b.first
	}
	return b.rest[name]
}

func (b byName) all(yield func(*holder) bool) {
	if b.first != nil && !yield(b.first) {
		return
	}
	for _, h := range b.rest {
		if !yield(h) {
			return
		}
	}
}

// holder, index and unindex need m.mu.
func (m *Manager) holder(id Holder) *holder { return m.workloads[id.Workload].get(id.Name) }

func (m *Manager) index(h *holder) {
	h.v.holders[h.key()] = h
	b := m.workloads[h.Workload]
	switch {
	case b.first == nil:
		b.first = h
	case b.rest == nil:
		b.rest = map[string]*holder{h.Name: h}
	default:
		b.rest[h.Name] = h
	}
	m.workloads[h.Workload] = b
}

func (m *Manager) unindex(h *holder) {
	delete(h.v.holders, h.key())
	b := m.workloads[h.Workload]
	if b.first == h {
		b.first = nil
	} else {
		delete(b.rest, h.Name)
	}
	if m.workloads[h.Workload] = b; b.first == nil && len(b.rest) == 0 {
		delete(m.workloads, h.Workload)
	}
}
