package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestDeadNodesAndSplitSitesAreReported(t *testing.T) {
	o := &observed{now: now()}
	for _, n := range []struct {
		name      string
		ready     corev1.ConditionStatus
		condition corev1.NodeConditionType
		message   string
	}{
		{"dead", corev1.ConditionUnknown, nodeconfig.DeadCondition, "it does not answer left"},
		{"returned", corev1.ConditionTrue, nodeconfig.DeadCondition, "it does not answer left"},
		{"left", corev1.ConditionTrue, nodeconfig.PeersLostCondition, "dead, offline, removed, returned, right"},
		{"right", corev1.ConditionTrue, nodeconfig.PeersLostCondition, "left"},
		{"offline", corev1.ConditionUnknown, nodeconfig.PeersLostCondition, "left"},
	} {
		node := testNode(n.name, n.ready, time.Hour)
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: n.condition, Status: corev1.ConditionTrue, Reason: nodeconfig.PeersLostReason, Message: n.message, LastTransitionTime: ago(time.Hour),
		})
		o.nodes = append(o.nodes, node)
	}
	require.Equal(t, []string{
		"NodeDead dead: dead or unplugged: it does not answer left",
		"SiteSplit left: online, but cut off from right on the site's LAN, so their pods cannot reach each other",
		"SiteSplit right: online, but cut off from left on the site's LAN, so their pods cannot reach each other",
	}, lists.Map(append(o.checkDeadNodes(), o.checkSplitSites()...), func(f Finding) string { return string(f.Code) + " " + f.Node + ": " + f.Cause }))
}
