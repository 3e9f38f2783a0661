package csiserve

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/volume"
)

const (
	stateFile    = "csiserve.db"
	stateVersion = 1
)

// The buckets, and what names a record in each.
const (
	created   = "created"   // the handle
	attached  = "attached"  // the handle, NUL, the node
	staged    = "staged"    // the path
	published = "published" // the path
	grouped   = "grouped"   // the group snapshot's id
)

func key(bucket, name string) store.Key { return store.Key{Bucket: bucket, Name: name} }

// record is what a later call needs, and CSI does not repeat.
type record struct {
	Spec *volume.Spec `json:"spec"`
	// Volume is the one spelling of the handle.
	Volume     string            `json:"volume,omitempty"`
	Attachment volume.Attachment `json:"attachment,omitzero"`
	// Attaches and Stages say which steps a staging consists of.
	Attaches bool `json:"attaches,omitempty"`
	Stages   bool `json:"stages,omitempty"`
	// StagingPath and ReadOnly belong to a target.
	StagingPath string `json:"stagingPath,omitempty"`
	ReadOnly    bool   `json:"readOnly,omitempty"`
	Group       *group `json:"group,omitempty"`
}

// state is the records on disk, with a copy in memory.
type state struct {
	store *store.Store
	mu    sync.Mutex
	all   map[store.Key]record
}

func openState(host volume.VolumeHost, plugin string) (*state, error) {
	if err := os.MkdirAll(host.Dir, 0o700); err != nil {
		return nil, err
	}
	s, owner := &state{all: map[store.Key]record{}}, plugin
	var err error
	s.store, err = store.Open(filepath.Join(host.Dir, stateFile), store.Options{Version: stateVersion, Load: func(c store.Change) {
		var r record
		if json.Unmarshal(c.Value, &r) != nil || r.Spec == nil {
			host.Log().Warn("skipped a damaged record", slog.String("kind", c.Bucket), slog.String("name", c.Name))
			return
		}
		if s.all[c.Key] = r; r.Spec.Driver != plugin {
			owner = r.Spec.Driver
		}
	}})
	if err != nil {
		return nil, fmt.Errorf("open the driver's state: %w", err)
	}
	if owner != plugin {
		_ = s.store.Close()
		return nil, fmt.Errorf("%w: %q holds volumes of plugin %q: give each plugin its own directory", volume.ErrConflict, host.Dir, owner)
	}
	return s, nil
}

func (s *state) get(k store.Key) (record, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, ok := s.all[k]
	return r, ok
}

// of returns a volume's records in one bucket, by name.
func (s *state) of(bucket, handle string) map[string]record {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[string]record{}
	for k, r := range s.all {
		if k.Bucket == bucket && (r.Spec.Handle == handle || r.Volume == handle) {
			found[k.Name] = r
		}
	}
	return found
}

// put returns once r is on disk.
func (s *state) put(ctx context.Context, k store.Key, r record) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	r.Spec = r.Spec.Clone()
	s.mu.Lock()
	s.all[k] = r
	s.mu.Unlock()
	return s.write(ctx, store.Change{Key: k, Value: value})
}

func (s *state) forget(ctx context.Context, k store.Key) error {
	s.mu.Lock()
	delete(s.all, k)
	s.mu.Unlock()
	return s.write(ctx, store.Change{Key: k})
}

func (s *state) write(ctx context.Context, c store.Change) error {
	if err := s.store.Wait(ctx, s.store.Write(c)); err != nil {
		return fmt.Errorf("write the driver's state: %w", err)
	}
	return nil
}

// step records r and takes the step. A first try that fails is undone at once, as kubelet sends
// no inverse after an error that it takes for final. If that fails too, the record stays.
func (s *state) step(ctx context.Context, k store.Key, r record, do, undo func() error) error {
	_, repeat := s.get(k)
	err := volume.Postpone(s.put(ctx, k, r))
	if err == nil {
		err = do()
	}
	if err != nil && !repeat && (!volume.MayHaveHappened(err) || ctx.Err() == nil && undo() == nil) {
		_ = s.forget(ctx, k) // the store keeps trying
	}
	return err
}
