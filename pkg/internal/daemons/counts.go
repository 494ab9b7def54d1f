package daemons

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	daemoncontroller "k8s.io/kubernetes/pkg/controller/daemon"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// maxListedNodes is how many offline nodes a status lists. The controller uses the same limit.
const maxListedNodes = 10

// PoolStatus is like SubsetStatus, but counts only the pool's nodes. The phase and its causes remain those of the subset.
func (d Daemon) PoolStatus(ctx context.Context, api client.Reader, pool Pool) (*apps.SubsetStatus, error) {
	statuses, err := d.PoolStatuses(ctx, api, []Pool{pool})
	if err != nil {
		return nil, err
	}
	return statuses[0], nil
}

// PoolStatuses returns the PoolStatus of each pool. If some share a subset, it lists the nodes and the daemon's pods
// once to count them.
func (d Daemon) PoolStatuses(ctx context.Context, api client.Reader, pools []Pool) ([]*apps.SubsetStatus, error) {
	statuses := lists.Map(pools, d.SubsetStatus)
	sharesSubset := func(pool Pool) bool { return !d.HasPoolSubset(pool) && d.SubsetStatus(pool) != nil }
	if !slices.ContainsFunc(pools, sharesSubset) {
		return statuses, nil
	}
	var inPools client.ListOption = client.HasLabels{openyurt.NodePoolLabel}
	if len(pools) == 1 {
		inPools = client.MatchingLabels{openyurt.NodePoolLabel: pools[0].Name}
	}
	var nodes corev1.NodeList
	if err := api.List(ctx, &nodes, inPools); err != nil {
		return nil, err
	}
	pods, err := d.listPods(ctx, api)
	if err != nil {
		return nil, err
	}
	nodesIn := lists.GroupBy(nodes.Items, func(node corev1.Node) string { return node.Labels[openyurt.NodePoolLabel] })
	podsOn := lists.GroupBy(pods, func(pod corev1.Pod) string { return pod.Spec.NodeName })
	for i, pool := range pools {
		if sharesSubset(pool) {
			statuses[i] = d.countPool(pool, nodesIn[pool.Name], podsOn)
		}
	}
	return statuses, nil
}

func (d Daemon) listPods(ctx context.Context, api client.Reader) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := api.List(ctx, &pods, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()}, client.HasLabels{apps.RevisionLabel}); err != nil {
		return nil, err
	}
	if d.Spec.TargetRef != nil && d.BaseTemplate != nil {
		var adoptedPods corev1.PodList
		if err := api.List(ctx, &adoptedPods, client.InNamespace(d.Namespace), client.MatchingLabels(d.BaseTemplate.Labels)); err != nil {
			return nil, err
		}
		for _, pod := range adoptedPods.Items {
			if owner := metav1.GetControllerOf(&pod); owner != nil && owner.Kind == "DaemonSet" && owner.Name == d.Spec.TargetRef.Name {
				pods.Items = append(pods.Items, pod)
			}
		}
	}
	return pods.Items, nil
}

func (d Daemon) countPool(pool Pool, nodes []corev1.Node, podsOn map[string][]corev1.Pod) *apps.SubsetStatus {
	subsetStatus := d.SubsetStatus(pool)
	status := subsetStatus.DeepCopy()
	status.Counts, status.OfflineNodes = apps.Counts{}, nil
	template, _ := d.Template(pool) // Without a template, only nodes that have a pod are counted.
	isTarget := func(pod corev1.Pod) bool {
		if revision, labeled := pod.Labels[apps.RevisionLabel]; labeled {
			return revision == subsetStatus.TargetRevision
		}
		// The pod of an adopted DaemonSet has no revision label. It counts as updated if the whole subset is, or if the
		// subset has neither a rollout in progress nor a patch.
		return subsetStatus.Updated == subsetStatus.Desired || subsetStatus.StableRevision == subsetStatus.TargetRevision && d.Subset(pool).Patch == nil
	}
	for _, node := range nodes {
		nodePods := podsOn[node.Name]
		if subset, _ := d.Spec.SubsetOf(&node, apps.PoolLabels{pool.Name: pool.Labels}); subset != subsetStatus.Name || len(nodePods) == 0 && !shouldRun(template, &node) {
			continue
		}
		offline, updated := isOffline(&node), slices.ContainsFunc(nodePods, isTarget)
		ready := slices.ContainsFunc(nodePods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && podutil.IsPodReady(&pod) })
		isNode := func(problem apps.NodeProblem) bool { return problem.Name == node.Name }
		status.Desired++
		status.Updated += oneIf(updated)
		status.Available += oneIf(ready && !offline)
		status.Moving += oneIf(subsetStatus.Moving > 0 && !offline && (!ready || len(nodePods) > 1))
		status.Offline += oneIf(offline)
		status.Blocked += oneIf(slices.ContainsFunc(subsetStatus.BlockedNodes, isNode))
		status.Failed += oneIf(subsetStatus.Failed > 0 && slices.ContainsFunc(subsetStatus.FailedNodes, isNode))
		// OfflineBehind counts the offline nodes that still need the update.
		if offline && !updated {
			if status.OfflineBehind++; len(status.OfflineNodes) < maxListedNodes {
				status.OfflineNodes = append(status.OfflineNodes, node.Name)
			}
		}
	}
	if status.Phase == apps.PhaseOnlyOfflineLeft && status.Updated == status.Desired {
		status.Phase, status.Message = apps.PhaseDone, ""
	}
	return status
}

func shouldRun(template *corev1.PodTemplateSpec, node *corev1.Node) bool {
	if template == nil {
		return false
	}
	run, _ := daemoncontroller.NodeShouldRunDaemonPod(klog.Background(), node, &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: *template}})
	return run
}

func isOffline(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

func oneIf(condition bool) int32 {
	if condition {
		return 1
	}
	return 0
}
