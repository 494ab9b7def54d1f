package daemon

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

func TestOtherDaemonMoveStatusFollowsNodeLabelsAndLastPlan(t *testing.T) {
	store := newNodeStore(nil, nil)
	observe := func(labels map[string]string) *cachedNode {
		store.observe(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: labels}})
		return store.nodes["n"]
	}
	planned := func(node *cachedNode, status rollout.MoveStatus) planSummary {
		return planSummary{moveStatuses: map[string]rollout.MoveStatus{"n": status}, nodeChangeNumbers: map[string]uint64{"n": node.changeNumber}}
	}
	idle, heartbeat, relabelled := observe(nil), observe(nil), observe(map[string]string{"pool": "other"})
	const adopted = false
	moving := observe(encodeState("cni", adopted, rollout.State{Move: rollout.Move{Stage: rollout.Moving, To: "r1"}}))
	soaking := observe(encodeState("cni", adopted, rollout.State{Move: rollout.Move{Stage: rollout.Soaking, To: "r1"}}))

	// earlier and later are the wanted statuses if the other daemon has a lower or a higher position in the sequence.
	for name, c := range map[string]struct {
		node           *cachedNode
		summary        planSummary
		earlier, later rollout.MoveStatus
	}{
		"nothing pending":           {heartbeat, planned(idle, rollout.NoMove), rollout.NoMove, rollout.NoMove},
		"pending":                   {idle, planned(idle, rollout.MovePending), rollout.MovePending, rollout.NoMove},
		"not planned yet":           {idle, planSummary{}, rollout.MovePending, rollout.NoMove},
		"node changed since":        {relabelled, planned(idle, rollout.NoMove), rollout.MovePending, rollout.NoMove},
		"moving after a restart":    {moving, planSummary{}, rollout.MoveActive, rollout.MoveActive},
		"soaking":                   {soaking, planned(soaking, rollout.NoMove), rollout.NoMove, rollout.NoMove},
		"stuck":                     {moving, planned(moving, rollout.MoveStuck), rollout.MoveStuck, rollout.MoveStuck},
		"cannot plan":               {idle, planSummary{cannotPlan: true}, rollout.NoMove, rollout.NoMove},
		"cannot plan during a move": {moving, planSummary{cannotPlan: true}, rollout.MoveStuck, rollout.MoveStuck},
	} {
		require.Equal(t, c.earlier, (&otherDaemon{id: "cni", earlier: true, planSummary: c.summary}).moveStatus(c.node), name)
		require.Equal(t, c.later, (&otherDaemon{id: "cni", planSummary: c.summary}).moveStatus(c.node), name)
	}
}
