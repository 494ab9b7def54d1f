package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func newConfigCommand() *cobra.Command {
	return newGroupCommand("config", "Create, validate or export a Clusterfile",
		newConfigInitCommand(), newConfigViewCommand(), newConfigExportCommand(), newConfigSchemaCommand())
}

func newConfigExportCommand() *cobra.Command {
	var conn connectionFlags
	cmd := &cobra.Command{
		Use:         "export",
		Short:       "Print the Clusterfile of a running cluster, including every join and upgrade",
		Example:     "  yurtadm config export >Clusterfile",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{machineReadableOutputAnnotation: "true"},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			file, err := c.Export()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(file)
			}
			return err
		}),
	}
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	return cmd
}

func newConfigViewCommand() *cobra.Command {
	var file, output string
	cmd := &cobra.Command{
		Use:   "view [FILE]",
		Short: "Validate a Clusterfile and print it with its defaults",
		Long: `Validate a Clusterfile and print it with its defaults. Secrets are hidden.
It contacts no host and needs no image.`,
		Example: `  yurtadm config view Clusterfile
  yurtadm config view -f Clusterfile -o json | jq -r '.spec.hosts[].ips[]'`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if cmd.Flags().Changed("file") {
					return fmt.Errorf("two files were specified, %s and %s\nspecify only one, with or without -f", file, args[0])
				}
				if err := cmd.Flags().Set("file", args[0]); err != nil {
					return err
				}
			}
			view := clusterfile.RedactedYAML
			if output == "json" {
				view = clusterfile.RedactedJSON
			} else if output != "yaml" {
				return fmt.Errorf("--output %q is invalid: use yaml or json", output)
			}
			cluster, warnings, err := loadClusterfile(cmd, file)
			for _, warning := range warnings {
				cmd.PrintErrln("Warning:", warning)
			}
			if err != nil {
				return err
			}
			cluster.Default()
			if err := cluster.Validate(); err != nil {
				return err
			}
			if err := cluster.CheckHostsFitSubnets(); err != nil {
				return err
			}
			text, err := view(cluster)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	file = "Clusterfile"
	cmd.Flags().VarP(pathOrStdinFlag{&file}, "file", "f", "the `Clusterfile`, or - for standard input")
	cmd.Flags().StringVarP(&output, "output", "o", "yaml", "output format: yaml or json")
	return cmd
}

func newConfigSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the Clusterfile's JSON Schema, for editors",
		Example: "  yurtadm config schema >clusterfile.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := clusterfile.Schema()
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(schema)
			return err
		},
	}
}
