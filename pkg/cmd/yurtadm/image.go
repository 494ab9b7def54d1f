package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageCommand() *cobra.Command {
	sources := &source.Options{}
	cmd := group("image", "Build, sign, carry and inspect cluster images",
		newImageBuildCommand(sources),
		newImageAddCommand(),
	)
	cmd.Long = `A cluster image holds a site's whole software. Wherever a command takes an IMAGE, that is the path of
an archive, a name in the local store, or a registry reference.`
	flags := cmd.PersistentFlags()
	flags.StringArrayVar(&sources.Registry.CAs, "registry-ca", nil, "also trust the CA in this PEM `file` (default $"+registry.CAVariable+")")
	flags.StringArrayVar(&sources.Registry.Mirrors, "registry-mirror", nil, "ask a mirror first, given as `REGISTRY=HOST[/PREFIX]` (default $"+registry.MirrorsVariable+")")
	return cmd
}
