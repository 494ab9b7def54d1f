package yurtdaemoncontroller

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/metrics/gateway"
)

func newMetricsGatewayCommand() *cobra.Command {
	var (
		options    gateway.Options
		kubeconfig string
	)
	cmd := &cobra.Command{
		Use:   "metrics-gateway",
		Short: "Scrape kubelets through the API server, as metrics-server's sidecar",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := restConfig(kubeconfig)
			if err != nil {
				return fmt.Errorf("load the cluster connection settings (outside a pod, pass --kubeconfig): %w", err)
			}
			return gateway.Run(cmd.Context(), config, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the in-cluster configuration)")
	flags.StringVar(&options.Address, "address", "127.0.0.1:10251", "loopback `address` at which to be metrics-server's HTTPS proxy")
	flags.StringVar(&options.CAFile, "ca-file", "", "`file` with the certificate that metrics-server trusts for kubelets, and its key")
	return cmd
}
