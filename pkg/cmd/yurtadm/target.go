package yurtadm

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// target holds the flags that pick a running cluster.
type target struct {
	session.Target
	// file is read into Target.Clusterfile when the command runs.
	file string
}

// given reports whether any of the flags is set.
func (t *target) given() bool { return *t != target{} }

func (t *target) bind(cmd *cobra.Command) {
	t.addFlags(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
}

func (t *target) addFlags(flags *pflag.FlagSet) {
	flags.Var(filled{&t.Name}, "cluster", "the cluster's `name`, if you have several")
	flags.VarP(pathOrStdin{&t.file}, "file", "f", "reach the cluster through this `Clusterfile`, or - for standard input")
	flags.Var(path{&t.Kubeconfig}, "kubeconfig", "reach the cluster through this `file`")
}

// run returns a command's body, which gets the opened cluster.
func (t *target) run(body func(*cobra.Command, *session.Session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return operate(cmd, func(home session.Home, out *ui.Progress) (err error) {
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

// clusterStore is the flag --store, which turns a command from the local store to a cluster's.
type clusterStore struct {
	target
	chosen bool
}

// bind gives cmd, whose body is for the local store, a second body.
func (s *clusterStore) bind(cmd *cobra.Command, body func(*cobra.Command, *session.Session, []string) error) {
	cmd.Flags().BoolVar(&s.chosen, "store", false, "act on a cluster's image store")
	bindSSH(cmd.Flags(), &s.SSH)
	s.target.bind(cmd)
	local := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case s.chosen:
			return s.run(body)(cmd, args)
		case s.given():
			return errors.New("the flags that name a cluster need --store")
		}
		return local(cmd, args)
	}
}
