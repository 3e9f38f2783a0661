package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/node/docker"
	"github.com/volkit/volkit/transfer"
	"github.com/volkit/volkit/volume"
)

func (a *app) agent() *cobra.Command {
	var agent node.AgentConfig
	var metrics, dockerSocket string
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Own the root: repair in the background, find drivers, serve the commands",
		Long: `Own the root: repair in the background, find drivers as their sockets appear, and serve the
commands on agent.sock under the root. It reports ready once it has tried to mount every holder's volume.
It reloads its -f files when they change and on SIGHUP, and keeps the last good set if one is bad.
On SIGTERM it stops promptly, and unmounts nothing.`,
		Example: `  volkit agent
  volkit agent --docker
  volkit agent -f /etc/volkit --sockets /run/csi --metrics 127.0.0.1:9808`,
		Args: takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if agent.Interval <= 0 {
				return usagef("--interval must be above zero")
			}
			if agent.RepairTimeout <= 0 {
				return usagef("--repair-timeout must be above zero")
			}
			hangUps := takeHangUps(cmd.Context())
			opening, cancel := a.limit(cmd.Context())
			defer cancel()
			cfg, err := a.config(opening, zap.InfoLevel)
			if err != nil {
				return err
			}
			cfg.Paths = a.file
			n, err := node.Open(opening, cfg)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, n.Close()) }()
			stopReloading := reloadOn(cmd.Context(), hangUps, n.Client(), cfg.Logger)
			defer stopReloading()
			if metrics != "" {
				if agent.Metrics, err = net.Listen("tcp", metrics); err != nil {
					return fmt.Errorf("--metrics: %w", err)
				}
				cfg.Logger.Info("serving metrics", zap.Stringer("address", agent.Metrics.Addr()))
			}
			agent.Ready = func(socket string) {
				cfg.Logger.Info("serving", zap.String("socket", socket))
				tellSystemd()
			}
			agent.Routes = transfer.Router(n.Client())
			if dockerSocket != "" {
				return serveWithDocker(cmd.Context(), n, agent, dockerSocket)
			}
			return n.Serve(cmd.Context(), agent)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&agent.SocketDir, "sockets", "", "watch `DIR` for the sockets of drivers (default ROOT/sockets)")
	flags.DurationVar(&agent.Interval, "interval", time.Minute, "how often to check every volume")
	flags.DurationVar(&agent.RepairTimeout, "repair-timeout", 30*time.Second, "how long to wait for the holders' volumes before reporting ready")
	flags.StringVar(&metrics, "metrics", "", "also serve Prometheus metrics on this TCP `ADDRESS`")
	flags.StringVar(&dockerSocket, "docker", "", "also be the volume driver \"volkit\" of Docker and Podman, on this `SOCKET`")
	flags.Lookup("docker").NoOptDefVal = docker.DefaultSocket
	return cmd
}

// reloadOn reloads the agent's files at each signal, until stop.
func reloadOn(ctx context.Context, signals <-chan os.Signal, agent *node.Client, log *zap.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
			}
			reloaded, err := agent.Reload(ctx)
			log.Info("asked to reload", zap.Bool("changed", reloaded.Changed), zap.Error(err))
		}
	})
	return func() {
		cancel()
		reloading.Wait()
	}
}

// serveWithDocker has the engines' socket answer before the agent reports ready. If either part fails, both end.
func serveWithDocker(ctx context.Context, n *node.Node, agent node.AgentConfig, endpoint string) error {
	endpoint, err := absolute(endpoint)
	if err != nil {
		return err
	}
	handler, err := docker.New(ctx, n, docker.Config{})
	if err != nil {
		return err
	}
	defer func() { _ = handler.Close() }()
	listener, err := handler.Listen(ctx, strings.TrimPrefix(endpoint, "unix://"))
	if err != nil {
		return fmt.Errorf("--docker: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	served := make(chan error, 1)
	go func() {
		served <- handler.Serve(ctx, listener)
		stop()
	}()
	err = n.Serve(ctx, agent)
	stop()
	return errors.Join(err, <-served)
}

// tellSystemd lets a unit of Type=notify start those that wait for it.
func tellSystemd() {
	if address := os.Getenv("NOTIFY_SOCKET"); address != "" {
		if conn, err := net.Dial("unixgram", address); err == nil {
			_, _ = conn.Write([]byte("READY=1")) // systemd reports the silence
			_ = conn.Close()
		}
	}
}

func (a *app) driver() *cobra.Command {
	var cfg csiserve.Config
	plugins := node.Builtins()
	var names []string
	for _, p := range plugins {
		names = append(names, strings.TrimPrefix(p.GetPluginName(), "volkit/"))
	}
	cmd := &cobra.Command{
		Use:   "driver PLUGIN --endpoint ENDPOINT",
		Short: "Serve a built-in plugin as a CSI driver",
		Long:  "Serve a built-in plugin as a CSI driver: " + strings.Join(names, ", ") + ". Its state goes in ROOT/drivers/PLUGIN.",
		Example: `  volkit driver image --endpoint unix:///run/volkit/image.sock
  volkit driver hostpath --endpoint /run/volkit/host.sock --allow /srv`,
		Args: takes(1, 1), ValidArgsFunction: a.complete(fixed(names)),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			name := strings.TrimPrefix(args[0], "volkit/")
			i := slices.Index(names, name)
			if i < 0 {
				return usagef("there is no plugin %q: %s", name, suggest.Hint(name, names, "choose among "+strings.Join(names, ", ")))
			}
			if cfg.Endpoint, err = absolute(cfg.Endpoint); err != nil {
				return err
			}
			a.started = true
			dir, err := filepath.Abs(filepath.Join(a.root, "drivers", name))
			if err != nil {
				return err
			}
			cfg.Plugin, cfg.Version, cfg.Ready = plugins[i], version(), func(string) { tellSystemd() }
			cfg.Host = volume.VolumeHost{NodeName: cfg.Host.NodeName, Dir: dir, Logger: a.logger(zap.InfoLevel)}
			return csiserve.Serve(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Endpoint, "endpoint", "", "the `SOCKET` to serve, such as unix:///run/volkit/csi.sock")
	flags.StringVar(&cfg.Name, "name", "", "the driver's `NAME` (default PLUGIN.volkit)")
	flags.StringVar(&cfg.Host.NodeName, "node-name", "", "this node's `NAME` (default the host name)")
	flags.StringArrayVar(&cfg.Allow, "allow", nil, "a `DIR` beneath which hostpath and local may expose the host")
	flags.BoolVar(&cfg.NodeLocal, "node-local", false, "report volumes as reachable from this node only")
	flags.BoolVar(&cfg.AttachOnStage, "attach-on-stage", false, "attach as a part of staging, so that no attacher is needed")
	_ = cmd.MarkFlagRequired("endpoint")
	return cmd
}
