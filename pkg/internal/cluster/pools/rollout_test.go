//go:build e2e

package pools

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func (s *testCluster) rollouts(selection Selection) *Rollouts {
	s.Helper()
	rollouts, err := FindRollouts(s.Context(), s.session, selection, Scope{Daemon: "agent"})
	require.NoError(s, err)
	return rollouts
}

// awaitStatus waits until rollout status has these rows, each in the form "POOL PHASE TARGET UPDATED/DESIRED".
func (s *testCluster) awaitStatus(selection Selection, want ...string) {
	s.Helper()
	require.EventuallyWithT(s, func(t *assert.CollectT) {
		rollouts, err := FindRollouts(s.Context(), s.session, selection, Scope{Daemon: "agent"})
		require.NoError(t, err)
		all, err := rollouts.Status(s.Context())
		require.NoError(t, err)
		require.ElementsMatch(t, want, lists.Map(all, func(r RolloutStatus) string {
			return fmt.Sprintf("%s %s %s %d/%d", r.Pool, r.Subset.Phase, r.Subset.TargetVersion, r.Subset.Updated, r.Subset.Desired)
		}))
	}, time.Minute, 100*time.Millisecond)
}

func (s *testCluster) upgrade(selection Selection, tag string, noWait bool) error {
	return Upgrade(s.Context(), s.session, UpgradeOptions{
		Selection: selection, Scope: Scope{Daemon: "agent"}, ContainerImages: map[string]string{"agent": "agent:" + tag}, NoWait: noWait,
	})
}

func TestRolloutCommandsActOnSeveralPools(t *testing.T) {
	const tag, configMapValue = "1", "10"
	s, ctx := newTestCluster(t, agentImage(tag, configMapValue)), t.Context()
	for _, name := range []string{"one", "two"} {
		require.NoError(t, Create(ctx, s.session, clusterfile.Pool{Name: name, Labels: map[string]string{"ring": "canary"}}))
	}
	canaries, wholeCluster := Selection{PoolSelector: "ring=canary"}, Selection{}
	s.awaitStatus(canaries, "one Done 1 1/1", "two Done 1 1/1")
	s.awaitStatus(wholeCluster)

	t.Log("Paused rollouts are listed as unfinished, until they are resumed.")
	require.NoError(t, s.rollouts(canaries).Pause(ctx))
	require.NoError(t, s.upgrade(canaries, "2", true))
	s.awaitStatus(wholeCluster, "one Paused 2 0/1", "two Paused 2 0/1")
	require.NoError(t, s.rollouts(canaries).Resume(ctx))
	require.NoError(t, s.rollouts(wholeCluster).Wait(ctx))
	s.awaitStatus(canaries, "one Done 2 1/1", "two Done 2 1/1")

	t.Log("Waiting fails if one pool has failed, and undo rolls back only the pools that the upgrade reached.")
	require.ErrorContains(t, s.upgrade(canaries, "crash", false), "not started: two")
	for _, selection := range []Selection{canaries, wholeCluster} {
		require.ErrorContains(t, s.rollouts(selection).Wait(ctx), "to roll back: yurtadm rollout undo --pool one")
	}
	const toLastGood, noWait = 0, false
	require.NoError(t, s.rollouts(canaries).Undo(ctx, toLastGood, noWait))
	require.ErrorContains(t, s.rollouts(canaries).Undo(ctx, toLastGood, noWait),
		"was a rollback, which did not include pool two")
	s.awaitStatus(canaries, "one Done 2 1/1", "two Done 2 1/1")

	t.Log("One command approves the wave of each pool.")
	agent := daemons.NewReference("kube-system", "agent")
	require.NoError(t, agent.Edit(ctx, s.session.API, func(d daemons.Daemon) error {
		d.Spec.Strategy.Waves[0].Approval = true
		return nil
	}))
	require.NoError(t, s.upgrade(canaries, "4", true))
	s.awaitStatus(wholeCluster, "one WaitingForApproval 4 0/1", "two WaitingForApproval 4 0/1")
	require.NoError(t, s.rollouts(Selection{Pools: []string{"two", "one"}}).Approve(ctx))
	s.awaitStatus(canaries, "one Done 4 1/1", "two Done 4 1/1")
}
