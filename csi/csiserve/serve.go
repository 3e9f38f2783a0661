// Package csiserve serves a [volume.VolumePlugin] as a CSI driver on a UNIX socket.
//
// The driver advertises what [volume.Capabilities] says of the plugin, and nothing else. Ordering,
// retries and reference counts stay with the caller: kubelet, Nomad or package csi.
//
// CSI's teardown calls carry only an id and a path, so each spec is written to disk before the
// step that uses it, and kept until that step is undone. Secrets and tokens are never written.
//
// Callers are not trusted. The plugin is given no path to tear down, bind from, measure or grow,
// and no device, other than those on record. A volume whose [volume.Traits] have a HostPath
// is served only beneath [Config.Allow].
package csiserve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/internal/upkeep"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Config says what to serve, and where. Plugin, Endpoint and Host.Dir are required.
type Config struct {
	// Plugin is initialised by Serve, and closed when Serve returns.
	Plugin volume.VolumePlugin
	// Endpoint is "unix:///path", "unix:/path" or an absolute path.
	Endpoint string
	// Host is for the plugin, except that its Dir is the server's, and must outlive restarts.
	// The plugin gets the subdirectory "plugin".
	Host volume.VolumeHost
	// Name is the driver's name in CSI. The default is the plugin's, turned round
	// if it has a slash: "volkit/image" becomes "image.volkit".
	Name string
	// Version is the driver's version. The default is the one that the plugin reports, or "unknown".
	Version string
	// Allow lists the absolute paths at or beneath which a volume may expose the host,
	// once symlinks are resolved. With none, every such volume is refused.
	Allow []string
	// NodeLocal says that volumes are reachable only from this node, by the topology key Name + "/node".
	NodeLocal bool
	// AttachOnStage attaches as a part of staging, so that the caller needs no attach step.
	AttachOnStage bool
	// Ready, if set, is called with the driver's name once the socket takes connections.
	Ready func(name string)
}

// maxRequest is far above any request that keeps to the limits of package volume.
const maxRequest = 1 << 20

// CSI's services.
type (
	identityService struct {
		pb.UnimplementedIdentityServer
		*server
	}
	controllerService struct {
		pb.UnimplementedControllerServer
		pb.UnimplementedGroupControllerServer
		*server
	}
	nodeService struct {
		pb.UnimplementedNodeServer
		*server
	}
)

// server is what the services share: the plugin, the records, and the turns that calls take.
type server struct {
	Config
	state *state
	// busy has the volumes, paths and names that a call is working on, each with a channel that is closed when it is done.
	busy sync.Map
}

// Serve serves the plugin until ctx ends. It then cancels the calls in flight, waits for them,
// removes the socket and returns nil. It unmounts nothing.
//
// Only the socket's owner can connect. A socket that nobody listens on is replaced; a live one is an error.
func Serve(ctx context.Context, cfg Config) (err error) {
	if err := cfg.complete(); err != nil {
		return err
	}
	s := &server{Config: cfg}
	if s.state, err = openState(cfg.Host, cfg.Plugin.GetPluginName()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.state.store.Close()) }()
	listener, err := socket.Listen(ctx, cfg.Endpoint)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // gRPC closes it too, if it gets that far

	host := cfg.Host
	host.Dir = filepath.Join(host.Dir, "plugin")
	if err := cfg.Plugin.Init(host); err != nil {
		return fmt.Errorf("initialise %q: %w", cfg.Plugin.GetPluginName(), err)
	}
	if c, ok := cfg.Plugin.(io.Closer); ok {
		defer func() { err = errors.Join(err, c.Close()) }()
	}
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() { upkeep.Every(ctx, time.Minute, cfg.Host.Log(), cfg.Plugin) })
	defer background.Wait()
	defer cancel()

	g := grpc.NewServer(grpc.UnaryInterceptor(s.intercept), grpc.MaxRecvMsgSize(maxRequest), grpc.WaitForHandlers(true))
	pb.RegisterIdentityServer(g, identityService{server: s})
	pb.RegisterControllerServer(g, controllerService{server: s})
	pb.RegisterGroupControllerServer(g, controllerService{server: s})
	pb.RegisterNodeServer(g, nodeService{server: s})
	defer g.Stop()
	failed := make(chan error, 1)
	go func() { failed <- g.Serve(listener) }()
	cfg.Host.Log().Info("serving", slog.String("driver", cfg.Name), slog.String("socket", cfg.Endpoint))
	if cfg.Ready != nil {
		cfg.Ready(cfg.Name)
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

var (
	validName    = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)
	validSegment = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9._-]{0,61}[a-zA-Z0-9])?$`)
	notInName    = regexp.MustCompile(`[^a-zA-Z0-9.-]+`)
)

// complete checks c, fills in its defaults and turns its endpoint into a path.
func (c *Config) complete() error {
	if c.Plugin == nil {
		return verdict.Invalidf("there is nothing to serve: set Config.Plugin")
	}
	parts := strings.Split(c.Plugin.GetPluginName(), "/")
	slices.Reverse(parts)
	c.Name = cmp.Or(c.Name, strings.Trim(notInName.ReplaceAllString(strings.Join(parts, "."), "-"), ".-"))
	c.Host, c.Allow = c.Host.WithDefaults(), slices.Clone(c.Allow)
	path, err := socket.Path(c.Endpoint)
	switch {
	case !validName.MatchString(c.Name):
		return verdict.Invalidf(`%.100q is no name for a CSI driver: set one of up to 63 letters, digits, "-" and ".", with a letter or digit at each end`, c.Name)
	case err != nil:
		return err
	case !filepath.IsAbs(c.Host.Dir):
		return verdict.Invalidf("the driver needs a directory for its state: set Host.Dir to an absolute path")
	case c.NodeLocal && !validSegment.MatchString(c.Host.NodeName):
		return verdict.Invalidf(`node name %.100q cannot be a topology value: use up to 63 letters, digits, "-", "_" and "."`, c.Host.NodeName)
	}
	c.Endpoint = path
	for _, dir := range c.Allow {
		if !filepath.IsAbs(dir) {
			return verdict.Invalidf("the allowed directory %.200q must be an absolute path", dir)
		}
	}
	return nil
}
