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
		Short:   "Run the preflight checks of init and apply, without changing anything",
		Example: "  yurtadm preflight -f Clusterfile",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runWithHome(cmd, func(home session.Home, out *ui.Progress) error {
				spec, err := o.spec(cmd, out)
				if err != nil {
					return err
				}
				// A dry run of apply calls this with its plan, and only after the preflight checks have passed.
				passed := func(summary *plan.Summary) error {
					if summary.APIDown {
						return errors.New("the Kubernetes API is unreachable, so no host was checked\nrun yurtadm apply to start it")
					}
					skipped := lists.Filter(summary.Skipped, func(address string) bool { return state.FindHost(spec, address) != nil })
					out.Print(ui.Count(len(spec.Hosts)-len(skipped), "host") + " passed every check.")
					return nil
				}
				_, err = cluster.Apply(cmd.Context(), home, spec, cluster.ApplyOptions{DryRun: true, IgnoredChecks: o.ignore, Confirm: passed}, out)
				return err
			})
		},
	}
	o.bind(cmd)
	return cmd
}
