package yurtadm

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newApplyCommand() *cobra.Command {
	var (
		o            cluster.ApplyOptions
		file         string
		login        clusterfile.SSH
		f            outputFormat
		y            yesFlag
		exitCode     bool
		pruneObjects []string
		waves        poolWaveFlags
	)
	cmd := &cobra.Command{
		Use:   "apply -f CLUSTERFILE",
		Short: "Make the cluster match a Clusterfile",
		Long: `Make the cluster match a Clusterfile, and create it if it does not exist.

It prints the planned changes for each host, asks for confirmation on a terminal, and makes
only those changes. It also repairs configuration drift on the hosts. Without a terminal,
a plan that removes anything requires --yes. Run it again to resume an interrupted run.

With --kubeconfig it logs in to no host, and so does not check the hosts. If a change needs
SSH, it names that change and changes nothing.`,
		Example: `  yurtadm apply -f Clusterfile
  yurtadm apply -f Clusterfile --prune --yes
  yurtadm apply -f Clusterfile --dry-run --exit-code -o json
  yurtadm apply -f Clusterfile --kubeconfig ci.kubeconfig`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.PoolWaves, err = waves.parse(cmd); err != nil {
				return err
			}
			if o.PruneObjects, err = retired.ParseNames(pruneObjects); err != nil {
				return fmt.Errorf("--prune-object: %w", err)
			}
			if o.DeleteVolumes && !o.Prune {
				return errors.New("--delete-volumes requires --prune\nadd --prune")
			}
			if len(o.PruneObjects) > 0 && !o.Prune {
				return errors.New("--prune-object requires --prune\nadd --prune")
			}
			if !o.DryRun && (exitCode || f == "json") {
				return errors.New("--exit-code and -o json require a dry run\nadd --dry-run")
			}
			return requireFlags(cmd, "file")
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Confirm = y.confirm(cmd); o.DryRun {
				o.Confirm = func(summary *plan.Summary) error { return printResult(cmd, f, summary, printPlan) }
			} else {
				// Only a dry run reserves standard output for the plan. A real run prints its progress there.
				delete(cmd.Annotations, machineReadableOutputAnnotation)
			}
			return runWithHome(cmd, func(home session.Home, out *ui.Progress) error {
				spec, err := readClusterfile(cmd, file, out)
				if err != nil {
					return err
				}
				overrideSSH(spec, login)
				summary, err := cluster.Apply(cmd.Context(), home, spec, o, out)
				if err == nil && exitCode && summary.HasDifferences() {
					return exitError{errors.New("the cluster differs from the file"), exitDriftOrProblem}
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.VarP(pathOrStdinFlag{&file}, "file", "f", "the `Clusterfile`, or - for standard input")
	flags.BoolVar(&o.Prune, "prune", false, "remove the hosts and the empty pools that are not in the file, and the daemons, applications and objects that no image in use has")
	flags.BoolVar(&o.DeleteVolumes, "delete-volumes", false, "with --prune, also delete the data of the removed hosts' local volumes")
	flags.StringSliceVar(&pruneObjects, "prune-object", nil, "with --prune, also delete this `KIND/[NAMESPACE/]NAME` that the plan keeps, such as a PersistentVolumeClaim or a CRD")
	flags.Var(pathFlag{&o.Kubeconfig}, "kubeconfig", "use only this kubeconfig `file`, and no SSH")
	flags.BoolVar(&o.AllowDowngrade, "allow-downgrade", false, "allow a pool's nodes to downgrade to an older kubelet")
	flags.BoolVar(&o.ForceConflicts, "force-conflicts", false, "revert what other commands have changed, and edits of the cluster image's objects")
	flags.BoolVar(&o.NoWait, "no-wait", false, "leave the rollout in the pools to the cluster, in waves, instead of waiting for it")
	flags.BoolVar(&o.DryRun, "dry-run", false, "only print the plan")
	flags.BoolVar(&exitCode, "exit-code", false, "with --dry-run, exit 2 if the cluster differs from the file")
	waves.bind(flags, "with waves of pools, how long the pools of each wave must stay healthy")
	bindDrainTimeout(cmd, &o.DrainTimeout)
	bindIgnorePreflight(flags, &o.IgnoredChecks)
	bindSSH(flags, &login)
	y.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printPlan(out io.Writer, summary *plan.Summary) error {
	_, err := fmt.Fprintln(out, summary)
	return err
}

// overrideSSH gives the SSH flags priority over the Clusterfile's SSH settings, for every host.
func overrideSSH(spec *clusterfile.Cluster, flags clusterfile.SSH) {
	spec.SSH = flags.WithDefaults(spec.SSH)
	for i, h := range spec.Hosts {
		spec.Hosts[i].SSH = flags.WithDefaults(h.SSH)
	}
}
