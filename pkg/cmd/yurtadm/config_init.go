package yurtadm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func newConfigInitCommand() *cobra.Command {
	file, starter := "Clusterfile", clusterfile.Starter{Name: clusterfile.DefaultName, Image: "edge-v1.36.tar"}
	var controlPlanes []string
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Write an example Clusterfile with comments",
		Example: "  yurtadm config init --name shops --control-plane 10.0.0.11-10.0.0.13",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if starter.ControlPlanes, err = clusterfile.ParseAddresses(controlPlanes); err != nil {
				return fmt.Errorf("--control-plane: %w", err)
			}
			text, err := starter.Text()
			if err != nil {
				return err
			}
			if file == "-" {
				_, err = cmd.OutOrStdout().Write(text)
				return err
			}
			if err := writeNewFile(file, text); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Edit it, then pass it to yurtadm apply -f.\n", file)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.VarP(nonEmptyFlag{&file}, "file", "f", "the `file` to write, or - to print it")
	flags.Var(nonEmptyFlag{&starter.Name}, "name", "the cluster's `name`")
	flags.Var(imageFlag{nonEmptyFlag{&starter.Image}}, "image", "the cluster `image`")
	flags.StringArrayVar(&controlPlanes, "control-plane", []string{"192.0.2.11-192.0.2.13"}, "the control planes' `addresses`")
	return cmd
}

// writeNewFile creates a file that only its owner can read, because the user may add passwords to it.
func writeNewFile(name string, text []byte) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists\nremove it, or specify another file with -f", name)
	} else if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
