package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/prober"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

// registrarTimeout bounds each call to a registration socket.
const registrarTimeout = 5 * time.Second

var csiVersion1 = regexp.MustCompile(`^v?1(\.\d+)*([-+].*)?$`)

// ProberConfig is the input of [NewProber]. Only Dir is required.
type ProberConfig struct {
	// Dir is the folder of registration sockets, which under kubelet is /var/lib/kubelet/plugins_registry.
	// It need not exist yet. Do not share it with a kubelet: a registrar exits when anyone refuses it.
	Dir string
	// Options apply to every driver. csi.WithSettingsFrom gives each its own settings.
	Options []csi.Option
	// Logger defaults to silence.
	Logger *zap.Logger
	// Slog, if set, takes the log in place of Logger.
	Slog *slog.Logger
}

// NewProber returns a prober that plays kubelet's part in plugin registration, so that drivers deployed with
// node-driver-registrar appear in a registry unchanged. Give it to the registry's Watch. It needs no API server.
//
// Each socket in Dir is asked for its plugin, which must be a CSI 1.x driver that answers under the announced name at
// the announced endpoint. The socket is told the outcome, and a refused one is tried again ever more slowly.
// A driver stays registered, also while it restarts, until its registration socket goes.
func NewProber(cfg ProberConfig) registry.Prober {
	return prober.New(prober.Config{Dir: cfg.Dir, Logger: cfg.Logger, Slog: cfg.Slog, Handshake: cfg.handshake})
}

func (c ProberConfig) handshake(ctx context.Context, path string, register func(volume.VolumePlugin) error) error {
	// The path stays out of the target, where it would be read as a URL.
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return socket.Dial(ctx, path)
		}))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	registrar := registration.NewRegistrationClient(conn)

	askCtx, cancel := context.WithTimeout(ctx, registrarTimeout)
	defer cancel()
	info, err := registrar.GetInfo(askCtx, &registration.InfoRequest{})
	if err != nil {
		return fmt.Errorf("ask the registration socket for its plugin: %w", err)
	}
	p, refusal := c.dial(ctx, path, info)
	if refusal == nil {
		refusal = register(p)
	}
	outcome := &registration.RegistrationStatus{PluginRegistered: refusal == nil}
	if refusal != nil {
		outcome.Error = refusal.Error()
	}
	tellCtx, cancel := context.WithTimeout(ctx, registrarTimeout)
	defer cancel()
	if _, err := registrar.NotifyRegistrationStatus(tellCtx, outcome); err != nil {
		return errors.Join(refusal, fmt.Errorf("tell the registration socket the outcome: %w", err))
	}
	return refusal
}

func (c ProberConfig) dial(ctx context.Context, path string, info *registration.PluginInfo) (*csi.Plugin, error) {
	if info.GetType() != registration.CSIPlugin {
		return nil, fmt.Errorf("the plugin's type is %.64q: only a %s can register here", info.GetType(), registration.CSIPlugin)
	}
	if !slices.ContainsFunc(info.GetSupportedVersions(), csiVersion1.MatchString) {
		return nil, fmt.Errorf("the driver supports the CSI versions %.32q: it needs a 1.x", info.GetSupportedVersions())
	}
	// With no endpoint, the registration socket serves the driver too.
	p := csi.New(info.GetName(), cmp.Or(info.GetEndpoint(), path), c.Options...)
	// This checks the name, and that the endpoint is a node's. Unlike NodeGetInfo, it works while a driver's cloud is down.
	if _, err := p.CanDeviceMount(ctx, &volume.Spec{Driver: info.GetName(), Handle: path}); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}
