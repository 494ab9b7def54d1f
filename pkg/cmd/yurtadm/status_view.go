package yurtadm

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Without a flag, status prints a summary if a cluster has more than maxListedPools, or more than both maxListedNodes and
// maxListedCauses.
const (
	maxListedPools  = 20
	maxListedNodes  = 30
	maxListedCauses = 20
)

// statusView is the flags that choose what status shows. They apply to the complete Status, so they work the same through
// the management API of any version.
type statusView struct {
	format    outputFormat
	selection pools.Selection
	all       bool
}

func (v *statusView) bind(cmd *cobra.Command) {
	cmd.Flags().Var(poolListFlag{&v.selection.Pools}, "pool", "show only these `pools`, separated by commas, with all their nodes and problems")
	cmd.Flags().Var(nonEmptyFlag{&v.selection.PoolSelector}, "pool-selector", "show only the pools with these `labels`, with all their nodes and problems")
	cmd.Flags().BoolVar(&v.all, "all", false, "list every pool, node and problem, instead of the summary of a large cluster")
	cmd.MarkFlagsMutuallyExclusive("pool", "pool-selector")
	v.format.bind(cmd)
}

// validate needs no cluster, so a typing error is reported before the checks, which take a while.
func (v *statusView) validate() error {
	if v.selection.PoolSelector == "" {
		return nil
	}
	if _, err := access.ParsePoolSelector(v.selection.PoolSelector); err != nil {
		return fmt.Errorf("--pool-selector: %w\ngive labels such as ring=canary; yurtadm pool list shows the pools' labels", err)
	}
	return nil
}

func (v *statusView) print(out io.Writer, s *status.Status) error {
	s, err := v.filter(s)
	switch {
	case err != nil:
		return err
	case v.format == "json":
		return ui.JSON(out, s)
	case v.all || !v.selection.IsEmpty():
		return printStatusWith(out, s, allNodeRows(s), poolRowsWithCodes(s))
	case len(s.Pools) > maxListedPools, len(s.Nodes) > maxListedNodes && len(s.Problems)+len(s.Warnings)+len(s.Transient) > maxListedCauses:
		return printSummary(out, s)
	}
	return printStatus(out, s)
}

func (v *statusView) filter(s *status.Status) (*status.Status, error) {
	if v.selection.IsEmpty() {
		return s, nil
	}
	known, poolsWereRead := s.KnownPools()
	if !poolsWereRead { // A finding says why, and --watch continues.
		return s.OnlyPools(sets.New(v.selection.Pools...)), nil
	}
	selected, err := v.selection.FindIn(known)
	if err != nil {
		return nil, err
	}
	return s.OnlyPools(sets.New(lists.Map(selected, func(pool daemons.Pool) string { return pool.Name })...)), nil
}

// closingLines returns the lines that follow the findings. They never say that nothing is wrong if a
// filter has removed pools.
func closingLines(s *status.Status) string {
	// Transient has the faults that are too recent to count as problems.
	nothingFound := len(s.Problems)+len(s.Warnings)+len(s.Transient) == 0
	if s.Omitted == nil || s.Omitted.Pools == 0 {
		return ifElse(nothingFound, "Nothing is wrong.\n", "")
	}
	text := ifElse(nothingFound, "No problem was found in "+ifElse(len(s.Pools) == 1, "this pool", "these pools")+".\n", "")
	text += "Not shown: " + ui.Count(s.Omitted.Pools, "other pool")
	if n := s.Omitted.PoolsWithProblems; n > 0 {
		text += fmt.Sprintf(", %d with problems", n)
	}
	if n := s.Omitted.PoolsWithWarnings; n > 0 {
		text += fmt.Sprintf(", %d with warnings", n)
	}
	return text + ". Run yurtadm status for the whole cluster.\n"
}

// poolRowsWithCodes adds the codes of each pool's findings, if any has one, because a finding's line names only a few pools.
func poolRowsWithCodes(s *status.Status) [][]string {
	rows, byPool := poolRows(s.Pools), lists.GroupBy(s.AllFindings(), func(f status.Finding) string { return f.Pool })
	if !slices.ContainsFunc(s.Pools, func(pool status.PoolStatus) bool { return len(byPool[pool.Name]) > 0 }) {
		return rows
	}
	rows[0] = append(rows[0], "FINDINGS")
	for i, pool := range s.Pools {
		codes := sets.New(lists.Map(byPool[pool.Name], func(f status.Finding) string { return string(f.Code) })...)
		rows[i+1] = append(rows[i+1], strings.Join(sets.List(codes), ", "))
	}
	return rows
}
