package yurtnode

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newRelay() *cobra.Command {
	var address, socket string
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Forward a port in this pod to the host's view of the Kubernetes API",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listener, err := (&net.ListenConfig{}).Listen(cmd.Context(), "tcp", address)
			if err != nil {
				return err
			}
			relay.ToSocket(cmd.Context(), listener, socket, logger(cmd))
			return nil
		},
	}
	cmd.Flags().StringVar(&address, "listen", fmt.Sprintf("127.0.0.1:%d", nodeconfig.ViewPort), "the address to listen on")
	cmd.Flags().StringVar(&socket, "socket", view.Socket, "the API view's socket, in a directory mounted from the host")
	return cmd
}
