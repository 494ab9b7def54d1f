package yurtnode

import (
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/policy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newNetwork() *cobra.Command {
	var (
		daemon    network.Daemon
		api       = watch.Client{Transport: &http.Transport{}}
		readiness readyFile
		enforce   bool
	)
	cmd := &cobra.Command{
		Use:   "network",
		Short: "Connect this node's pods to the other nodes of its site over VXLAN",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			daemon.Log = logger(cmd)
			api.Log = daemon.Log
			if enforce {
				daemon.Policy = policy.NewEnforcer(api, daemon.StateDir, ipam.AllocationsDir, daemon.Log)
			}
			nodes := make(chan network.Nodes, 1)
			go network.WatchSiteNodes(cmd.Context(), api, daemon.NodeName, nodes)
			return readiness.wrap(func(ready func() error) error { return daemon.Run(cmd.Context(), nodes, ready) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&daemon.NodeName, "node-name", "", "this node's name")
	flags.TextVar(&daemon.PodSubnet, "pod-subnet", netip.Prefix{}, "the cluster's pod `CIDR`")
	flags.TextVar(&daemon.ServiceSubnet, "service-subnet", netip.Prefix{}, "the cluster's service `CIDR`")
	flags.StringVar(&daemon.StateDir, "state-dir", nodeconfig.PodNetworkStateDir, "the host's directory for the node's pod CIDR, MTU and peers")
	flags.DurationVar(&daemon.Resync, "resync", 30*time.Second, "how often to repair network interfaces, routes and rules that other programs changed")
	flags.StringVar(&api.URL, "server", fmt.Sprintf("http://127.0.0.1:%d", nodeconfig.APIViewPort), "the URL of the host's read-only view of the Kubernetes API")
	flags.BoolVar(&enforce, nodeconfig.PolicyFlag, false, "enforce NetworkPolicies; needs the host's "+ipam.AllocationsDir)
	readiness.addFlag(cmd)
	for _, name := range []string{"node-name", "pod-subnet", "service-subnet"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	return cmd
}
