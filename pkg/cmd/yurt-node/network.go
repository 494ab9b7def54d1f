package yurtnode

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newNetwork() *cobra.Command {
	var (
		daemon      network.Daemon
		api         network.API
		credentials string
		mark        readyFile
	)
	cmd := &cobra.Command{
		Use:   "network",
		Short: "Join this node's pods to the other nodes' by VXLAN",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			daemon.Log = logger(cmd)
			api.Log = daemon.Log
			api.Transport = &trust.Transport{
				CAFile:   filepath.Join(credentials, "ca.crt"),
				Identity: trust.TokenFile(filepath.Join(credentials, "token")),
			}
			nodes := make(chan network.Nodes, 1)
			go api.Follow(cmd.Context(), nodes)
			return mark.around(func(ready func() error) error { return daemon.Run(cmd.Context(), nodes, ready) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&daemon.NodeName, "node-name", "", "this node's name")
	flags.TextVar(&daemon.PodSubnet, "pod-subnet", netip.Prefix{}, "the cluster's pod `range`")
	flags.TextVar(&daemon.ServiceSubnet, "service-subnet", netip.Prefix{}, "the cluster's service `range`")
	flags.StringVar(&daemon.StateDir, "state-dir", nodeconfig.NetworkDir, "the host's folder for the node's range and MTU")
	flags.DurationVar(&daemon.Resync, "resync", 30*time.Second, "how often to mend links, routes and rules that others changed")
	flags.StringVar(&api.Selector, "peers", "", "a label selector for the nodes to join, this one among them (default all)")
	flags.StringVar(&api.URL, "server", fmt.Sprintf("https://127.0.0.1:%d", nodeconfig.BalancerPort), "the Kubernetes API")
	flags.StringVar(&credentials, "credentials", "/var/run/secrets/kubernetes.io/serviceaccount", "a folder with the files ca.crt and token")
	mark.addFlag(cmd)
	for _, name := range []string{"node-name", "pod-subnet", "service-subnet"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	return cmd
}
