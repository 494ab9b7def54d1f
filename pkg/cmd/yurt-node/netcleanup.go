package yurtnode

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/netcleanup"
)

// newNetCleanup returns the command "unplumb", which removes a host's cluster networking. That name must stay, because
// yurtadm reset also runs the command on nodes of earlier releases.
func newNetCleanup() *cobra.Command {
	var (
		dryRun bool
		socket string
		keep   []string
	)
	cmd := &cobra.Command{
		Use:   "unplumb",
		Short: "Remove the cluster's network interfaces, nftables tables and tc filter, as a step of yurtadm reset",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var found []netcleanup.Leftover
			if cmd.Flags().Changed("pods") {
				found, err = netcleanup.ListPods(cmd.Context(), socket)
			} else {
				found, err = netcleanup.ListNetworkLeftovers(keep)
			}
			for _, leftover := range found {
				fmt.Fprintln(cmd.OutOrStdout(), leftover.Name)
				if dryRun {
					continue
				}
				if failure := leftover.Remove(); failure != nil {
					err = errors.Join(err, fmt.Errorf("remove the %s: %w", leftover.Name, failure))
				}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only print what would be removed")
	cmd.Flags().StringVar(&socket, "pods", "", "remove the kubelet's pods from the container runtime at this `socket` instead")
	cmd.Flags().StringSliceVar(&keep, "keep", nil, `shared nftables tables to keep because they existed before the installation, such as "ip nat"`)
	return cmd
}
