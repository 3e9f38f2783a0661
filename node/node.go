package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/local"
	"github.com/volkit/volkit/volume/manifest"
	"github.com/volkit/volkit/volume/nfs"
)

// DefaultRoot is the root of a Config that names none.
const DefaultRoot = "/var/lib/volkit"

// Config is the input of [Open] and [NewClient]. Its zero value is the machine's default node.
type Config struct {
	// Config is for the manager. Its Plugins are added to the built-in ones, and its Classes and Secrets
	// hold where the files define none of the same name. Registry must be nil. A client that finds an
	// agent uses only Root.
	manager.Config
	// Drivers are added to those that the root remembers, and replace any of the same name.
	Drivers []Driver
	// DriverOptions apply to every CSI driver, whether given, remembered or found: csi.WithDialOptions, for one.
	// A driver's settings come from Files all the same.
	DriverOptions []csi.Option
	// Files define volumes, classes, secrets and drivers' settings. A client's hold for its
	// own calls, above the agent's. Of all that, only the settings are remembered.
	Files []manifest.File
	// Paths, if set, are those from which manifest.Gather has read all of Files. An agent then reloads them when they change,
	// as does Client.Reload. Standard input and pipes keep what they gave. A client has no use for them.
	Paths []string
}

// Builtins returns a new instance of each built-in plugin.
func Builtins() []volume.VolumePlugin {
	return []volume.VolumePlugin{emptydir.New(), hostpath.New(), image.New(), local.New(), nfs.New()}
}

// Node owns a root.
type Node struct {
	cfg     Config
	plugins *registry.VolumePluginMgr
	drivers *drivers
	files   ownFiles
	found   *discovery
	given   []Driver         // cfg.Drivers, with their names
	manager *manager.Manager // nil in a node that only answers queries
	unowned error            // why it is nil, if the root was wanted

	processesMu sync.Mutex // orders changes to the records of drivers' processes
	forOneCall  bool       // it is closed after one call of a client
	refreshing  sync.Mutex
	verifying   chan struct{} // held while scratch volumes are in use
}

// Open takes ownership of cfg.Root. While a process that is no agent has it, Open waits until ctx ends. It calls a driver only to learn the name
// of one that is given without, or to try an endpoint that replaces another.
func Open(ctx context.Context, cfg Config) (*Node, error) {
	n, err := wire(ctx, cfg)
	if err != nil {
		return nil, err
	}
	for err = n.open(); errors.Is(err, manager.ErrLocked); err = n.open() {
		if conn, dialErr := NewClient(cfg).dial(ctx); dialErr == nil {
			err = errors.Join(volume.Refuse(fmt.Errorf("%w: an agent is running on %s", manager.ErrLocked, n.cfg.Root)), conn.Close())
			break
		}
		if err = pause(ctx); err != nil {
			break
		}
	}
	if err == nil {
		n.given, err = n.drivers.learn(ctx, cfg.Drivers, n.files.current.Load().Drivers)
	}
	if err == nil {
		err = n.refresh()
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// wire builds a node that has not touched its root.
func wire(ctx context.Context, cfg Config) (_ *Node, err error) {
	if cfg.Registry != nil {
		return nil, verdict.Invalidf("a node has a registry of its own: set Plugins instead of Registry")
	}
	if cfg.Root, err = rootOf(cfg); err != nil {
		return nil, err
	}
	host := volume.VolumeHost{NodeName: cfg.NodeName, Mounter: cfg.Mounter, Logger: cfg.Logger, Slog: cfg.Slog, Dir: filepath.Join(cfg.Root, "plugins")}.WithDefaults()
	cfg.NodeName, cfg.Mounter, cfg.Logger = host.NodeName, host.Mounter, host.Logger
	n := &Node{cfg: cfg, plugins: registry.New(), verifying: make(chan struct{}, 1)}
	n.drivers = &drivers{file: filepath.Join(cfg.Root, driversFile), plugins: n.plugins, options: cfg.DriverOptions, changed: make(chan struct{}, 1)}
	n.found = &discovery{n: n, settled: make(chan struct{}, 1), casts: map[string]*cast{}}
	if err := n.files.load(ctx, cfg); err != nil {
		return nil, err
	}
	if err := n.plugins.InitPlugins(append(Builtins(), cfg.Plugins...), host); err != nil {
		return nil, errors.Join(err, n.plugins.Close())
	}
	return n, nil
}

// rootOf resolves what exists of the root, so that plugins and the manager agree on its name.
func rootOf(cfg Config) (string, error) {
	root, err := filepath.Abs(cmp.Or(cfg.Root, DefaultRoot))
	for dir, rest := root, ""; err == nil && dir != filepath.Dir(dir); dir, rest = filepath.Dir(dir), filepath.Join(filepath.Base(dir), rest) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			return filepath.Join(resolved, rest), nil
		}
	}
	return root, err
}

// own opens the root for one call, which does what it can if the root is read-only.
func (n *Node) own() error {
	n.cfg.AllowReadOnly = true
	return n.open()
}

// open opens the root. What it remembers is read only then, as an earlier owner may have changed it.
func (n *Node) open() (err error) {
	cfg := n.cfg.Config
	cfg.Registry, cfg.Plugins, cfg.Secrets = n.plugins, nil, ownSecrets{n}
	if n.manager, err = manager.Open(cfg); err != nil {
		return err
	}
	return n.drivers.load()
}

// refresh gives the manager the classes that hold when a call brings none.
func (n *Node) refresh() error {
	n.refreshing.Lock() // or older classes could be the last to arrive
	defer n.refreshing.Unlock()
	return n.manager.Catalog().Replace(n.ownCall().classes())
}

// Manager returns the node's manager. Close the node, not the manager.
func (n *Node) Manager() *manager.Manager { return n.manager }

// Host returns the node's name, mounter and logger, with its root as Dir.
func (n *Node) Host() volume.VolumeHost {
	return volume.VolumeHost{NodeName: n.cfg.NodeName, Mounter: n.cfg.Mounter, Logger: n.cfg.Logger, Slog: n.cfg.Slog, Dir: n.cfg.Root}
}

// ownCall is a call that brings nothing beyond the node's own files.
func (n *Node) ownCall() *call {
	return &call{n: n, m: n.manager, sets: []*manifest.Set{n.files.current.Load()}}
}

// Volume returns the volume that an acquire would find under a name: one that was created here, or that the node's files define. It calls no driver.
func (n *Node) Volume(name string) (*volume.Spec, error) { return n.ownCall().volume(name) }

// VolumeNames lists, in order, the volumes that were created here and those that the node's files define. It calls no driver.
func (n *Node) VolumeNames() []string {
	names := append(n.ownCall().assets(manager.KindVolume), n.files.current.Load().VolumeNames()...)
	slices.Sort(names)
	return slices.Compact(names)
}

// Client returns a client whose calls go straight to n.
func (n *Node) Client() *Client { return &Client{node: n} }

// Close gives up the root. Like the manager's, it is prompt and unmounts nothing.
func (n *Node) Close() (err error) {
	if n.manager != nil {
		err = n.manager.Close()
	}
	return errors.Join(err, n.plugins.Close())
}

func (n *Node) log() *slog.Logger      { return logging.Slog(n.cfg.Slog, n.cfg.Logger) }
func (n *Node) mounter() mount.Mounter { return n.cfg.Mounter }
