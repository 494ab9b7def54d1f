package status

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func nodeStatus(nodes []corev1.Node) []NodeStatus {
	all := []NodeStatus{}
	for _, node := range nodes {
		ready := kube.NodeReady(&node).Status
		all = append(all, NodeStatus{
			Name: node.Name, Address: internalIP(&node), Pool: poolOf(&node), Kubelet: node.Status.NodeInfo.KubeletVersion,
			ControlPlane: metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane),
			Ready:        ready == corev1.ConditionTrue, Offline: ready == corev1.ConditionUnknown,
		})
	}
	return all
}

func poolOf(node *corev1.Node) string { return node.Labels[openyurt.NodePoolLabel] }

// isReady is false for nil.
func isReady(node *corev1.Node) bool {
	return node != nil && kube.NodeReady(node).Status == corev1.ConditionTrue
}

func internalIP(node *corev1.Node) string {
	if found := lists.Find(node.Status.Addresses, func(a *corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); found != nil {
		return found.Address
	}
	return ""
}

func nodeFinding(code Code, node *corev1.Node, since time.Time, cause, next string) Finding {
	return Finding{
		Code: code, Severity: Problem, Pool: poolOf(node), Node: node.Name, Since: timestamp(since),
		Cause: cause, NextStep: next, noun: "node", name: node.Name,
	}
}

func (o *observed) checkNodes() (found []Finding) {
	for _, node := range o.nodes {
		if isReady(&node) {
			found = append(found, o.checkPressure(&node)...)
		} else {
			found = append(found, o.notReady(&node))
		}
		if !node.Spec.Unschedulable {
			continue
		}
		if since := cordonedSince(&node); o.lasted(since) {
			cause, next := "cordoned, so it gets no new pods", "run kubectl uncordon "+node.Name
			if state.NodeOf(&node).Drained {
				cause, next = "cordoned for a removal that has not finished", "run the reset or apply --prune again"
			}
			found = append(found, nodeFinding(NodeCordoned, &node, since, cause, next))
		}
	}
	return found
}

func (o *observed) notReady(node *corev1.Node) Finding {
	ready := kube.NodeReady(node)
	since := cmp.Or(ready.LastTransitionTime, node.CreationTimestamp).Time
	f := nodeFinding(NodeNotReady, node, since, "offline", "check the host's power and network, then journalctl -u kubelet on it")
	if ready.Status == corev1.ConditionFalse {
		f.Cause, f.NextStep = "NotReady: "+oneLine(ready.Message), "see kubectl describe node "+node.Name+", and journalctl -u kubelet on it"
	}
	if !o.lasted(since) {
		f.Severity = transient
	}
	return f
}

func (o *observed) checkPressure(node *corev1.Node) (found []Finding) {
	nextSteps := map[corev1.NodeConditionType]string{
		corev1.NodeDiskPressure:       "free disk space or inodes on the host",
		corev1.NodeMemoryPressure:     "free memory on the host, or set memory limits for its pods",
		corev1.NodePIDPressure:        "find what starts so many processes on the host",
		corev1.NodeNetworkUnavailable: "check the pod network's pod on the node",
	}
	for _, c := range node.Status.Conditions {
		if next := nextSteps[c.Type]; next != "" && c.Status == corev1.ConditionTrue && o.lasted(c.LastTransitionTime.Time) {
			found = append(found, nodeFinding(NodePressure, node, c.LastTransitionTime.Time, withDetail(string(c.Type), c.Message), next))
		}
	}
	return found
}

// cordonedSince returns zero if the time is unknown. Kubernetes does not date the taint, so the time
// is that of the last change by whoever set the field.
func cordonedSince(node *corev1.Node) time.Time {
	for _, entry := range node.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:unschedulable"`) {
			return entry.Time.Time
		}
	}
	return time.Time{}
}

func withDetail(reason, message string) string {
	if message == "" {
		return reason
	}
	return reason + ": " + strings.TrimSuffix(oneLine(message), ".")
}
