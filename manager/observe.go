package manager

import (
	"slices"
	"time"
)

// Observer is told what a manager does as it happens, for metrics and traces. Its functions are
// called concurrently and hold up the work, so they must be quick. Either may be nil.
type Observer struct {
	Call  func(Call)
	Event func(Event)
}

// Call is a call to a plugin that has returned.
type Call struct {
	Driver string
	// Step is a word such as "attach", "stage", "publish", "unpublish" or "create".
	Step     string
	Duration time.Duration
	Err      error
}

// Observe adds an observer for the life of the manager.
func (m *Manager) Observe(o Observer) {
	m.locked(func() { m.observers.Store(new(append(slices.Clone(m.observing()), o))) })
}

func (m *Manager) observing() []Observer {
	if list := m.observers.Load(); list != nil {
		return *list
	}
	return nil
}
