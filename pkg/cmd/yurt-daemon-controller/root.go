// Package yurtdaemoncontroller defines the yurt-daemon-controller command and its flags.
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
				return fmt.Errorf("load the cluster connection settings (outside a pod, pass --kubeconfig): %w", err)
			}
			return controller.Run(cmd.Context(), config, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the in-cluster configuration)")
	flags.StringVar(&options.MetricsAddress, "metrics-address", controller.Disabled, "`address` at which the leader serves /metrics, or 0 to disable it")
	flags.StringVar(&options.HealthAddress, "health-address", controller.Disabled, "`address` at which to serve /healthz, or 0 to disable it")
	flags.StringVar(&options.PauseImage, "pause-image", addon.DefaultPauseImage, "pause `image` for the pods that pre-pull a revision's images")
	flags.BoolVar(&options.NodePools, "node-pools", false, "apply each NodePool's labels, annotations and taints to its nodes, and count the nodes")
	flags.BoolVar(&options.Edge, "edge", false, "admit nodes that join by token, approve nodes' serving certificates, prevent pod eviction from unreachable edge nodes, run metrics-server, and compile NetworkPolicies; only for clusters created by yurtadm")
	flags.BoolVar(&options.Applications, "applications", false, "install per-pool applications; only for clusters created by yurtadm")
	flags.IntVarP(&verbosity, "verbosity", "v", 0, "log verbosity level")
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(newMetricsGatewayCommand())
	return cmd
}

func restConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", kubeconfig)
}
