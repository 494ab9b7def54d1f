package yurtadm

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// target holds the flags that select a running cluster.
type target struct {
	session.Target
	// file is read into Target.Clusterfile when the command runs.
	file string
}

// isSet reports whether any of the flags is set.
func (t *target) isSet() bool { return *t != target{} }

func (t *target) bind(cmd *cobra.Command) {
	t.addFlags(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
}

func (t *target) addFlags(flags *pflag.FlagSet) {
	flags.Var(nonEmptyFlag{&t.Name}, "cluster", "the cluster's `name`, if you have several")
	flags.VarP(pathOrStdinFlag{&t.file}, "file", "f", "connect to the cluster in this `Clusterfile`, or - for standard input")
	flags.Var(pathFlag{&t.Kubeconfig}, "kubeconfig", "connect to the cluster with this kubeconfig `file`")
}

// run returns a RunE function that opens a session to the cluster and passes it to body.
func (t *target) run(body func(*cobra.Command, *session.Session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return runWithHome(cmd, func(home session.Home, out *ui.Progress) (err error) {
			if t.file != "" {
				if t.Clusterfile, err = readClusterfile(cmd, t.file, out); err != nil {
					return err
				}
			}
			c, err := session.Open(cmd.Context(), home, t.Target, out)
			if err != nil {
				return err
			}
			return c.Close(body(cmd, c, args))
		})
	}
}

// clusterStore is the flag --store, which makes a command use a cluster's image store instead of the local store.
type clusterStore struct {
	target
	enabled bool
}

// bind makes cmd run body instead of its own RunE if --store is set.
func (s *clusterStore) bind(cmd *cobra.Command, body func(*cobra.Command, *session.Session, []string) error) {
	cmd.Flags().BoolVar(&s.enabled, "store", false, "act on a cluster's image store")
	bindSSH(cmd.Flags(), &s.SSH)
	s.target.bind(cmd)
	local := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case s.enabled:
			return s.run(body)(cmd, args)
		case s.isSet():
			return errors.New("the flags that select a cluster require --store")
		}
		return local(cmd, args)
	}
}
