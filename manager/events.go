package manager

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// EventKind is what happened.
type EventKind string

// The kinds of event.
const (
	// EventAcquired means that a holder has become ready.
	EventAcquired EventKind = "acquired"
	// EventReleased means that a holder has gone.
	EventReleased EventKind = "released"
	// EventRepaired means that a holder's path has been mounted anew. A running container
	// keeps its old mount, so the embedder should restart it.
	EventRepaired EventKind = "repaired"
	// EventBroken means that a holder's mount is gone, dead, hung or foreign, and could not be repaired.
	EventBroken EventKind = "broken"
	// EventStuck means that a teardown, repair, create, delete or expansion keeps failing, and probably needs an operator.
	EventStuck EventKind = "stuck"
)

// Event tells of a change to a holder or, if Workload is empty, to a volume that has none.
type Event struct {
	Kind     EventKind `json:"kind"`
	Time     time.Time `json:"time"`
	Driver   string    `json:"driver"`
	Handle   string    `json:"handle"`
	Workload string    `json:"workload,omitempty"`
	Name     string    `json:"name,omitempty"`
	Path     string    `json:"path,omitempty"`
	Error    string    `json:"error,omitempty"`
	// Asset and AssetKind name the volume or snapshot whose create or delete is stuck.
	Asset     string    `json:"asset,omitempty"`
	AssetKind AssetKind `json:"assetKind,omitempty"`
	// Missed counts earlier events that were dropped because the listener
	// was slow. If it is not zero, Status has what they would have told.
	Missed int `json:"missed,omitempty"`
}

// eventBuffer is how far a listener may fall behind before it loses the oldest events.
const eventBuffer = 256

// Events returns the events from now on. The channel is closed when ctx ends or the manager
// closes. A slow listener delays nothing: it loses the oldest events, and Event.Missed says so.
func (m *Manager) Events(ctx context.Context) <-chan Event {
	ch := make(chan Event, eventBuffer)
	m.locked(func() { m.listeners[ch] = true })
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.ctx, cancel)
	context.AfterFunc(ctx, func() {
		stop()
		m.locked(func() { delete(m.listeners, ch) })
		close(ch)
	})
	return ch
}

// event and emit need m.mu.
func (m *Manager) event(kind EventKind, v *vol, h *holder, err error) Event {
	e := Event{Kind: kind, Time: m.cfg.now(), Driver: v.Use.Plugin, Handle: v.Use.Spec.Handle}
	if a := v.asset; a != nil {
		e.Handle, e.Asset, e.AssetKind = a.Handle, a.Name, a.Kind
	}
	if h != nil {
		e.Workload, e.Name, e.Path = h.Workload, h.Name, m.abs(h.path())
	}
	if err != nil {
		e.Error = err.Error()
	}
	return e
}

func (m *Manager) emit(e Event) {
	for ch := range m.listeners {
		e := e
		if len(ch) == cap(ch) {
			select {
			case old := <-ch:
				e.Missed = old.Missed + 1
			default:
			}
		}
		ch <- e // there is room, as only the holder of m.mu sends
	}
}

// announce tells the listeners, the observers and the log.
func (j *job) announce(kind EventKind, h *holder, err error) {
	var e Event
	observers := j.m.observing()
	j.m.locked(func() {
		if len(j.m.listeners)+len(observers) > 0 {
			e = j.m.event(kind, j.v, h, err)
			j.m.emit(e)
		}
	})
	for _, o := range observers {
		if o.Event != nil {
			o.Event(e)
		}
	}
	level := zap.InfoLevel
	if kind != EventAcquired && kind != EventReleased {
		level = zap.WarnLevel
	}
	if entry := j.m.log.Check(level, string(kind)); entry != nil {
		entry.Write(append(j.fields(h), zap.Error(err))...)
	}
}
