package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newPreflightCommand() *cobra.Command {
	var o initOptions
	cmd := &cobra.Command{
		Use:     "preflight",
		Short:   "Check hosts as init and apply would, and change nothing",
		Example: "  yurtadm preflight -f Clusterfile",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return operate(cmd, func(home cluster.Home, out *ui.Progress) error {
				spec, err := o.spec(out)
				if err != nil {
					return err
				}
				_, err = cluster.Apply{DryRun: true, Ignore: o.ignore, Confirm: func(plan *cluster.Plan) error {
					out.Say(ui.Count(len(spec.Hosts)-len(plan.Skipped), "host") + " passed every check.")
					return nil
				}}.Run(cmd.Context(), home, spec, out)
				return err
			})
		},
	}
	o.bind(cmd)
	return cmd
}
