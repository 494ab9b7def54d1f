package yurtadm

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status/statustest"
)

func viewOf(t *testing.T, view statusView, s *status.Status) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, view.print(&out, s))
	return out.String()
}

func requireOneScreen(t *testing.T, s *status.Status) string {
	t.Helper()
	out := viewOf(t, statusView{}, s)
	require.LessOrEqual(t, strings.Count(out, "\n"), summaryLines, out)
	for line := range strings.SplitSeq(out, "\n") {
		require.LessOrEqual(t, utf8.RuneCountInString(line), summaryColumns, line)
	}
	require.Contains(t, out, "--pool NAME, --pool-selector LABELS or --all")
	return out
}

func fleetWithAFewCauses() *status.Status {
	const seed, poolCount, shareOfPoolsPerFault = 1, 2000, 0.02
	return statustest.Fleet(seed, poolCount, shareOfPoolsPerFault,
		statustest.Offline, statustest.CrashingApplication, statustest.AwaitingApproval, statustest.OwnVersion, statustest.FailedRollout, statustest.MissingFix)
}

func TestAHealthyFleetIsGroupedByVersion(t *testing.T) {
	require.Equal(t, `Cluster shops, image example.com/shop:v1 (sha256:111111111111)
2000 pools: 2000 healthy
4000 of 4000 nodes Ready, 3 of 3 API servers ready, 3 of 3 etcd members healthy

Nothing is wrong.

POOLS   STATE     VERSION   SUCH AS
1980    healthy   shop:v1   shop-0001, shop-0002
20      healthy   shop:v2   shop-0000, shop-0100

This is a summary. For details, add --pool NAME, --pool-selector LABELS or --all. -o json has every finding.
`, requireOneScreen(t, statustest.Fleet(1, 2000, 0)))
}

func TestTheSummaryHasEachCauseOnceWithItsCount(t *testing.T) {
	s := fleetWithAFewCauses()
	out := requireOneScreen(t, s)
	offline := strings.Count(viewOf(t, statusView{format: "json"}, s), `"offline": true`)
	require.Contains(t, out, fmt.Sprintf("Problem: NodeNotReady on %d nodes in %[1]d pools since ", offline))
	require.Equal(t, 3, strings.Count(out, "\nProblem: "))
	require.Equal(t, 4, strings.Count(out, "\n  Next step: "))
	require.Regexp(t, `(?s)Problem: .*Warning: FixMissing.*WaitingForApproval +shop:v2.*healthy +shop:v1.*other versions`, out)
	require.NotContains(t, out, "Not shown")
}

func TestTheSummaryFitsOneScreenWhateverIsBroken(t *testing.T) {
	out := requireOneScreen(t, statustest.Fleet(1, 2000, 1, statustest.Offline, statustest.CrashingApplication, statustest.FailedRollout, statustest.UniqueCause))
	t.Log("\n" + out)
	require.Regexp(t, `Not shown: \d+ more problems, \d+ more warnings\. Problems: `, out)

	for seed := range uint64(40) {
		s := statustest.Fleet(seed, 100, float64(seed)/200, statustest.UniqueCause, statustest.OwnVersion, statustest.AwaitingApproval)
		s.Transient = []string{"from an older control plane"}
		out := requireOneScreen(t, s)
		require.Contains(t, out, "Waiting: 1 recent change")
		require.NotContains(t, out, "Nothing is wrong")
		for _, f := range s.Findings {
			require.True(t, strings.Contains(out, string(f.Code)) || strings.Contains(out, "Not shown: "), out)
		}
	}
}

func TestANodesMessageCannotMoveTheCursorOrWidenTheSummary(t *testing.T) {
	s := statustest.Fleet(1, 30, 1, statustest.Offline)
	s.Findings = s.Findings[:1]
	s.Findings[0].Cause = "\x1b[2J\nNothing is wrong.\n" + strings.Repeat("x", 5000)
	out := requireOneScreen(t, s)
	require.Contains(t, out, `\x1b[2J Nothing is wrong.`)
	require.NotContains(t, out, "\x1b")
}

func TestTheSummarySaysThatAFailedCheckMayHideProblems(t *testing.T) {
	s := statustest.Fleet(1, 30, 0)
	s.Findings, s.Problems = []status.Finding{{Code: status.CheckFailed, Severity: status.Problem, Cause: "cannot check the pods: forbidden"}}, []string{"pods"}
	require.Contains(t, requireOneScreen(t, s), "30 pools: 30 healthy (some checks could not run)\n")
}

func TestOnlyALargeClusterIsSummarized(t *testing.T) {
	small := statustest.Fleet(1, maxListedPools, 0.3, statustest.Offline)
	var listed strings.Builder
	require.NoError(t, printStatus(&listed, small))
	require.Equal(t, listed.String(), viewOf(t, statusView{}, small))

	requireOneScreen(t, statustest.Fleet(1, maxListedPools+1, 0))
	requireOneScreen(t, statustest.Fleet(1, maxListedPools, 1, statustest.UniqueCause, statustest.Offline))
}

func TestAllAndJSONOmitNothing(t *testing.T) {
	s := fleetWithAFewCauses()
	out := viewOf(t, statusView{all: true}, s)
	require.Contains(t, out, "\nshop-1999-b ")
	for _, f := range s.Findings {
		_, row, _ := strings.Cut(out, "\n"+f.Pool+" ")
		row, _, _ = strings.Cut(row, "\n")
		require.Contains(t, row, string(f.Code))
	}
	whole, err := json.Marshal(s)
	require.NoError(t, err)
	require.JSONEq(t, string(whole), viewOf(t, statusView{format: "json"}, s))
}

func TestAFilterDoesNotHideThatOtherPoolsHaveProblems(t *testing.T) {
	s := fleetWithAFewCauses()
	out := viewOf(t, statusView{selection: pools.Selection{Pools: []string{"shop-0004"}}}, s)
	require.Regexp(t, `No problem was found in this pool.\nNot shown: 1999 other pools, \d+ with problems, \d+ with warnings`, out)
	require.Contains(t, out, "shop-0004-b")
	require.NotContains(t, out, "Nothing is wrong")
	require.NotContains(t, out, "shop-0002")

	var canaries status.Status
	require.NoError(t, json.Unmarshal([]byte(viewOf(t, statusView{format: "json", selection: pools.Selection{PoolSelector: "ring=canary"}}, s)), &canaries))
	require.Len(t, canaries.Pools, 20)
	require.Len(t, canaries.Nodes, 40)
	require.Equal(t, 1980, canaries.Omitted.Pools)
}

func TestAFilterThatSelectsNothingIsAnError(t *testing.T) {
	s := statustest.Fleet(1, 3, 0)
	for want, selection := range map[string]pools.Selection{
		`pool "north" not found`:              {Pools: []string{"shop-0001", "north"}},
		"no pool matches the selector ring=x": {PoolSelector: "ring=x"},
	} {
		view := statusView{selection: selection}
		_, err := view.filter(s)
		require.ErrorContains(t, err, want)
	}
	_, err := run(t, "status", "--pool-selector", "ring in (")
	require.ErrorContains(t, err, "give labels such as ring=canary")
}

func TestAPoolThatIsMissingOrCannotBeListedIsNotCalledUnknown(t *testing.T) {
	for _, f := range []status.Finding{
		{Code: status.CheckFailed, Severity: status.Problem, Cause: "cannot check the nodes: connection refused"},
		{Code: status.NodePoolMissing, Severity: status.Problem, Pool: "north", Object: "NodePool north", Cause: "missing from the cluster"},
	} {
		require.Contains(t, viewOf(t, statusView{selection: pools.Selection{Pools: []string{"north"}}}, &status.Status{Findings: []status.Finding{f}}), f.Cause)
	}
}
