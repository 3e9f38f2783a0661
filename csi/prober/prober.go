// Package prober watches a folder of CSI driver sockets, and registers drivers as they come, restart and go.
//
// Give a [Prober] to a registry's Watch, and that registry to the manager. Holders outlive drivers:
// when one goes its mounts stay, and what needs it fails, retryably, until it is back.
//
// Every socket in the folder or in one of its direct subfolders counts, so kubelet's plugins/NAME/csi.sock
// does. Symlinks are followed. Other files, and names that start with a dot, are ignored. A socket
// that does not answer as a CSI node plugin is logged once, and tried again ever more slowly. Nothing is
// ever created or deleted.
//
// Of several sockets with one driver name, as during an upgrade, the newest that is served is used.
// On Linux, the prober sleeps while every socket is registered under a name of its own.
//
// For drivers at endpoints that are known already, [Follow] tells when they come back.
package prober

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/volume"
)

// Config is the input of [New]. Only Dir is required.
type Config struct {
	// Dir is the folder to watch. It need not exist yet.
	Dir string
	// Options apply to every driver. csi.WithSettingsFrom gives each its own settings.
	Options []csi.Option
	// Handshake replaces asking a socket for its CSI name, and so Options, for sockets that speak another
	// protocol. It passes the socket's plugin to register before it returns, and may tell the socket the outcome.
	// If it fails, what it registered is removed and it is called again later. The prober closes each plugin that
	// register was given. Sockets are handled concurrently, and ctx ends when this one goes.
	Handshake func(ctx context.Context, socket string, register func(volume.VolumePlugin) error) error
	// Logger defaults to silence.
	Logger *zap.Logger
	// Slog, if set, takes the log in place of Logger.
	Slog *slog.Logger
}

// Prober finds the drivers in a folder. It implements registry.Prober.
type Prober struct{ cfg Config }

// New returns a prober. It does no I/O.
func New(cfg Config) *Prober {
	cfg.Slog = logging.Slog(cfg.Slog, cfg.Logger)
	if cfg.Handshake == nil {
		cfg.Handshake = cfg.dial
	}
	return &Prober{cfg}
}

// dial does not need NodeGetInfo to work: a driver whose cloud is down can still unpublish.
func (c Config) dial(ctx context.Context, socket string, register func(volume.VolumePlugin) error) error {
	p, err := csi.Dial(ctx, socket, c.Options...)
	if err != nil {
		return err
	}
	// This asks only for the node's capabilities. A split driver's controller has the same name, and none.
	if _, err := p.CanDeviceMount(ctx, &volume.Spec{Driver: p.GetPluginName(), Handle: socket}); err != nil {
		return errors.Join(err, p.Close())
	}
	return register(p)
}

// Probe registers drivers until ctx ends, then removes and closes them and returns nil.
// It fails only at the start: if Dir cannot be a folder, or the system has no watcher to give.
func (p *Prober) Probe(ctx context.Context, register func(volume.VolumePlugin) (remove func(), err error)) error {
	dir, err := filepath.Abs(p.cfg.Dir)
	if err != nil || p.cfg.Dir == "" {
		return fmt.Errorf("%w: the prober's Dir is %q: give the absolute path of the folder of driver sockets", volume.ErrInvalid, p.cfg.Dir)
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%w: %q is not a folder: give the one that holds the drivers' sockets", volume.ErrInvalid, dir)
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %q: %w", dir, err)
	}
	defer func() { _ = watcher.Close() }()

	s := &sockets{cfg: p.cfg, register: register, known: map[string]*socket{}, rivalry: make(chan struct{}, 1)}
	defer s.workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	folder{dir, watcher}.follow(ctx, s)
	return nil
}
