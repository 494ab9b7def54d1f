package daemon

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

func TestAPeerHoldsANodeByItsLabelsAndByWhatItHasPlanned(t *testing.T) {
	store := newNodeStore(nil, nil)
	see := func(labels map[string]string) *nodeView {
		store.observe(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: labels}})
		return store.nodes["n"]
	}
	planned := func(view *nodeView, claim rollout.Claim) notice {
		return notice{claims: map[string]rollout.Claim{"n": claim}, epochs: map[string]uint64{"n": view.epoch}}
	}
	resting, heartbeat, relabelled := see(nil), see(nil), see(map[string]string{"pool": "other"})
	moving := see(encodeState("cni", false, rollout.State{Move: rollout.Move{Stage: rollout.Moving, To: "r1"}}))
	watched := see(encodeState("cni", false, rollout.State{Move: rollout.Move{Stage: rollout.Watched, To: "r1"}}))

	for name, c := range map[string]struct {
		node           *nodeView
		notice         notice
		earlier, later rollout.Claim
	}{
		"nothing due":            {heartbeat, planned(resting, rollout.Unclaimed), rollout.Unclaimed, rollout.Unclaimed},
		"due":                    {resting, planned(resting, rollout.Due), rollout.Due, rollout.Unclaimed},
		"not planned yet":        {resting, notice{}, rollout.Due, rollout.Unclaimed},
		"node changed since":     {relabelled, planned(resting, rollout.Unclaimed), rollout.Due, rollout.Unclaimed},
		"moving after a restart": {moving, notice{}, rollout.Busy, rollout.Busy},
		"soaking":                {watched, planned(watched, rollout.Unclaimed), rollout.Unclaimed, rollout.Unclaimed},
		"stuck":                  {moving, planned(moving, rollout.Stuck), rollout.Stuck, rollout.Stuck},
		"halted":                 {resting, notice{halted: true}, rollout.Unclaimed, rollout.Unclaimed},
		"halted in mid-move":     {moving, notice{halted: true}, rollout.Stuck, rollout.Stuck},
	} {
		require.Equal(t, c.earlier, (&peer{id: "cni", first: true, notice: c.notice}).claim(c.node), name)
		require.Equal(t, c.later, (&peer{id: "cni", notice: c.notice}).claim(c.node), name)
	}
}
