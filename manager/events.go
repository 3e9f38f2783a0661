package manager

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/manager/internal/retry"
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
	// EventSetAside means that something was written to a holder's path while its volume was not mounted there.
	// It has been moved out from under the mount, to the leftover that Error names.
	EventSetAside EventKind = "set-aside"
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

// log writes an entry that names what the event is about.
func (e Event) log(to *slog.Logger, level slog.Level, message string, more ...slog.Attr) {
	ctx := context.Background()
	if !to.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{slog.String("driver", e.Driver), slog.String("handle", e.Handle)}
	if e.Workload != "" {
		attrs = append(attrs, slog.String("workload", e.Workload), slog.String("name", e.Name))
	}
	if e.Asset != "" {
		attrs = append(attrs, slog.String(string(e.AssetKind), e.Asset))
	}
	to.LogAttrs(ctx, level, message, append(attrs, more...)...)
}

// eventBuffer is how far a listener may fall behind before it loses the oldest events.
const eventBuffer = 256

// Events returns the events from now on. The channel is closed when ctx ends or the manager
// closes. A slow listener delays nothing: it loses the oldest events, and Event.Missed says so.
func (m *Manager) Events(ctx context.Context) <-chan Event {
	listener := m.events.addListener()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.lifetime, cancel)
	context.AfterFunc(ctx, func() {
		stop()
		m.events.removeListener(listener)
	})
	return listener
}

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
	m.events.mu.Lock()
	defer m.events.mu.Unlock()
	m.events.observers = append(m.events.observers, o)
}

// notifier tells the listeners, the observers, the log and Run what has happened.
type notifier struct {
	log  *slog.Logger
	now  func() time.Time
	wake chan struct{} // for Run

	mu        sync.Mutex
	listeners map[chan Event]bool
	observers []Observer // only appended to, so a copy of the slice stays valid
}

func newNotifier(log *slog.Logger, now func() time.Time) *notifier {
	return &notifier{log: log, now: now, wake: make(chan struct{}, 1), listeners: map[chan Event]bool{}}
}

func (n *notifier) addListener() chan Event {
	n.mu.Lock()
	defer n.mu.Unlock()
	listener := make(chan Event, eventBuffer)
	n.listeners[listener] = true
	return listener
}

func (n *notifier) removeListener(listener chan Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.listeners, listener)
	close(listener)
}

// announce sends an event about the subject that e names. Observers are the embedder's code, so call it with no mutex held.
func (n *notifier) announce(kind EventKind, e Event, err error) {
	e.Kind = kind
	e.Time = n.now()
	if err != nil {
		e.Error = err.Error()
	}
	n.send(e)
	for _, o := range n.currentObservers() {
		if o.Event != nil {
			o.Event(e)
		}
	}
	level := slog.LevelWarn
	if kind == EventAcquired || kind == EventReleased {
		level = slog.LevelInfo
	}
	e.log(n.log, level, string(kind), logging.Error(err))
}

func (n *notifier) send(e Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for listener := range n.listeners {
		e.Missed = 0
		if len(listener) == cap(listener) {
			select {
			case dropped := <-listener:
				e.Missed = dropped.Missed + 1
			default:
			}
		}
		listener <- e // there is room, as only the holder of mu sends
	}
}

// failed follows every failure that is put on record, whether of a holder, a volume, an expansion or an asset.
func (n *notifier) failed(about Event, before, after *retry.State) {
	n.wakeRun()
	err := errors.New(after.Error)
	if !after.Repeats(before) {
		about.log(n.log, slog.LevelWarn, "attempt failed", logging.Error(err))
	}
	if after.IsStuck() && !before.IsStuck() {
		n.announce(EventStuck, about, err)
	}
}

func (n *notifier) callEnded(call Call) {
	for _, o := range n.currentObservers() {
		if o.Call != nil {
			o.Call(call)
		}
	}
}

func (n *notifier) currentObservers() []Observer {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.observers
}

// wakeRun tells Run that there may be new work.
func (n *notifier) wakeRun() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}
