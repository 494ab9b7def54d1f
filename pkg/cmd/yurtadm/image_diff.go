package yurtadm

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/inventory"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newImageDiffCommand(sources *source.Options) *cobra.Command {
	var output outputFormat
	cmd := &cobra.Command{
		Use:     "diff OLD_IMAGE NEW_IMAGE",
		Short:   "Show which components differ between two images",
		Example: "  yurtadm image diff demo-v1.tar demo-v2.tar",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			before, err := inventory.Load(cmd.Context(), args[0], *sources)
			if err != nil {
				return err
			}
			after, err := inventory.Load(cmd.Context(), args[1], *sources)
			if err != nil {
				return err
			}
			return printResult(cmd, output, inventory.Compare(before, after), printDifference)
		},
	}
	output.bind(cmd)
	return cmd
}

func printDifference(out io.Writer, diff inventory.Difference) error {
	if len(diff.Changes) == 0 {
		_, err := fmt.Fprintln(out, "The images have the same content.")
		return err
	}
	state := func(c *inventory.Component) string {
		if c == nil {
			return ""
		}
		return strings.Join(strings.Fields(fmt.Sprint(c.Version, " ", shortDigest(c.Digest), " ", c.Mode, " ", c.Role)), " ")
	}
	rows := [][]string{{"KIND", "NAME", "OLD", "NEW"}}
	for _, change := range diff.Changes {
		c := cmp.Or(change.New, change.Old)
		rows = append(rows, []string{strings.TrimSpace(string(c.Kind) + " " + c.Arch), c.Name, state(change.Old), state(change.New)})
	}
	if err := ui.Table(out, rows); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "\nThe new image has %s that is not in the old image.\n", ui.Bytes(diff.NewBytes))
	return err
}
