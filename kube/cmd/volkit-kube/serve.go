package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/volkit/volkit/kube"
	"github.com/volkit/volkit/kube/internal/controller"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/inject"
	"github.com/volkit/volkit/kube/internal/validate"
)

func controllerCommand() *cobra.Command {
	options := ctrl.Options{LeaderElectionID: "volkit-controller", LeaderElectionReleaseOnCancel: true}
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Keep a StorageClassCapability for every StorageClass",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			mgr, err := newManager(options)
			if err != nil {
				return err
			}
			// One that waits for the lease is ready too, or a rolling update would never end.
			if err := errors.Join(mgr.AddReadyzCheck("ping", healthz.Ping), controller.Setup(cmd.Context(), mgr)); err != nil {
				return err
			}
			return mgr.Start(cmd.Context())
		},
	}
	addressFlags(cmd, &options)
	cmd.Flags().BoolVar(&options.LeaderElection, "leader-elect", true, "work only while holding the lease")
	cmd.Flags().StringVar(&options.LeaderElectionNamespace, "lease-namespace", "", "the `NAMESPACE` of the lease (default the Pod's)")
	return cmd
}

func webhookCommand() *cobra.Command {
	var options ctrl.Options
	var serving webhook.Options
	var address, image string
	cmd := &cobra.Command{
		Use:   "webhook --sidecar-image IMAGE",
		Short: "Add the sidecar to annotated Pods, and refuse claims and snapshots that cannot be served",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if image == "" {
				return errors.New("give --sidecar-image, the image that holds this program")
			}
			host, port, _ := net.SplitHostPort(address) // on error there is no port
			number, err := strconv.ParseUint(port, 10, 16)
			if err != nil || number == 0 {
				return fmt.Errorf("--address %q is not [HOST]:PORT with a port from 1 to 65535", address)
			}
			serving.Host, serving.Port = host, int(number)
			options.WebhookServer = webhook.NewServer(serving)
			mgr, err := newManager(options)
			if err != nil {
				return err
			}
			catalog, err := kube.NewCatalog(cmd.Context(), mgr.GetConfig())
			if err != nil {
				return err
			}
			server := mgr.GetWebhookServer()
			server.Register("/inject", &webhook.Admission{Handler: inject.Handler(image)})
			server.Register("/validate", &webhook.Admission{Handler: validate.Handler(catalog, mgr.GetAPIReader())})
			if err := mgr.AddReadyzCheck("serving", server.StartedChecker()); err != nil {
				return err
			}
			return mgr.Start(cmd.Context())
		},
	}
	addressFlags(cmd, &options)
	cmd.Flags().StringVar(&address, "address", "127.0.0.1:9443", "serve /inject and /validate on this `ADDRESS`")
	cmd.Flags().StringVar(&serving.CertDir, "cert-dir", "/etc/volkit/tls", "the `DIR` of tls.crt and tls.key, which are read again when they change")
	cmd.Flags().StringVar(&image, "sidecar-image", "", "the `IMAGE` to inject")
	return cmd
}

func addressFlags(cmd *cobra.Command, options *ctrl.Options) {
	cmd.Flags().StringVar(&options.HealthProbeBindAddress, "health-address", "0", "serve /healthz and /readyz on this `ADDRESS`; 0 is off")
	cmd.Flags().StringVar(&options.Metrics.BindAddress, "metrics-address", "0", "serve /metrics on this `ADDRESS`; 0 is off")
}

func newManager(options ctrl.Options) (ctrl.Manager, error) {
	cfg, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	options.Scheme = convert.Scheme()
	mgr, err := ctrl.NewManager(cfg, options)
	if err != nil {
		return nil, err
	}
	return mgr, mgr.AddHealthzCheck("ping", healthz.Ping)
}
