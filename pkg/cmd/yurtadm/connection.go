package yurtadm

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// connectionFlags holds the flags that select a running cluster, and that set how to connect to it.
type connectionFlags struct {
	session.ClusterSelection
	// file is the path of a Clusterfile. It is parsed into the field Clusterfile when the command runs.
	file string
}

// isSet reports whether any of the flags is set.
func (conn *connectionFlags) isSet() bool { return *conn != connectionFlags{} }

func (conn *connectionFlags) bind(cmd *cobra.Command) {
	conn.addFlags(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
}

func (conn *connectionFlags) addFlags(flags *pflag.FlagSet) {
	flags.Var(nonEmptyFlag{&conn.Name}, "cluster", "the cluster's `name`, if you have several")
	flags.VarP(pathOrStdinFlag{&conn.file}, "file", "f", "connect to the cluster in this `Clusterfile`, or - for standard input")
	flags.Var(pathFlag{&conn.Kubeconfig}, "kubeconfig", "connect to the cluster with this kubeconfig `file`")
}

// withSession returns a RunE function that connects to the cluster, and passes that session to body.
func (conn *connectionFlags) withSession(body func(*cobra.Command, *session.Session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return runWithHome(cmd, func(home session.Home, out *ui.Progress) (err error) {
			if conn.file != "" {
				if conn.Clusterfile, err = readClusterfile(cmd, conn.file, out); err != nil {
					return err
				}
			}
			c, err := session.Open(cmd.Context(), home, conn.ClusterSelection, out)
			if err != nil {
				return err
			}
			ctx, finish := history.Track(cmd.Context(), c)
			cmd.SetContext(ctx)
			err = body(cmd, c, args)
			finish(err)
			return c.Close(err)
		})
	}
}

// imageStoreFlag is the flag --store, which makes a command use a cluster's image store instead of the local store.
type imageStoreFlag struct {
	connectionFlags
	enabled bool
}

// bind makes cmd run body instead of its own RunE if --store is set.
func (s *imageStoreFlag) bind(cmd *cobra.Command, body func(*cobra.Command, *session.Session, []string) error) {
	cmd.Flags().BoolVar(&s.enabled, "store", false, "act on a cluster's image store")
	bindSSH(cmd.Flags(), &s.SSH)
	s.connectionFlags.bind(cmd)
	local := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case s.enabled:
			return s.withSession(body)(cmd, args)
		case s.isSet():
			return errors.New("the flags that select a cluster require --store")
		}
		return local(cmd, args)
	}
}
