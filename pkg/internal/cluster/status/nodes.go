package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func nodeStatus(nodes []corev1.Node) []NodeStatus {
	all := []NodeStatus{}
	for _, node := range nodes {
		ready := kube.NodeReadyCondition(&node).Status
		all = append(all, NodeStatus{
			Name: node.Name, Address: internalIP(&node), Pool: poolOf(&node), Kubelet: node.Status.NodeInfo.KubeletVersion,
			ControlPlane: isControlPlane(&node), Schedulable: state.NewNode(&node).Schedulable,
			Ready: ready == corev1.ConditionTrue, Offline: ready == corev1.ConditionUnknown,
		})
	}
	return all
}

func poolOf(node *corev1.Node) string { return node.Labels[openyurt.NodePoolLabel] }

func isControlPlane(node *corev1.Node) bool {
	return metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane)
}

// isReady returns false for a nil node.
func isReady(node *corev1.Node) bool {
	return node != nil && kube.NodeReadyCondition(node).Status == corev1.ConditionTrue
}

func internalIP(node *corev1.Node) string {
	if found := lists.Find(node.Status.Addresses, func(a *corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); found != nil {
		return found.Address
	}
	return ""
}

func newNodeFinding(code Code, node *corev1.Node, since time.Time, cause, next string) Finding {
	return Finding{
		Code: code, Severity: Problem, Pool: poolOf(node), Node: node.Name, Since: timestamp(since),
		Cause: cause, NextStep: next, subjectKind: "node", subjectName: node.Name,
	}
}

func (o *observed) checkNodes() (findings []Finding) {
	for _, node := range o.nodes {
		if isReady(&node) {
			findings = append(findings, o.checkPressure(&node)...)
		} else {
			findings = append(findings, o.notReadyFinding(&node))
		}
		if !node.Spec.Unschedulable {
			continue
		}
		if since := cordonedSince(&node); o.isPastFaultGracePeriod(since) {
			cause, next := "cordoned, so no new pods are scheduled on it", "run kubectl uncordon "+node.Name
			if state.NewNode(&node).CordonedForRemoval {
				cause, next = "cordoned for a removal that has not finished", "run yurtadm reset or yurtadm apply --prune again"
			}
			findings = append(findings, newNodeFinding(NodeCordoned, &node, since, cause, next))
		}
	}
	return findings
}

func (o *observed) notReadyFinding(node *corev1.Node) Finding {
	ready := kube.NodeReadyCondition(node)
	since := cmp.Or(ready.LastTransitionTime, node.CreationTimestamp).Time
	f := newNodeFinding(NodeNotReady, node, since, "offline", "check the host's power and network, then run journalctl -u kubelet on it")
	if ready.Status == corev1.ConditionFalse {
		f.Cause, f.NextStep = "NotReady: "+oneLine(ready.Message), "run kubectl describe node "+node.Name+", and journalctl -u kubelet on it"
	}
	if !o.isPastFaultGracePeriod(since) {
		f.Severity = transient
	}
	return f
}

func (o *observed) checkPressure(node *corev1.Node) (findings []Finding) {
	nextSteps := map[corev1.NodeConditionType]string{
		corev1.NodeDiskPressure:       "free disk space or inodes on the host",
		corev1.NodeMemoryPressure:     "free memory on the host, or set memory limits for its pods",
		corev1.NodePIDPressure:        "find what is starting too many processes on the host",
		corev1.NodeNetworkUnavailable: "check the pod network (CNI) pod on the node",
	}
	for _, c := range node.Status.Conditions {
		if next := nextSteps[c.Type]; next != "" && c.Status == corev1.ConditionTrue && o.isPastFaultGracePeriod(c.LastTransitionTime.Time) {
			findings = append(findings, newNodeFinding(NodePressure, node, c.LastTransitionTime.Time, withDetail(string(c.Type), c.Message), next))
		}
	}
	return findings
}

// checkAddressConflicts finds the nodes to which the daemon controller denies a serving certificate because of their
// address.
func (o *observed) checkAddressConflicts() (findings []Finding) {
	if o.record == nil {
		return nil
	}
	controlPlanes := lists.Filter(o.nodes, func(node corev1.Node) bool { return isControlPlane(&node) })
	for _, node := range o.nodes {
		ip := internalIP(&node)
		// A Node without EdgeWorkerLabel may be a control plane: yurtadm labels one after its kubelet has registered.
		if ip == "" || isControlPlane(&node) || !metav1.HasLabel(node.ObjectMeta, openyurt.EdgeWorkerLabel) {
			continue
		}
		if o.record.IsAPIServerSAN(ip) || slices.ContainsFunc(controlPlanes, func(controlPlane corev1.Node) bool { return internalIP(&controlPlane) == ip }) {
			findings = append(findings, newNodeFinding(NodeAddressConflict, &node, time.Time{},
				"its address "+ip+" is also an address of the API server, so its kubelet gets no new serving certificate, which kubectl logs and exec need",
				"give the host a different address, and run yurtadm apply or join it again"))
		}
	}
	return findings
}

// checkPortFilters reports the port filter condition that yurt-node sets on each Node. The filter lets only root
// use the loopback ports of the node's local proxies.
func (o *observed) checkPortFilters() (findings []Finding) {
	for _, node := range o.nodes {
		c := lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == nodeconfig.PortFilterCondition })
		if c == nil || c.Status != corev1.ConditionTrue {
			continue
		}
		const repair = "enable tc filters in its kernel: they need bpf(2) and the modules sch_ingress and cls_bpf"
		severity, cause, next := Problem, "its loopback ports have no filter, so any user of the host can impersonate the node", repair
		switch c.Reason {
		case nodeconfig.FilterClientsOnly:
			severity, cause, next = Warning, "any user of the host can listen on a loopback port whose service is down", "set net.ipv4.tcp_syncookies to 1"
		case nodeconfig.FilterByNftables:
			severity, cause = Warning, "only nftables rules reserve its loopback ports for root, and flushing the ruleset removes them for a second"
		}
		f := newNodeFinding(LoopbackPortsExposed, &node, c.LastTransitionTime.Time, withDetail(cause, c.Message), next)
		f.Severity = severity
		findings = append(findings, f)
	}
	return findings
}

// cordonedSince returns zero if the time is unknown. Kubernetes sets no timestamp on the taint, so this uses
// the last change by the field manager of spec.unschedulable.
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
