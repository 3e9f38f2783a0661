// Package sidecar runs beside a CSI driver, and keeps the driver's ProvisionerCapability current.
//
// It asks the driver once a minute, and writes only when something has changed or the heartbeat is due. While the
// driver is down the answers stay, and the condition Reachable says why. An object without the label
// storage.volkit.dev/probed is hand-written: the sidecar logs that, and leaves it alone.
//
// Any number of sidecars may serve one driver, as beside a controller and a DaemonSet of nodes. Each adds what its
// socket tells, and whichever first finds the heartbeat due writes it. One whose driver goes down says so once, and
// another that still reaches its own takes that back. Where they disagree, as during an upgrade, each
// repeats itself at most once per heartbeat.
//
// It needs these rights in the group storage.volkit.dev, and no others:
//
//	provisionercapabilities         get, create, update
//	provisionercapabilities/status  update
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/kube/internal/convert"
)

const (
	// firstRetry follows a failed round. It doubles up to interval, the time between good ones.
	firstRetry, interval = time.Second, time.Minute
	roundTimeout         = 30 * time.Second
)

// Command returns the subcommand "sidecar". It runs until its context ends.
func Command() *cobra.Command {
	s := &sidecar{now: time.Now}
	cmd := &cobra.Command{
		Use:   "sidecar --socket ADDRESS [--controller-socket ADDRESS]",
		Short: "Keep a CSI driver's ProvisionerCapability current",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if s.socket == "" {
				return errors.New("--socket is missing: give the driver's socket, such as /csi/csi.sock")
			}
			for _, address := range s.sockets() {
				if _, err := socket.Path(address); err != nil {
					return err
				}
			}
			cfg, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			cfg.Timeout = roundTimeout // discovery takes no context
			if s.client, err = client.New(cfg, client.Options{Scheme: convert.Scheme()}); err != nil {
				return fmt.Errorf("make a client of the API server: %w", err)
			}
			s.host, _ = os.Hostname() // it only adorns a message
			s.run(cmd.Context(), time.After)
			return nil
		},
	}
	cmd.Flags().StringVar(&s.socket, "socket", "", "the driver's socket, as a path or unix:///path")
	cmd.Flags().StringVar(&s.controller, "controller-socket", "", "the controller's socket, if the driver has a second one")
	return cmd
}

// run outlasts every error: a sidecar that exits makes the driver's Pod unready.
func (s *sidecar) run(ctx context.Context, after func(time.Duration) <-chan time.Time) {
	log, logged, retry := ctrl.LoggerFrom(ctx), "", firstRetry
	for {
		err := s.round(ctx)
		if ctx.Err() != nil {
			return
		}
		state, pause := "current", interval
		if err != nil {
			state, pause, retry = err.Error(), retry, min(2*retry, interval)
		} else {
			retry = firstRetry
		}
		switch {
		case state == logged:
		case err != nil:
			log.Error(err, "the ProvisionerCapability is not being kept current; will keep trying")
		default:
			log.Info("the ProvisionerCapability is current", "name", objectName(s.driver))
		}
		logged = state
		select {
		case <-ctx.Done():
			return
		case <-after(wait.Jitter(pause, 0.2)):
		}
	}
}
