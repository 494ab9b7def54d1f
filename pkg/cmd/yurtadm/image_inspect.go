package yurtadm

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/inventory"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newImageInspectCommand(sources *source.Options) *cobra.Command {
	var output outputFormat
	var spdx bool
	cmd := &cobra.Command{
		Use:     "inspect IMAGE",
		Short:   "List every component of an image, with version and digest",
		Example: "  yurtadm image inspect edge-v1.36.tar\n  yurtadm image inspect site:v2 --spdx > site.spdx.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			inv, err := inventory.Load(cmd.Context(), args[0], *sources)
			if err != nil {
				return err
			}
			if spdx {
				return ui.JSON(cmd.OutOrStdout(), inv.SPDX(time.Now()))
			}
			return printResult(cmd, output, inv, printInventory)
		},
	}
	output.bind(cmd)
	cmd.Flags().BoolVar(&spdx, "spdx", false, "print a software bill of materials (SBOM) in SPDX 2.3 JSON")
	return cmd
}

func printInventory(out io.Writer, inv *inventory.Inventory) error {
	rows := [][]string{
		{"Name:", inv.Name},
		{"Digest:", inv.Digest.String()},
		{"Kubernetes:", inv.Kubernetes},
		{"Architectures:", strings.Join(inv.Architectures, ", ")},
		{"Size:", ui.Bytes(inv.Size)},
		{"Signatures:", fmt.Sprint(inv.Signatures)},
	}
	for _, name := range slices.Sorted(maps.Keys(inv.Labels)) {
		rows = append(rows, []string{"Label:", name + "=" + inv.Labels[name]})
	}
	for _, launched := range slices.Concat(inv.Launch, inv.Commands) {
		rows = append(rows, []string{"Launches:", launched})
	}
	if err := ui.Table(out, rows); err != nil {
		return err
	}
	fmt.Fprintln(out)
	rows = [][]string{{"KIND", "NAME", "VERSION", "FOR", "SIZE", "DIGEST"}}
	for _, c := range inv.Components {
		hosts := strings.TrimSpace(c.Arch + " " + string(c.Role))
		rows = append(rows, []string{string(c.Kind), c.Name, c.Version, cmp.Or(hosts, "all"), ui.Bytes(c.Size), shortDigest(c.Digest)})
	}
	return ui.Table(out, rows)
}
