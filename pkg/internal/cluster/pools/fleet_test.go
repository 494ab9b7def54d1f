//go:build e2e

package pools

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

func (s *testCluster) agent() daemons.Daemon {
	d := daemons.NewReference("kube-system", "agent")
	require.NoError(s, d.AwaitObserved(s.Context(), s.session.API))
	return d
}

func (s *testCluster) versionsInHistory(pool string) []string {
	history, err := s.rollouts(Selection{Pools: []string{pool}}).History(s.Context())
	require.NoError(s, err)
	return lists.Map(history, func(r Revision) string { return r.Version })
}

// agentImage takes the daemon's version and a value for its ConfigMap. configValues and agentPodUIDs describe its pods
// on the control plane, in pool one and in pool two, in that order.
func TestMorePoolsThanSubsets(t *testing.T) {
	s, ctx := newTestCluster(t, agentImage("1", "10")), t.Context()
	s.apply(pinPoolTwo(agentImage("2", "20")))
	require.Equal(t, "two", s.agent().Spec.Subsets[0].Pool)
	s.current = s.changed(func(d *state.Desired) {
		for i := range apps.MaxSubsets + 20 {
			pool := clusterfile.Pool{Name: fmt.Sprint("empty-", i)}
			d.Record.Spec.Pools = append(d.Record.Spec.Pools, pool)
			require.NoError(t, s.session.API.Create(ctx, render.NodePool(pool)))
		}
	})
	// No pool has the label "none".
	everyPool, withNodes := Selection{PoolSelector: "!none"}, Selection{Pools: []string{"one", "two"}}

	t.Log("A pool that gets listed keeps its pod and its history.")
	before := s.agentPodUIDs()
	require.NoError(t, s.rollouts(everyPool).Pause(ctx))
	require.NoError(t, s.rollouts(everyPool).Resume(ctx))
	require.Len(t, s.agent().Spec.Subsets, 2)
	require.Equal(t, before, s.agentPodUIDs())
	require.Equal(t, []string{"1", "2"}, s.versionsInHistory("two"))

	t.Log("New settings reach the pools one after the other, or in waves.")
	s.apply(toImage(agentImage("1", "30")))
	require.Equal(t, []string{"30", "30", "20"}, s.configValues())
	s.poolWaves = rolloutpolicy.PoolWaves{Waves: []intstr.IntOrString{intstr.FromInt32(1)}}
	s.apply(func(d *state.Desired) { d.Image, d.PinnedImages = agentImage("3", "40"), nil })
	require.Equal(t, []string{"40", "40", "40"}, s.configValues())
	require.Len(t, s.agent().Spec.Subsets, 1)
	var poolRollouts apps.PoolRolloutList
	require.NoError(t, s.cluster.List(ctx, &poolRollouts))
	require.Equal(t, []int32{2, 2}, []int32{poolRollouts.Items[0].Status.Waves, poolRollouts.Items[0].Status.Updated})

	t.Log("A failed wave stops the rest. Resume retries it, and undo restores every pool, also the empty ones.")
	before = s.agentPodUIDs()
	err := Upgrade(ctx, s.session, UpgradeOptions{Selection: everyPool, PoolWaves: s.poolWaves, Scope: Scope{Daemon: "agent"}, ContainerImages: map[string]string{"agent": "agent:crash"}})
	require.ErrorContains(t, err, "1 pool failed in wave 1 of 2, such as one")
	require.ErrorContains(t, s.rollouts(Selection{Pools: []string{"two"}}).Wait(ctx), "has stopped")
	changed := s.changed(toImage(agentImage("3", "50")))
	applier, p := &Applier{Session: s.session, Current: s.current, Desired: changed}, steps.NewPlan("shops")
	_, err = applier.PlanValues(ctx, p)
	require.NoError(t, err)
	require.NoError(t, applier.PlanTemplates(ctx, p))
	require.ErrorContains(t, applier.PlanPools(ctx, p), "would update agent in pool two, which the PoolRollout")
	failedAttempt := s.agent().SubsetStatus(daemons.Pool{Name: "one"}).Attempt
	require.NoError(t, s.rollouts(withNodes).Resume(ctx))
	agent := s.agent()
	require.Equal(t, failedAttempt+1, agent.SubsetStatus(daemons.Pool{Name: "one"}).Attempt)
	require.Empty(t, agent.Spec.Retries)
	const toLastGood, noWait = 0, false
	require.NoError(t, s.rollouts(everyPool).Undo(ctx, toLastGood, noWait))
	s.awaitStatus(Selection{})
	// Each row is POOL PHASE TARGET UPDATED/DESIRED.
	s.awaitStatus(Selection{Pools: []string{"one", "two", "empty-7"}}, "one Done 3 1/1", "two Done 3 1/1", "empty-7 Done 3 0/0")
	require.Equal(t, before[2], s.agentPodUIDs()[2])
	require.NoError(t, s.cluster.List(ctx, &poolRollouts))
	require.Empty(t, poolRollouts.Items)

	t.Log("A deleted pool loses its status.")
	require.NoError(t, Delete(ctx, s.session, "empty-7"))
	key := client.ObjectKey{Namespace: agent.Namespace, Name: agent.PoolStatusName("empty-7")}
	require.NoError(t, s.cluster.Await(ctx, "the status to be deleted", func() error {
		if err := s.cluster.Get(ctx, key, &apps.DaemonPoolStatus{}); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s exists", key)
	}))

	t.Log("An image whose controller would ignore the lists is refused.")
	old := agentImage("3", "40")
	// A controller counts as old if the manifests mention this CRD, but not that of DaemonPoolStatus.
	old.Manifests = append(old.Manifests, image.Manifest{YAML: "# uniteddaemonsets.apps.yurtadm.io"})
	require.ErrorContains(t, (&Applier{Session: s.session, Desired: s.changed(toImage(old))}).checkController(ctx), "does not support the lists of pools")
}
