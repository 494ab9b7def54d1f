package yurtadm

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// listedChange is an item of history -o json.
type listedChange struct {
	history.Change
	WholeCluster bool     `json:"wholeCluster"`
	Pools        []string `json:"pools"`
	MorePools    int      `json:"morePools,omitempty"` // how many were left out of Pools
}

func newHistoryCommand() *cobra.Command {
	var (
		conn connectionFlags
		f    outputFormat
		pool string
	)
	cmd := &cobra.Command{
		Use:   "history [--pool POOL]",
		Short: "List who changed the cluster, when, and with which command",
		Long: `List the yurtadm commands that changed the cluster, oldest first: the time, the user, the cluster image,
the result and the command. The cluster keeps up to 1,000 entries.

Changes made with kubectl are not listed. They are in the API server's audit log on the control planes.`,
		Example: "  yurtadm history\n  yurtadm history --pool hangzhou -o json",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			entries, err := history.Read(cmd.Context(), c.API)
			if err != nil {
				return err
			}
			if pool != "" {
				// A deleted pool still has a history.
				if entries = lists.Filter(entries, func(e history.Entry) bool { return e.MayAffect(pool) }); !entries.AnyNamesPool(pool) {
					if _, err := c.FindPool(cmd.Context(), pool); err != nil {
						return err
					}
				}
			}
			changes := []listedChange{}
			for _, e := range entries {
				changes = append(changes, listedChange{e.Change, e.WholeCluster, append([]string{}, e.Pools...), e.MorePools})
			}
			return printResult(cmd, f, changes, printChanges)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&pool}, "pool", "only the changes of this `pool`, and those of the whole cluster")
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printChanges(out io.Writer, changes []listedChange) error {
	if len(changes) == 0 {
		_, err := fmt.Fprintln(out, "No change has been recorded.")
		return err
	}
	rows := [][]string{changeHeadings()}
	for _, c := range changes {
		rows = append(rows, changeCells(&c.Change))
	}
	return ui.Table(out, rows)
}

func changeHeadings() []string { return []string{"TIME", "USER", "IMAGE", "RESULT", "COMMAND"} }

// changeCells returns the cells under changeHeadings. They are empty if c is nil.
func changeCells(c *history.Change) []string {
	if c == nil {
		return make([]string, len(changeHeadings()))
	}
	user, image := c.User, c.Image.Name
	if c.Client != "" {
		user += " (" + c.Client + ")"
	}
	if _, hex, hasDigest := strings.Cut(c.Image.Digest, ":"); hasDigest {
		image += fmt.Sprintf(" (%.12s)", hex)
	}
	return lists.Map([]string{c.Time.UTC().Format(time.RFC3339), user, image, c.Result.Text(), c.Command}, ui.Escape)
}
