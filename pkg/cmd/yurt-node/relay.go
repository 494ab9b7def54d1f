package yurtnode

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/hostdns"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newAPIAndDNSRelay() *cobra.Command {
	var address, socket string
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Forward ports in this pod to the host's view of the Kubernetes API, and to the host's DNS resolvers",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listener, err := (&net.ListenConfig{}).Listen(cmd.Context(), "tcp", address)
			if err != nil {
				return err
			}
			log := logger(cmd)
			// The DNS names of Services must still resolve if this proxy fails, so the error is only logged.
			if err := hostdns.NewProxy(hostdns.Socket(socket), log).Start(cmd.Context(), "/etc/resolv.conf"); err != nil {
				log.Error("cannot forward DNS queries to the host's resolvers", "cause", err)
			}
			relay.ToSocket(cmd.Context(), listener, socket, log)
			return nil
		},
	}
	cmd.Flags().StringVar(&address, "listen", fmt.Sprintf("127.0.0.1:%d", nodeconfig.APIViewPort), "the address to listen on")
	cmd.Flags().StringVar(&socket, "socket", view.Socket, "the API view's socket, in a directory mounted from the host")
	return cmd
}
