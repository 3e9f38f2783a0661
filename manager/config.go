package manager

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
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
	// Slog, if set, takes the log in place of Logger.
	Slog *slog.Logger
	// Interceptor, if set, runs around each call to a plugin that takes a context, but for the cached Capabilities.
	Interceptor Interceptor
	// StepTimeout bounds each call to a plugin, whatever the caller's context says. The default is 2 minutes.
	StepTimeout time.Duration
	// ProbeTimeout is how long a mount may take to answer before it counts as hung. The default is 3 seconds.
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

func (cfg Config) validate() error {
	switch {
	case cfg.Root == "":
		return verdict.Invalidf("set Config.Root to a directory for the state and mount points")
	case cfg.Registry != nil && len(cfg.Plugins) > 0:
		return verdict.Invalidf("set Config.Plugins or Config.Registry, not both")
	case cfg.StepTimeout < 0 || cfg.ProbeTimeout < 0 || cfg.GracePeriod < 0:
		return verdict.Invalidf("a duration in Config is negative")
	}
	return nil
}

func (cfg Config) withDefaults() Config {
	host := cfg.host().WithDefaults()
	cfg.NodeName = host.NodeName
	cfg.Mounter = host.Mounter
	cfg.StepTimeout = cmp.Or(cfg.StepTimeout, 2*time.Minute)
	cfg.ProbeTimeout = cmp.Or(cfg.ProbeTimeout, 3*time.Second)
	cfg.GracePeriod = cmp.Or(cfg.GracePeriod, 5*time.Minute)
	if cfg.now == nil {
		cfg.now = time.Now
	}
	if cfg.around == nil {
		cfg.around = func(_ string, do func() error) error { return do() }
	}
	return cfg
}

func (cfg Config) log() *slog.Logger { return cfg.host().Log() }

func (cfg Config) host() volume.VolumeHost {
	return volume.VolumeHost{NodeName: cfg.NodeName, Mounter: cfg.Mounter, Logger: cfg.Logger, Slog: cfg.Slog, Dir: filepath.Join(cfg.Root, "plugins")}
}
