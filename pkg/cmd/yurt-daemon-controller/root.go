// Package yurtdaemoncontroller holds the flags of the yurt-daemon-controller command.
package yurtdaemoncontroller

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/controller"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// NewCommand returns the yurt-daemon-controller command.
func NewCommand() *cobra.Command {
	var (
		options    controller.Options
		kubeconfig string
		verbosity  int
	)
	cmd := &cobra.Command{
		Use:          addon.Name,
		Short:        "Run one daemon in many versions, and roll each change out in waves",
		Version:      version.String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(verbosity), textlogger.Output(cmd.ErrOrStderr())))
			log.SetLogger(logger)
			klog.SetLogger(logger)
			config, err := restConfig(kubeconfig)
			if err != nil {
				return fmt.Errorf("find the cluster (outside a pod, pass --kubeconfig): %w", err)
			}
			return controller.Run(cmd.Context(), config, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "`file` with the cluster's address and credentials (default: the pod's own)")
	flags.StringVar(&options.MetricsAddress, "metrics-address", controller.Off, "`address` at which the leader serves /metrics, or 0 for none")
	flags.StringVar(&options.HealthAddress, "health-address", controller.Off, "`address` at which to serve /healthz, or 0 for none")
	flags.StringVar(&options.PauseImage, "pause-image", addon.DefaultPauseImage, "`image` that idles in the pods that pull a revision's images")
	flags.BoolVar(&options.NodePools, "node-pools", false, "give each NodePool's labels, annotations and taints to its nodes, and count them")
	flags.BoolVar(&options.Edge, "edge", false, "admit nodes that join by token, approve nodes' serving certificates, and keep the pods of silent edge nodes; only for clusters that yurtadm made")
	flags.IntVarP(&verbosity, "verbosity", "v", 0, "how much to log")
	return cmd
}

func restConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", kubeconfig)
}
