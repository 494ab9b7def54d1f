package yurtadm

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
)

func bindRegistry(flags *pflag.FlagSet, o *registry.Options) {
	flags.Var(paths{&o.CAs}, "registry-ca", "also trust the CA in this PEM `file` (default $"+registry.CAVariable+")")
	flags.StringArrayVar(&o.Mirrors, "registry-mirror", nil, "ask a mirror first, given as `"+registry.MirrorSyntax+"` (default $"+registry.MirrorsVariable+")")
	flags.StringSliceVar(&o.PlainHTTP, "plain-http", nil, "let the registry at this `HOST[:PORT]` speak plain HTTP (default $"+registry.PlainHTTPVariable+")")
}

// pulling gives the registry flags to a command that may pull a cluster image.
func pulling(cmd *cobra.Command) *cobra.Command {
	var o registry.Options
	bindRegistry(cmd.Flags(), &o)
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// apply takes an image that it cannot read to be the recorded one, which would hide a bad flag.
		if _, err := registry.New(o); err != nil {
			return err
		}
		cmd.SetContext(session.WithRegistry(cmd.Context(), o))
		return run(cmd, args)
	}
	return cmd
}
