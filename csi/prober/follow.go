package prober

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/pathwatch"
	endpoints "github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/volume"
)

// FollowConfig is the input of [Follow]. Endpoints and Back are required.
type FollowConfig struct {
	// Endpoints returns those to follow, which may be anywhere and need not exist. It is asked again whenever Changed has a value.
	Endpoints func() []string
	Changed   <-chan struct{}
	// Back is given the name of a driver that has started and is ready. It is usually a registry's Announce.
	Back func(driver string)
	// Options apply to every driver.
	Options []csi.Option
}

// Follow tells when the drivers at known endpoints come back, until ctx ends. It is for those that no [Prober]
// registers. A driver that is ready when its endpoint is first followed has not been away, and is not reported.
// On Linux it sleeps while every socket is served, or absent. It fails only if the system has no watcher to give.
func Follow(ctx context.Context, cfg FollowConfig) error {
	watcher, err := pathwatch.New(settle)
	if err != nil {
		return fmt.Errorf("watch the drivers' sockets: %w", err)
	}
	defer watcher.Close()
	f := &follower{cfg: cfg}
	s := &sockets{cfg: Config{Handshake: f.greet, Slog: slog.New(slog.DiscardHandler)}, known: map[string]*socket{}}
	defer s.workers.Wait()
	var followed []string
	for {
		paths := f.paths()
		watcher.Watch(paths)
		found := listing{sockets: map[string]fs.FileInfo{}}
		for _, path := range paths {
			info, err := os.Stat(path)
			if err != nil {
				continue
			}
			found.sockets[path] = info
			if !slices.Contains(followed, path) {
				f.untried.Store(path, true)
			}
		}
		followed = paths
		s.update(ctx, found)
		if !watcher.Wait(ctx, cfg.Changed) {
			return nil
		}
	}
}

type follower struct {
	cfg FollowConfig
	// untried has the sockets that were there when they were first followed, until their first handshake.
	untried sync.Map
}

func (f *follower) paths() (paths []string) {
	for _, endpoint := range f.cfg.Endpoints() {
		if path, err := endpoints.Path(endpoint); err == nil { // the driver's plugin reports any other
			paths = append(paths, path)
		}
	}
	return paths
}

// greet is a handshake that registers nothing.
func (f *follower) greet(ctx context.Context, path string, _ func(volume.VolumePlugin) error) error {
	_, wasThere := f.untried.LoadAndDelete(path)
	p, err := csi.Dial(ctx, path, f.cfg.Options...)
	if err != nil {
		return err
	}
	defer func() { _ = p.Close() }()
	if err := p.Ping(ctx); err != nil {
		return err
	}
	if !wasThere {
		f.cfg.Back(p.GetPluginName())
	}
	return nil
}
