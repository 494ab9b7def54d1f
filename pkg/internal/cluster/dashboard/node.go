package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// maxRows limits the tables of nodes and pods. The worst rows come first.
const maxRows = 200

type nodeRow struct {
	*corev1.Node
	Pool, State string
	Health      status.Health
	// Since is when the node got its state.
	Since time.Time
}

type podRow struct {
	*corev1.Pod
	State, Version string
	Health         status.Health
	Restarts       int32
}

type nodePage struct {
	*snapshot
	Node     nodeRow
	Problems []problem
	Pods     truncatedList[podRow]
	Journal  journalQuery
}

func (nodePage) template() string { return "node" }

func unknownNode(name string) page {
	return messagePage{"Node not found", "The cluster has no node named " + name + "."}
}

func newNodePage(r *http.Request, s *snapshot) page {
	node := s.findNode(r.PathValue("name"))
	if node == nil {
		return unknownNode(r.PathValue("name"))
	}
	return nodePage{
		snapshot: s, Node: newNodeRow(node), Pods: s.podRows([]*corev1.Node{node}), Journal: newJournalQuery(r),
		Problems: s.problems(func(f status.Finding) bool { return f.Node == node.Name }),
	}
}

func poolOf(node *corev1.Node) string { return node.Labels[openyurt.NodePoolLabel] }

func newNodeRow(node *corev1.Node) nodeRow {
	ready := kube.NodeReadyCondition(node)
	row := nodeRow{node, poolOf(node), "NotReady", status.HealthProblem, cmp.Or(ready.LastTransitionTime, node.CreationTimestamp).Time}
	switch {
	case ready.Status == corev1.ConditionUnknown:
		row.State = "offline"
	case ready.Status == corev1.ConditionTrue && node.Spec.Unschedulable:
		row.State, row.Health = "Ready, cordoned", status.HealthWarning
	case ready.Status == corev1.ConditionTrue:
		row.State, row.Health = "Ready", status.HealthOK
	}
	return row
}

func nodeRows(nodes []*corev1.Node, limit int) truncatedList[nodeRow] {
	rows := lists.Map(nodes, newNodeRow)
	slices.SortStableFunc(rows, func(a, b nodeRow) int { return compareHealth(a.Health, b.Health) })
	return truncate(rows, limit)
}

func (s *snapshot) podRows(nodes []*corev1.Node) truncatedList[podRow] {
	var rows []podRow
	for _, node := range nodes {
		for _, pod := range s.podsOn[node.Name] {
			row := newPodRow(pod)
			if kube.NodeReadyCondition(node).Status == corev1.ConditionUnknown {
				row.State, row.Health = "unknown: the node is offline", status.HealthWaiting
			}
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b podRow) int {
		return cmp.Or(compareHealth(a.Health, b.Health), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return truncate(rows, maxRows)
}

func newPodRow(pod *corev1.Pod) podRow {
	row := podRow{
		Pod: pod, State: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), Health: status.HealthWaiting,
		Version: apps.Version(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}),
	}
	if pod.Status.Phase == corev1.PodRunning {
		row.State = "not Ready"
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		row.Restarts += container.RestartCount
		switch waiting := container.State.Waiting; {
		case kube.Crashed(container.State):
			row.State, row.Health = "Error", status.HealthProblem
		case waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			row.State, row.Health = waiting.Reason, status.HealthProblem
		}
	}
	switch {
	case pod.DeletionTimestamp != nil:
		row.State, row.Health = "Terminating", status.HealthWaiting
	case pod.Status.Phase == corev1.PodSucceeded:
		row.State, row.Health = "Completed", status.HealthOK
	case pod.Status.Phase == corev1.PodFailed:
		row.Health = status.HealthProblem
	case kube.CheckPodReady(pod) == nil:
		row.State, row.Health = "Running", status.HealthOK
	}
	return row
}
