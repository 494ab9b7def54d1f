package status_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status/statustest"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestCausesThatDifferOnlyInNamesAndNumbersAreOneGroup(t *testing.T) {
	const seed, pools, faultyShare = 1, 2000, 0.1
	s := statustest.Fleet(seed, pools, faultyShare,
		statustest.Offline, statustest.CrashingApplication, statustest.FailedRollout, statustest.MissingFix)
	groups := status.GroupByCause(s.Findings, math.MaxInt)
	require.Len(t, groups, 4)
	for _, group := range groups {
		require.Equal(t, 1, group.Causes)
		require.Len(t, group.Pools, len(group.Findings))
	}
	require.Equal(t, status.FixMissing, groups[3].Findings[0].Code, "warnings are last")
}

func TestCausesAreMergedOnlyAsFarAsTheLimitRequires(t *testing.T) {
	findings := []status.Finding{
		{Code: status.RolloutStalled, Cause: "the rollout of agent 3 is Failed: no image"},
		{Code: status.RolloutStalled, Cause: "the rollout of agent 2 is Failed: no image"},
		{Code: status.RolloutStalled, Cause: "the rollout of agent 2 is Failed: no space", Since: "2030-01-02T00:00:00Z"},
		{Code: status.RolloutStalled, Cause: "the rollout of agent 2 is Failed: no space", Since: "2030-01-01T00:00:00Z"},
		{Code: status.WorkloadCrashing, Cause: "Error", Object: "Pod shop/web-0"},
		{Code: status.WorkloadCrashing, Cause: "Error", Object: "Pod shop/db-0"},
	}
	for limit, sizes := range map[int][]int{5: {2, 1, 1, 1, 1}, 4: {3, 1, 1, 1}, 3: {3, 1, 2}, 2: {4, 2}, 0: {4, 2}} {
		groups := status.GroupByCause(findings, limit)
		require.Equal(t, sizes, lists.Map(groups, func(g status.CauseGroup) int { return len(g.Findings) }), limit)
		require.Equal(t, findings[2], groups[0].Findings[0], "the example has the most frequent cause")
		require.Equal(t, "2030-01-01T00:00:00Z", groups[0].Since)
	}
	require.Empty(t, status.GroupByCause(nil, 0))
}

func TestAPoolHasItsWorstState(t *testing.T) {
	s := &status.Status{
		Pools: []status.PoolStatus{
			{Name: "fine"}, {Name: "both"}, {Name: "warned", Nodes: 1}, {Name: "rebooting", Nodes: 1}, {Name: "restarting"},
			{Name: "moving", Applications: []status.ApplicationStatus{{Phase: apps.PhaseSoaking}}},
		},
		Findings: []status.Finding{
			{Severity: status.Problem}, {Severity: status.Problem, Pool: "both"}, {Severity: status.Problem, Pool: "deleted"},
			{Severity: status.Warning, Pool: "both"}, {Severity: status.Warning, Pool: "warned"},
		},
		TransientFindings: []status.Finding{{Severity: "transient", Pool: "restarting"}},
	}
	require.Equal(t, map[string]status.Health{
		"fine": status.HealthOK, "both": status.HealthProblem, "deleted": status.HealthProblem, "warned": status.HealthWarning,
		"rebooting": status.HealthWaiting, "restarting": status.HealthWaiting, "moving": status.HealthUpdating,
	}, s.PoolHealth())
}

func TestAVersionGroupNamesOnlyWhatItsImageDoesNotImply(t *testing.T) {
	const seed, pools, faultyShare = 1, 200, 0
	s := statustest.Fleet(seed, pools, faultyShare) // Every 100th pool has a newer image.
	s.Pools[1].Daemons[0].Version, s.Pools[1].Daemons[0].OwnVersion = "7", true
	groups := s.GroupByVersion(s.Pools)
	require.Equal(t, []int{197, 2, 1}, lists.Map(groups, func(g status.VersionGroup) int { return len(g.Pools) }))
	require.Equal(t, *s.Image, groups[0].Image)
	require.Empty(t, groups[1].Versions)
	require.Equal(t, []status.Version{{Name: "agent", Version: "7", IsOverride: true}}, groups[2].Versions)

	s.Image = nil
	require.Len(t, s.GroupByVersion(s.Pools[2:3])[0].Versions, 2)
}

func TestAFilterKeepsWhatBelongsToNoPoolAndCountsTheRest(t *testing.T) {
	const seed, pools, faultyShare = 1, 3, 1
	s := statustest.Fleet(seed, pools, faultyShare, statustest.Offline)
	s.Findings = append(s.Findings, status.Finding{Code: status.EtcdNoSpace, Severity: status.Problem, Cause: "etcd is full", NextStep: "free space"})
	s.Transient = []string{"from an older control plane"}
	only := s.OnlyPools(sets.New("shop-0001"))
	require.Len(t, only.Pools, 1)
	require.Len(t, only.Nodes, 2)
	require.Len(t, only.Problems, 2)
	require.Contains(t, only.Problems[0], "node shop-0001-a (pool shop-0001; since ")
	require.Equal(t, "etcd is full; free space", only.Problems[1])
	require.Equal(t, s.Transient, only.Transient)
	require.Equal(t, &status.Omitted{Pools: 2, PoolsWithProblems: 2}, only.Omitted)
	require.Len(t, s.Findings, 4, "the original is unchanged")

	s.TransientFindings = []status.Finding{{Severity: "transient", Pool: "shop-0002"}}
	text, err := json.Marshal(s.OnlyPools(sets.New("shop-0001")))
	require.NoError(t, err)
	require.Contains(t, string(text), `"warnings":[],"transient":[],"omitted":{"pools":2,`)
}
