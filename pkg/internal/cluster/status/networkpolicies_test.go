package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestNodesThatDoNotEnforceAPolicyAreReported(t *testing.T) {
	o := &observed{now: now(), networkPolicies: []networkingv1.NetworkPolicy{{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "deny", CreationTimestamp: ago(time.Hour)}}}}
	problem := corev1.NodeCondition{Type: nodeconfig.PolicyCondition, Status: corev1.ConditionTrue, Message: "disk full"}
	// rules names the ConfigMap with the rules of the node's site. Nodes without a site share "no-site".
	for _, n := range []struct {
		name, program, flag, namespace, rules string
		hasProblem                            bool
	}{
		{"healthy", nodeconfig.YurtNodePath, "--network-policy", "shop", "no-site", false},
		{"failing", nodeconfig.YurtNodePath, "--network-policy", "shop", "no-site", true},
		{"old", nodeconfig.YurtNodePath, "", "shop", "no-site", false},
		{"old-and-unselected", nodeconfig.YurtNodePath, "", "other", "no-site", true},
		{"without-rules", nodeconfig.YurtNodePath, "--network-policy", "shop", "", false},
		{"own-network", "/calico", "", "shop", "", false},
	} {
		node := testNode(n.name, corev1.ConditionTrue, time.Hour)
		node.Annotations = map[string]string{nodeconfig.PolicyAnnotation: n.rules}
		if n.hasProblem {
			node.Status.Conditions = append(node.Status.Conditions, problem)
		}
		o.nodes = append(o.nodes, node)
		o.pods = append(o.pods,
			corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: n.namespace}, Spec: corev1.PodSpec{NodeName: n.name}},
			corev1.Pod{Spec: corev1.PodSpec{NodeName: n.name, HostNetwork: true, Containers: []corev1.Container{{Command: []string{n.program, "network"}, Args: []string{n.flag}}}}})
	}
	require.Equal(t, []string{
		"NetworkPolicyFailing failing: the current NetworkPolicies are not enforced: disk full",
		"NetworkPolicyIgnored old: NetworkPolicy shop/deny is ignored, because its pod network does not enforce policies",
		"NetworkPolicyIgnored without-rules: NetworkPolicy shop/deny is ignored, because the daemon controller has written no rules for its site",
	}, lists.Map(o.checkNetworkPolicies(), func(f Finding) string { return string(f.Code) + " " + f.Node + ": " + f.Cause }))
}
