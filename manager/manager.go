package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

// Config is the input of Open. Only Root is required.
type Config struct {
	// Root holds the state and every mount point. Drivers must see it at the same path.
	// Within 48 bytes, it keeps paths within the 128 that every CSI driver must accept.
	Root string
	// Plugins are initialised by Open and closed by Close. If one fails, so does Open.
	Plugins []volume.VolumePlugin
	// Registry replaces Plugins. It is neither initialised again nor closed.
	Registry *registry.VolumePluginMgr
	// Mounter defaults to the kernel's.
	Mounter mount.Mounter
	// Secrets resolves the references in specs and requests.
	Secrets volume.SecretResolver
	// Classes are what Create can make, and what operations are checked against. Manager.Catalog can replace them.
	Classes capability.Classes
	// CreateMetadata adds the names of a volume or snapshot to its parameters, under the keys that
	// Kubernetes' --extra-create-metadata uses. Some drivers need them, and some refuse them.
	CreateMetadata bool
	// Tokens issues the tokens that a driver's settings ask for, before each publish.
	Tokens func(ctx context.Context, workload volume.WorkloadInfo, req volume.TokenRequest) (volume.Token, error)
	// NodeName defaults to the host name.
	NodeName string
	// NodeLabels say where this node is, for keys of a volume's topology that its driver does not report.
	NodeLabels map[string]string
	// Logger defaults to silence.
	Logger *zap.Logger
	// StepTimeout bounds each call to a plugin, whatever the caller's context says. The default is 2 minutes.
	StepTimeout time.Duration
	// ProbeTimeout is how long a mount may take to answer before it counts as hung, which
	// can be noticed up to a sixteenth later. The default is 3 seconds.
	ProbeTimeout time.Duration
	// GracePeriod is how long an Acquire whose outcome is unknown waits for
	// a repeat before Reconcile undoes it. The default is 5 minutes.
	GracePeriod time.Duration
	// Rebuild is the way back from ErrDamaged: Open sets a damaged state file aside, or accepts
	// a missing one, and restores the created volumes and snapshots from their second copies.
	// Acquiring each live holder again then adopts its mount. A sound file is opened as usual.
	Rebuild bool
	// AllowReadOnly lets Open succeed on a root whose filesystem is read-only. Status and Audit then answer,
	// and a release unmounts, but whatever has to be recorded fails until the root is opened again.
	AllowReadOnly bool

	// For tests: the clock, and a wrapper of each "commit" and each call to a plugin.
	now    func() time.Time
	around func(what string, do func() error) error
}

// Manager owns the volumes under one root.
type Manager struct {
	cfg     Config // with its defaults, and Root resolved
	log     *zap.Logger
	plugins *registry.VolumePluginMgr
	catalog *capability.Catalog
	store   *store.Store
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	jobs    sync.WaitGroup
	wake    chan struct{} // for Run

	deadline  atomic.Pointer[deadline]
	observers atomic.Pointer[[]Observer]
	closeOnce sync.Once
	closeErr  error

	mu         sync.Mutex // guards memory alone: it never spans I/O or a plugin's code
	volumes    map[string]*vol
	workloads  map[string]byName
	assets     map[string]*asset // by assetName
	unfinished map[*asset]bool   // those that are not ready
	owners     map[string]*asset // created volumes, by volume key
	leftovers  map[string]bool   // paths, relative to the root
	dismissed  uint64            // ticket of the last intent to release
	serial     uint64            // the last that a volume was given
	tick       uint64            // orders acquires against a Prune
	listeners  map[chan Event]bool
	// unreachable has the last Ping's error for each plugin that has not answered since.
	unreachable map[string]string
}

// closeGrace is how long Close lets cancelled calls return. Any that ignore their
// context are left behind, which is safe as the state on disk has them in doubt.
const closeGrace = time.Second

// Open takes ownership of cfg.Root, creating it if need be, and loads its holders.
// It calls no driver, and mounts and unmounts nothing.
func Open(cfg Config) (_ *Manager, err error) {
	defer func() { err = failure("open", cfg.Root, harmless(err)) }()
	switch {
	case cfg.Root == "":
		return nil, refusef(volume.ErrInvalid, "set Config.Root to a directory for the state and mount points")
	case cfg.Registry != nil && len(cfg.Plugins) > 0:
		return nil, refusef(volume.ErrInvalid, "set Config.Plugins or Config.Registry, not both")
	case cfg.StepTimeout < 0 || cfg.ProbeTimeout < 0 || cfg.GracePeriod < 0:
		return nil, refusef(volume.ErrInvalid, "a duration in Config is negative")
	}
	root, err := makeRoot(cfg.Root)
	if err != nil {
		return nil, err
	}
	host := volume.VolumeHost{NodeName: cfg.NodeName, Mounter: cfg.Mounter, Logger: cfg.Logger, Dir: filepath.Join(root, "plugins")}.WithDefaults()
	cfg.Root, cfg.NodeName, cfg.Mounter = root, host.NodeName, host.Mounter
	cfg.StepTimeout = cmp.Or(cfg.StepTimeout, 2*time.Minute)
	cfg.ProbeTimeout = cmp.Or(cfg.ProbeTimeout, 3*time.Second)
	cfg.GracePeriod = cmp.Or(cfg.GracePeriod, 5*time.Minute)
	if cfg.now == nil {
		cfg.now = time.Now
	}
	if cfg.around == nil {
		cfg.around = func(_ string, do func() error) error { return do() }
	}

	m := &Manager{
		cfg: cfg, log: host.Logger, plugins: cfg.Registry,
		wake: make(chan struct{}, 1), listeners: map[chan Event]bool{}, unreachable: map[string]string{},
	}
	if m.plugins == nil {
		m.plugins = registry.New()
	}
	if m.catalog, err = capability.NewCatalog(m.plugins, cfg.Classes); err != nil {
		return nil, volume.Refuse(err)
	}
	if err := m.openState(); err != nil {
		return nil, err
	}
	if cfg.Registry == nil {
		if err := m.plugins.InitPlugins(cfg.Plugins, host); err != nil {
			return nil, volume.Refuse(errors.Join(err, m.plugins.Close(), m.store.Close()))
		}
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m, nil
}

// makeRoot resolves the root once, so that its paths compare equal to the kernel's.
func makeRoot(root string) (string, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(root, 0o750); err != nil {
		return "", fmt.Errorf("the root must be a writable directory: %w", err)
	}
	return filepath.EvalSymlinks(root)
}

// Close cancels the calls in flight, records them as unknown, and gives up the root.
// It unmounts nothing: workloads keep their volumes, and the next Open carries on.
func (m *Manager) Close() error {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		m.cancel() // under the lock, so that no job starts after the wait below has
		m.mu.Unlock()
		idle := make(chan struct{})
		go func() { m.jobs.Wait(); close(idle) }()
		select {
		case <-idle:
		case <-time.After(closeGrace):
			m.log.Warn("closing while a plugin ignores its cancelled context")
		}
		if m.cfg.Registry == nil {
			m.closeErr = m.plugins.Close()
		}
		m.closeErr = errors.Join(m.closeErr, m.store.Close())
	})
	return m.closeErr
}

// usable says why no operation can start, if none can.
func (m *Manager) usable(ctx context.Context) error {
	if m.ctx.Err() != nil {
		return volume.Refuse(ErrClosed)
	}
	return volume.Postpone(ctx.Err())
}

const separator = string(filepath.Separator)

// abs turns a recorded path into one for plugins and the kernel. Both parts are clean already.
func (m *Manager) abs(recorded string) string {
	return strings.TrimSuffix(m.cfg.Root, separator) + separator + filepath.FromSlash(recorded)
}
