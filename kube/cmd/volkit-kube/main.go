// Command volkit-kube shows and enforces what a Kubernetes cluster's storage classes can do. Run "volkit-kube help".
package main

import (
	"os"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/volkit/volkit/kube/internal/sidecar"
)

func main() {
	logger := zap.New()
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	root := &cobra.Command{
		Use:   "volkit-kube",
		Short: "Show and enforce what storage classes can do",
		Long: `Show and enforce what storage classes can do. The cluster is the one that KUBECONFIG names,
else the Pod's own, else that of ~/.kube/config.`,
		SilenceUsage: true,
	}
	root.AddCommand(sidecar.Command(), controllerCommand(), webhookCommand())
	if root.ExecuteContext(ctrl.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}
