package yurtnode

import (
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newNetwork() *cobra.Command {
	var (
		daemon network.Daemon
		api    = watch.Client{Transport: &http.Transport{}}
		mark   readyFile
	)
	cmd := &cobra.Command{
		Use:   "network",
		Short: "Join this node's pods to those of its site's other nodes by VXLAN",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			daemon.Log = logger(cmd)
			api.Log = daemon.Log
			nodes := make(chan network.Nodes, 1)
			go network.FollowSite(cmd.Context(), api, daemon.NodeName, nodes)
			return mark.around(func(ready func() error) error { return daemon.Run(cmd.Context(), nodes, ready) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&daemon.NodeName, "node-name", "", "this node's name")
	flags.TextVar(&daemon.PodSubnet, "pod-subnet", netip.Prefix{}, "the cluster's pod `range`")
	flags.TextVar(&daemon.ServiceSubnet, "service-subnet", netip.Prefix{}, "the cluster's service `range`")
	flags.StringVar(&daemon.StateDir, "state-dir", nodeconfig.NetworkDir, "the host's folder for the node's range, MTU and peers")
	flags.DurationVar(&daemon.Resync, "resync", 30*time.Second, "how often to mend links, routes and rules that others changed")
	flags.StringVar(&api.URL, "server", fmt.Sprintf("http://127.0.0.1:%d", nodeconfig.ViewPort), "the host's view of the Kubernetes API")
	mark.addFlag(cmd)
	for _, name := range []string{"node-name", "pod-subnet", "service-subnet"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	return cmd
}
