package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/addon"
)

func newAddonCommand() *cobra.Command {
	var options addon.Options
	manifest := &cobra.Command{
		Use:   "manifest",
		Short: "Print the manifest that installs the daemon controller",
		Long: `Print the manifest that installs the daemon controller in any cluster of Kubernetes 1.36
or later: its CRDs, roles, admission policies and Deployment. Clusters created by yurtadm already have it.`,
		Example: "  yurtadm addon manifest --image registry.example.com/yurt-daemon-controller:v1 | kubectl apply --server-side -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := addon.Manifest(options)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	flags := manifest.Flags()
	flags.StringVar(&options.Image, "image", addon.DefaultImage(), "the controller's `image`")
	flags.StringVar(&options.PauseImage, "pause-image", addon.DefaultPauseImage, "pause `image` for the pods that pre-pull a daemon's new images")
	flags.BoolVar(&options.NodeLocalAPI, "node-local-api", false, "run on the control planes' host network and connect through yurt-node's load balancer, so that no pod network is needed")
	flags.BoolVar(&options.NodePools, "node-pools", false, "apply each NodePool's labels, annotations and taints to its nodes, and count its nodes; do not use in clusters that run OpenYurt's yurt-manager")

	return newGroupCommand("addon", "Install the daemon controller in other clusters", manifest)
}
