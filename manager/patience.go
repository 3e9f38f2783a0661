package manager

import (
	"context"
	"time"
)

// deadline is a context that the looks at the kernel share, if they begin before renewAt.
type deadline struct {
	context.Context
	cancel  context.CancelFunc // not needed: the context ends soon, or at Close
	renewAt time.Time
}

// patience returns a context that ends after ProbeTimeout, or up to a sixteenth later.
// A timer for each look would cost about as much as the look.
func (m *Manager) patience() context.Context {
	d, now := m.deadline.Load(), time.Now()
	if d == nil || !now.Before(d.renewAt) {
		d = &deadline{renewAt: now.Add(m.cfg.ProbeTimeout / 16)}
		d.Context, d.cancel = context.WithDeadline(m.ctx, d.renewAt.Add(m.cfg.ProbeTimeout))
		m.deadline.Store(d)
	}
	return d.Context
}
