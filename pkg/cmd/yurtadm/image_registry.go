package yurtadm

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
)

func bindRegistry(flags *pflag.FlagSet, o *registry.Options) {
	flags.Var(pathListFlag{&o.CAs}, "registry-ca", "also trust the CA in this PEM `file` (default $"+registry.CAVariable+")")
	flags.StringArrayVar(&o.Mirrors, "registry-mirror", nil, "try a registry mirror first, given as `"+registry.MirrorSyntax+"` (default $"+registry.MirrorsVariable+")")
	flags.StringSliceVar(&o.PlainHTTP, "plain-http", nil, "allow plain HTTP for the registry at this `HOST[:PORT]` (default $"+registry.PlainHTTPVariable+")")
}

// withRegistryFlags adds the registry flags to a command that may pull a cluster image.
func withRegistryFlags(cmd *cobra.Command) *cobra.Command {
	var o registry.Options
	bindRegistry(cmd.Flags(), &o)
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Validate now: if apply cannot read an image, it uses the image in the cluster record, which would hide an
		// invalid flag.
		if _, err := registry.New(o); err != nil {
			return err
		}
		cmd.SetContext(session.WithRegistry(cmd.Context(), o))
		return run(cmd, args)
	}
	return cmd
}
