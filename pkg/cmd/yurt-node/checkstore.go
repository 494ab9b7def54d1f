package yurtnode

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/scrub"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newCheckStore() *cobra.Command {
	return &cobra.Command{
		Use:   "check-store",
		Short: "Print, as JSON, the intact blobs and the incomplete images of this control plane's image store",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := scrub.Check(cmd.Context(), nodeconfig.StoreDir)
			if err != nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		},
	}
}
