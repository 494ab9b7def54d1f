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
		Short: "Bring the host's view of the API into this pod",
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
	cmd.Flags().StringVar(&address, "listen", fmt.Sprintf("127.0.0.1:%d", nodeconfig.ViewPort), "the address to offer the view at")
	cmd.Flags().StringVar(&socket, "socket", view.Socket, "the view's socket, in a folder mounted from the host")
	return cmd
}
