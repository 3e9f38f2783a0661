package csi

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/volume"
)

// Plugin is one CSI driver, made by [New] or [Dial]. It is safe for concurrent use, and works without Init.
type Plugin struct {
	name        string
	timeout     time.Duration
	unmounted   bool
	source      func(driver string) volume.DriverSettings
	dialOptions []grpc.DialOption
	log         atomic.Pointer[slog.Logger]
	report      atomic.Pointer[report]

	// node and controller are one link unless the driver is split.
	node, controller *link
	// err is a mistake in the arguments of New, which has no way to return it.
	err error
}

var (
	_ volume.Attachable         = (*Plugin)(nil)
	_ volume.DeviceMountable    = (*Plugin)(nil)
	_ volume.Describer          = (*Plugin)(nil)
	_ volume.SettingsReporter   = (*Plugin)(nil)
	_ volume.Finder             = (*Plugin)(nil)
	_ volume.Pinger             = (*Plugin)(nil)
	_ volume.Provisioner        = (*Plugin)(nil)
	_ volume.Expandable         = (*Plugin)(nil)
	_ volume.Modifiable         = (*Plugin)(nil)
	_ volume.Snapshotter        = (*Plugin)(nil)
	_ volume.GroupSnapshotter   = (*Plugin)(nil)
	_ volume.VolumeLister       = (*Plugin)(nil)
	_ volume.SnapshotLister     = (*Plugin)(nil)
	_ volume.CapacityReporter   = (*Plugin)(nil)
	_ volume.NodeReporter       = (*Plugin)(nil)
	_ volume.StatsReporter      = (*Plugin)(nil)
	_ volume.HealthReporter     = (*Plugin)(nil)
	_ volume.CapabilityReporter = (*Plugin)(nil)
	_ capability.Source         = (*Plugin)(nil)
	_ io.Closer                 = (*Plugin)(nil)
)

// Option changes how [New] and [Dial] treat a driver.
type Option func(*Plugin)

// WithController sends controller calls to a socket of their own, for a split driver.
// Node calls never depend on that socket.
func WithController(endpoint string) Option {
	return func(p *Plugin) { p.controller = p.newLink(endpoint) }
}

// WithUnmountedTargets declares that the driver's targets need not be mounts. See [volume.Traits].
func WithUnmountedTargets() Option {
	return func(p *Plugin) { p.unmounted = true }
}

// WithHandshakeTimeout bounds the wait for the driver's name, for each list of
// its capabilities, and for a Ping. Zero or less means the default, 3 seconds.
func WithHandshakeTimeout(d time.Duration) Option {
	return func(p *Plugin) { p.timeout = d }
}

// WithDialOptions adds to the options of each gRPC connection to the driver, for interceptors and stats handlers.
// Those get the values in each call's context; the handshake, which calls share, has those of the call that began it.
//
// An interceptor sees the secrets in requests. It must pass on the call options that it is given, which tell
// the plugin whether a call reached the driver. Options for the dialer, idleness and retries have no effect:
// the plugin makes its connections itself, so that it knows which process each call goes to.
func WithDialOptions(opts ...grpc.DialOption) Option {
	return func(p *Plugin) { p.dialOptions = append(p.dialOptions, opts...) }
}

// WithSettings states what the driver cannot be asked.
func WithSettings(settings volume.DriverSettings) Option {
	return WithSettingsFrom(func(string) volume.DriverSettings { return settings })
}

// WithSettingsFrom is [WithSettings] for settings that change, or for many drivers. source is asked
// at each use, so it must be quick and safe for concurrent use. No change ever blocks a teardown.
func WithSettingsFrom(source func(driver string) volume.DriverSettings) Option {
	return func(p *Plugin) { p.source = source }
}

// New returns the plugin for the driver called name. It does no I/O, so the driver may come
// up later; one that then reports another name is refused. The endpoint is "unix:///path",
// "unix:/path" or an absolute path, with no escapes. A bad one fails Init and every call.
func New(name, endpoint string, opts ...Option) *Plugin {
	p := newPlugin(endpoint, opts)
	p.name = name
	if name == "" && p.err == nil {
		p.err = invalid("the driver's name is empty: give it, or use csi.Dial, which asks the driver")
	}
	return p
}

// Dial is [New] for a driver that is running: it connects, and asks the driver its name.
func Dial(ctx context.Context, endpoint string, opts ...Option) (*Plugin, error) {
	p := newPlugin(endpoint, opts)
	var name string
	err := p.node.do(ctx, func(s *session) error {
		id, err := s.identity(ctx)
		name = id.name
		return err
	})
	if err != nil {
		_ = p.Close()
		return nil, failed("GetPluginInfo", nil, err)
	}
	p.name = name
	return p, nil
}

func newPlugin(endpoint string, opts []Option) *Plugin {
	p := &Plugin{}
	p.log.Store(slog.New(slog.DiscardHandler))
	p.node = p.newLink(endpoint)
	for _, opt := range opts {
		opt(p)
	}
	if p.controller == nil || p.controller.path == p.node.path {
		p.controller = p.node
	}
	if p.timeout <= 0 {
		p.timeout = 3 * time.Second
	}
	return p
}

func (p *Plugin) newLink(endpoint string) *link {
	path, err := socket.Path(endpoint)
	if err != nil {
		p.err = cmp.Or(p.err, refused(err))
	}
	return &link{plugin: p, endpoint: endpoint, path: path}
}

// Init takes the host's logger and reports bad arguments to [New]. It does no I/O.
func (p *Plugin) Init(host volume.VolumeHost) error {
	p.log.Store(host.Log())
	return failed("", nil, p.err)
}

// Endpoint returns the endpoint that the plugin was made with.
func (p *Plugin) Endpoint() string { return p.node.endpoint }

// GetPluginName returns the driver's name.
func (p *Plugin) GetPluginName() string { return p.name }

// CanSupport reports whether spec names this driver.
func (p *Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == p.name }

// Ping reports whether the driver on this node is there and ready. It does
// not ask a split driver's controller, without which node calls still work.
func (p *Plugin) Ping(ctx context.Context) error {
	return failed("Probe", nil, p.node.do(ctx, func(s *session) error { return s.probe(ctx) }))
}

// Version returns the vendor's version that the driver reports.
func (p *Plugin) Version(ctx context.Context) (version string, _ error) {
	err := p.node.do(ctx, func(s *session) error {
		id, err := s.identity(ctx)
		version = id.version
		return err
	})
	return version, err
}

// Close drops the connections, which ends the calls in flight, and waits
// for the plugin's goroutines. A later call connects again.
func (p *Plugin) Close() error {
	p.node.close()
	p.controller.close()
	return nil
}
