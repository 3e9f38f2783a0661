package manager

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/rootdir"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

// Manager owns the volumes under one root.
type Manager struct {
	*env
	volumes     *volumeTable
	assets      *assetTable
	provisioner *provisioner

	closeOnce sync.Once
	closeErr  error
}

// env is what every part of a manager works with. Its fields never change after Open.
type env struct {
	cfg     Config // with its defaults, and Root resolved
	log     *slog.Logger
	plugins *registry.VolumePluginMgr
	catalog *capability.Catalog
	db      *record.DB
	root    kernel.Root
	events  *notifier
	drivers *driverHealth
	tasks   *taskGroup
	// boot is the id of this boot. What was mounted in another has gone.
	boot string
	// lifetime ends at Close, with ErrClosed as its cause.
	lifetime context.Context
}

// Open takes ownership of cfg.Root, creating it if need be, and loads its holders.
// It calls no driver, and mounts and unmounts nothing.
func Open(cfg Config) (*Manager, error) {
	m, err := open(cfg)
	return m, verdict.Wrap("open", cfg.Root, verdict.NoEffect(err))
}

func open(cfg Config) (*Manager, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	root, err := makeRoot(cfg.Root)
	if err != nil {
		return nil, err
	}
	cfg.Root = root
	cfg = cfg.withDefaults()
	plugins := cfg.Registry
	if plugins == nil {
		plugins = registry.New()
	}
	catalog, err := capability.NewCatalog(plugins, cfg.Classes)
	if err != nil {
		return nil, volume.Refuse(err)
	}
	db, stored, err := openState(cfg)
	if err != nil {
		return nil, err
	}
	if cfg.Registry == nil {
		if err := plugins.InitPlugins(cfg.Plugins, cfg.host()); err != nil {
			return nil, volume.Refuse(errors.Join(err, plugins.Close(), db.Close()))
		}
	}

	boot, _ := cfg.Mounter.BootID() // where there is none, each operation reports that
	tasks := newTaskGroup()
	e := &env{
		cfg:      cfg,
		log:      cfg.log(),
		plugins:  plugins,
		catalog:  catalog,
		db:       db,
		root:     kernel.Root{Context: tasks.lifetime, Dir: root, Mounter: cfg.Mounter, Timeout: cfg.ProbeTimeout},
		events:   newNotifier(cfg.log(), cfg.now),
		drivers:  &driverHealth{down: map[string]error{}},
		tasks:    tasks,
		boot:     boot,
		lifetime: tasks.lifetime,
	}
	volumes := newVolumeTable(db, cfg.now, stored)
	assets := newAssetTable(e, volumes, stored.Assets)
	return &Manager{env: e, volumes: volumes, assets: assets, provisioner: &provisioner{env: e, volumes: volumes, table: assets}}, nil
}

// makeRoot resolves the root once, so that its paths compare equal to the kernel's.
func makeRoot(root string) (string, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return "", err
	}
	if err := rootdir.Make(root); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(root)
}

func openState(cfg Config) (*record.DB, *record.Contents, error) {
	db, stored, err := record.Open(record.Config{
		Root:          cfg.Root,
		Logger:        cfg.log(),
		Rebuild:       cfg.Rebuild,
		Now:           cfg.now(),
		AllowReadOnly: cfg.AllowReadOnly,
		AroundCommit:  func(commit func() error) error { return cfg.around("commit", commit) },
	})
	switch {
	case errors.Is(err, ErrDamaged):
		err = volume.Refuse(fmt.Errorf("%w; nothing was unmounted: %w, then acquire each live holder again", err, ErrNeedsRebuild))
	case errors.Is(err, ErrVersion):
		err = volume.Refuse(err)
	case errors.Is(err, ErrLocked):
		err = fmt.Errorf("%w: close that one, or use another root", err)
	case rootdir.Failed(err):
		err = rootdir.Explain(err)
	}
	return db, stored, err
}

// Close cancels the calls in flight, records them as unknown, and gives up the root.
// It unmounts nothing: workloads keep their volumes, and the next Open carries on.
func (m *Manager) Close() error {
	m.closeOnce.Do(func() {
		if !m.tasks.close() {
			m.log.Warn("closing while a plugin ignores its cancelled context")
		}
		if m.cfg.Registry == nil {
			m.closeErr = m.plugins.Close()
		}
		m.closeErr = errors.Join(m.closeErr, m.db.Close())
	})
	return m.closeErr
}

func (e *env) closed() bool { return e.lifetime.Err() != nil }

// checkOpen says why no operation can start, if none can.
func (e *env) checkOpen(ctx context.Context) error {
	if e.closed() {
		return volume.Refuse(ErrClosed)
	}
	return volume.Postpone(ctx.Err())
}
