// Package mirror follows a cluster's classes and ProvisionerCapabilities, and keeps a catalog of them current.
// It is the one source of answers for the controller, the webhook and Go programs.
package mirror

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/volkit/volkit/capability"
)

// pause is the least time between two views, so that a burst of changes costs few.
const pause = 50 * time.Millisecond

// Mirror is a copy of what a cluster says about storage.
type Mirror struct {
	// Catalog is current until Start's context ends.
	Catalog *capability.Catalog

	view  atomic.Pointer[View]
	dirty chan struct{}

	mu      sync.Mutex
	objects map[key]*Object

	publishing  sync.Mutex
	subscribers []func(before, after *View)
}

// Start returns once the cluster has been read, or with the first error in reading it.
// From then on errors are logged and retried, while the last view stands.
func Start(ctx context.Context, config *rest.Config) (_ *Mirror, err error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	m := &Mirror{dirty: make(chan struct{}, 1), objects: map[key]*Object{}}
	if m.Catalog, err = capability.NewCatalog(m, capability.Classes{}); err != nil {
		return nil, err
	}
	synced := make(chan error, len(kinds))
	for _, k := range kinds {
		go (&follower{mirror: m, kind: k, synced: synced}).run(ctx, client)
	}
	for range kinds {
		select {
		case err = <-synced:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the cluster's storage classes: %w", err)
		}
	}
	if err := m.publish(); err != nil {
		return nil, err
	}
	go m.run(ctx)
	return m, nil
}

// View returns the latest view. The catalog is at least as new.
func (m *Mirror) View() *View { return m.view.Load() }

// Subscribe calls f at once, with an empty view before, and then after each change. It must not block.
func (m *Mirror) Subscribe(f func(before, after *View)) {
	m.publishing.Lock()
	defer m.publishing.Unlock()
	m.subscribers = append(m.subscribers, f)
	f(&View{}, m.View())
}

// Provisioner implements capability.Source from the probed ProvisionerCapabilities.
func (m *Mirror) Provisioner(_ context.Context, name string) (*capability.Provisioner, error) {
	return m.View().provisioner(name, time.Now())
}

func (m *Mirror) run(ctx context.Context) {
	for {
		var expiry <-chan time.Time
		if at := m.View().expires; !at.IsZero() {
			expiry = time.After(time.Until(at))
		}
		select {
		case <-ctx.Done():
			return
		case <-m.dirty:
		case <-expiry:
		}
		if err := m.publish(); err != nil {
			log.FromContext(ctx).Error(err, "Cannot update the catalog")
		}
		time.Sleep(pause)
	}
}

func (m *Mirror) publish() error {
	m.mu.Lock()
	objects := maps.Clone(m.objects)
	m.mu.Unlock()
	after, classes := newView(objects, time.Now())

	m.publishing.Lock()
	defer m.publishing.Unlock()
	if err := m.Catalog.Replace(classes); err != nil {
		return err
	}
	before := m.view.Swap(after)
	for _, f := range m.subscribers {
		f(before, after)
	}
	return nil
}

// change edits the objects, and asks for a new view if edit reports that it did something.
func (m *Mirror) change(edit func(map[key]*Object) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if edit(m.objects) {
		select {
		case m.dirty <- struct{}{}:
		default:
		}
	}
}
