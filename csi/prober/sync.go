package prober

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"

	"github.com/volkit/volkit/volume"
)

// ProbeAndSync is [Prober.Probe] that also calls synced, once, when every socket that was in the folder at the start has
// been registered or has failed its first handshake. A socket that stays silent puts that off, so wait for it with a limit.
func (p *Prober) ProbeAndSync(ctx context.Context, register func(volume.VolumePlugin) (remove func(), err error), synced func()) error {
	untried, err := p.list()
	if err != nil {
		return err
	}
	synced = sync.OnceFunc(synced)
	if len(untried) == 0 {
		synced()
	}
	var mu sync.Mutex
	tried := func(socket string) (all bool) {
		mu.Lock()
		defer mu.Unlock()
		delete(untried, socket)
		return len(untried) == 0
	}
	cfg := p.cfg
	cfg.Handshake = func(ctx context.Context, socket string, register func(volume.VolumePlugin) error) error {
		err := p.cfg.Handshake(ctx, socket, register)
		if tried(socket) {
			synced()
		}
		return err
	}
	return New(cfg).Probe(ctx, register)
}

// list returns the sockets that are in the folder now, by path.
func (p *Prober) list() (map[string]fs.FileInfo, error) {
	dir, err := filepath.Abs(p.cfg.Dir)
	if err != nil {
		return nil, err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch %q: %w", dir, err)
	}
	defer func() { _ = watcher.Close() }()
	found := listing{sockets: map[string]fs.FileInfo{}}
	folder{dir, watcher}.read(&found, dir, true)
	return found.sockets, nil
}
