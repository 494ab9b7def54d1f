package yurtadm

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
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
			return operate(cmd, func(home session.Home, out *ui.Progress) error {
				spec, err := o.spec(cmd, out)
				if err != nil {
					return err
				}
				passed := func(summary *plan.Summary) error {
					if summary.APIDown {
						return errors.New("the cluster's API does not answer, so no host was checked\nyurtadm apply starts it")
					}
					skipped := lists.Filter(summary.Skipped, func(address string) bool { return state.FindHost(spec, address) != nil })
					out.Say(ui.Count(len(spec.Hosts)-len(skipped), "host") + " passed every check.")
					return nil
				}
				_, err = cluster.Apply(cmd.Context(), home, spec, cluster.ApplyOptions{DryRun: true, Ignore: o.ignore, Confirm: passed}, out)
				return err
			})
		},
	}
	o.bind(cmd)
	return cmd
}
