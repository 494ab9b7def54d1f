package yurtadm

import (
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/image/inventory"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newImageListCommand(sources *source.Options) *cobra.Command {
	var (
		output outputFormat
		store  imageStoreFlag
	)
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the cluster images in the local store, or the images in a cluster's image store",
		Example: "  yurtadm image list -o json\n  yurtadm image list --store",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			images, err := inventory.List(cmd.Context(), sources.LocalStore)
			if err != nil {
				return err
			}
			return printResult(cmd, output, images, printImages)
		},
	}
	output.bind(cmd)
	store.bind(cmd, func(cmd *cobra.Command, c *session.Session, _ []string) error {
		images, err := delegate.ListImages(cmd.Context(), c)
		if err != nil {
			return err
		}
		return printResult(cmd, output, images, printStoredImages)
	})
	return cmd
}

func printStoredImages(out io.Writer, images []imagestore.StoredImage) error {
	rows := [][]string{{"NAME", "KIND", "DIGEST", "USED BY"}}
	for _, img := range images {
		rows = append(rows, []string{img.Name, img.Kind, shortDigest(img.Digest), img.UsedBy})
	}
	return ui.Table(out, rows)
}

func printImages(out io.Writer, images []inventory.Summary) error {
	rows := [][]string{{"NAME", "DIGEST", "KUBERNETES", "ARCH", "SIZE", "SIGNATURES"}}
	for _, img := range images {
		rows = append(rows, []string{
			img.Name, shortDigest(img.Digest), img.Kubernetes, strings.Join(img.Architectures, ","), ui.Bytes(img.Size), strconv.Itoa(img.Signatures),
		})
	}
	return ui.Table(out, rows)
}
