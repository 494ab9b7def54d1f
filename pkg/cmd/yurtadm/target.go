package yurtadm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// target holds the flags that pick a running cluster.
type target struct{ cluster.Target }

func (t *target) bind(cmd *cobra.Command) {
	t.addFlags(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
}

func (t *target) addFlags(flags *pflag.FlagSet) {
	flags.Var(filled{&t.Name}, "cluster", "the cluster's `name`, if you have several")
	flags.VarP(path{&t.Clusterfile}, "file", "f", "reach the cluster through this `Clusterfile`")
	flags.Var(path{&t.Kubeconfig}, "kubeconfig", "reach the cluster through this `file`")
}

// run returns a command's body, which gets the opened cluster.
func (t *target) run(body func(*cobra.Command, *cluster.Cluster, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return operate(cmd, func(home cluster.Home, out *ui.Progress) error {
			c, err := cluster.Open(cmd.Context(), home, t.Target, out)
			if err != nil {
				return err
			}
			defer c.Close()
			return body(cmd, c, args)
		})
	}
}

// clusterStore is the flag --store, which turns a command from the local store to a cluster's.
type clusterStore struct {
	target
	chosen bool
}

// bind gives cmd, whose body is for the local store, a second body.
func (s *clusterStore) bind(cmd *cobra.Command, body func(*cobra.Command, *cluster.Cluster, []string) error) {
	cmd.Flags().BoolVar(&s.chosen, "store", false, "act on a cluster's image store")
	bindSSH(cmd.Flags(), &s.SSH)
	s.target.bind(cmd)
	local := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case s.chosen:
			return s.run(body)(cmd, args)
		case s.Target != cluster.Target{}:
			return errors.New("the flags that name a cluster need --store")
		}
		return local(cmd, args)
	}
}

func bindSSH(flags *pflag.FlagSet, login *clusterfile.SSH) {
	flags.Var(filled{&login.User}, "ssh-user", "log in as this `user`, who is root or may run sudo (default root)")
	flags.IntVar(&login.Port, "ssh-port", 0, "the SSH `port` (default 22)")
	flags.Var(path{&login.Key}, "ssh-key", "the private key's `file` (default: the agent and ssh's own keys)")
	flags.Var(path{&login.KnownHosts}, "known-hosts", "the `file` with the hosts' keys (default ~/.ssh/known_hosts)")
	flags.Var(filled{&login.Config}, "ssh-config", "read this `file` instead of ~/.ssh/config, or none")
	flags.Var(secretFile{&login.Password}, "ssh-password-file", "read the password for SSH and sudo from this `file`")
}

// secretFile is a flag that names a file, and sets what that holds.
type secretFile struct{ to *clusterfile.Secret }

func (s secretFile) Set(name string) error {
	var file string
	if err := (path{&file}).Set(name); err != nil {
		return err
	}
	text, err := readSecret(file)
	*s.to = clusterfile.Secret(text)
	return err
}

func (secretFile) String() string { return "" }
func (secretFile) Type() string   { return "file" }

// aliases lets flags be given by the names that kubeadm and OpenYurt have for them.
func aliases(ours map[string]string) func(*pflag.FlagSet, string) pflag.NormalizedName {
	return func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(ours[name], name))
	}
}

var errEmpty = errors.New("it is empty")

// filled is a flag that refuses an empty value, which is usually a script's unset variable and must
// never widen what a command does.
type filled struct{ to *string }

func (f filled) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errEmpty
	}
	*f.to = text
	return nil
}

func (f filled) String() string { return *f.to }
func (filled) Type() string     { return "string" }

// path is a flag for a file, which it makes absolute since it may be saved for later commands.
type path struct{ to *string }

func (p path) Set(text string) (err error) {
	if text == "" {
		return errEmpty
	}
	// A shell leaves the tilde in --flag=~/file.
	if rest, found := strings.CutPrefix(filepath.ToSlash(text), "~/"); found {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		text = filepath.Join(home, rest)
	}
	*p.to, err = filepath.Abs(text)
	return err
}

func (p path) String() string { return *p.to }
func (path) Type() string     { return "file" }

// imageRef is a flag for a cluster image: a file if there is one by that name, else a reference.
type imageRef struct{ filled }

func (r imageRef) Set(text string) error {
	var file string
	if (path{&file}).Set(text) == nil {
		if _, err := os.Stat(file); err == nil {
			text = file
		}
	}
	return r.filled.Set(text)
}

// required refuses a missing flag with a hint, which cobra's own check lacks.
func required(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); !flag.Changed {
			_, usage := pflag.UnquoteUsage(flag)
			return fmt.Errorf("--%s is needed: %s\nsee %s --help", name, usage, cmd.CommandPath())
		}
	}
	return nil
}
