package yurtadm

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newApplyCommand() *cobra.Command {
	var (
		o        cluster.ApplyOptions
		file     string
		login    clusterfile.SSH
		f        format
		y        yes
		exitCode bool
	)
	cmd := &cobra.Command{
		Use:   "apply -f CLUSTERFILE",
		Short: "Make the cluster match a Clusterfile",
		Long: `Make the cluster match a Clusterfile, and create it if there is none.

It prints each change, host by host, asks on a terminal, and does only that. It also mends
what has drifted on a host. Without a terminal, a plan that removes anything needs --yes.
Running it again finishes an interrupted run.`,
		Example: `  yurtadm apply -f Clusterfile
  yurtadm apply -f Clusterfile --prune --yes
  yurtadm apply -f Clusterfile --dry-run --exit-code -o json`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !o.DryRun && (exitCode || f == "json") {
				return errors.New("--exit-code and -o json are for a plan alone\nadd --dry-run")
			}
			return required(cmd, "file")
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Confirm = y.confirm(cmd); o.DryRun {
				o.Confirm = func(summary *plan.Summary) error { return show(cmd, f, summary, printPlan) }
			} else {
				delete(cmd.Annotations, printsData)
			}
			return operate(cmd, func(home session.Home, out *ui.Progress) error {
				spec, err := readClusterfile(cmd, file, out)
				if err != nil {
					return err
				}
				overrideLogins(spec, login)
				summary, err := cluster.Apply(cmd.Context(), home, spec, o, out)
				if err == nil && exitCode && summary.Differs() {
					return exitError{errors.New("the cluster differs from the file"), exitDrift}
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.VarP(pathOrStdin{&file}, "file", "f", "the `Clusterfile`, or - for standard input")
	flags.BoolVar(&o.Prune, "prune", false, "remove the hosts, and the empty pools, that the file lacks")
	flags.BoolVar(&o.AllowDowngrade, "allow-downgrade", false, "let a pool's nodes move to an older kubelet")
	flags.BoolVar(&o.ForceConflicts, "force-conflicts", false, "put back the fields of the image's objects that were edited")
	flags.BoolVar(&o.DryRun, "dry-run", false, "only print the plan")
	flags.BoolVar(&exitCode, "exit-code", false, "with --dry-run, exit 2 if the cluster differs from the file")
	bindDrain(cmd, &o.DrainLimit)
	bindIgnore(flags, &o.Ignore)
	bindSSH(flags, &login)
	y.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printPlan(out io.Writer, summary *plan.Summary) error {
	_, err := fmt.Fprintln(out, summary)
	return err
}

func overrideLogins(spec *clusterfile.Cluster, flags clusterfile.SSH) {
	spec.SSH = flags.Or(spec.SSH)
	for i, h := range spec.Hosts {
		spec.Hosts[i].SSH = flags.Or(h.SSH)
	}
}
