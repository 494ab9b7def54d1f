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
)

// namedNodes is how many offline nodes a status names, as the controller's does.
const namedNodes = 10

// PoolProgress is Progress with the counts of the pool's nodes alone. Where the pool shares its
// subset, that needs its nodes and the daemon's pods; the phase and its causes stay the subset's.
func (d Daemon) PoolProgress(ctx context.Context, api client.Reader, pool Pool) (*apps.SubsetStatus, error) {
	if d.HasOwn(pool) || d.Progress(pool) == nil {
		return d.Progress(pool), nil
	}
	var nodes corev1.NodeList
	if err := api.List(ctx, &nodes, client.MatchingLabels{openyurt.NodePoolLabel: pool.Name}); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := api.List(ctx, &pods, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()}, client.HasLabels{apps.RevisionLabel}); err != nil {
		return nil, err
	}
	if d.Spec.TargetRef != nil && d.Base != nil {
		var unmoved corev1.PodList
		if err := api.List(ctx, &unmoved, client.InNamespace(d.Namespace), client.MatchingLabels(d.Base.Labels)); err != nil {
			return nil, err
		}
		for _, pod := range unmoved.Items {
			if owner := metav1.GetControllerOf(&pod); owner != nil && owner.Kind == "DaemonSet" && owner.Name == d.Spec.TargetRef.Name {
				pods.Items = append(pods.Items, pod)
			}
		}
	}
	return d.countPool(pool, nodes.Items, pods.Items), nil
}

func (d Daemon) countPool(pool Pool, nodes []corev1.Node, pods []corev1.Pod) *apps.SubsetStatus {
	whole := d.Progress(pool)
	status := whole.DeepCopy()
	status.Counts, status.OfflineNodes = apps.Counts{}, nil
	template, _ := d.Template(pool) // Without one, only the nodes that have a pod count.
	podsOn := map[string][]corev1.Pod{}
	for _, pod := range pods {
		podsOn[pod.Spec.NodeName] = append(podsOn[pod.Spec.NodeName], pod)
	}
	isTarget := func(pod corev1.Pod) bool {
		if revision, moved := pod.Labels[apps.RevisionLabel]; moved {
			return revision == whole.TargetRevision
		}
		// The pod of an adopted DaemonSet does not say which revision it is.
		return whole.Updated == whole.Desired || whole.StableRevision == whole.TargetRevision && d.Subset(pool).Patch == nil
	}
	for _, node := range nodes {
		has := podsOn[node.Name]
		if subset, _ := d.Spec.SubsetOf(&node, apps.PoolLabels{pool.Name: pool.Labels}); subset != whole.Name || len(has) == 0 && !shouldRun(template, &node) {
			continue
		}
		offline, updated := isOffline(&node), slices.ContainsFunc(has, isTarget)
		ready := slices.ContainsFunc(has, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && podutil.IsPodReady(&pod) })
		isNode := func(problem apps.NodeProblem) bool { return problem.Name == node.Name }
		status.Desired++
		status.Updated += oneIf(updated)
		status.Available += oneIf(ready && !offline)
		status.Moving += oneIf(whole.Moving > 0 && !offline && (!ready || len(has) > 1))
		status.Offline += oneIf(offline)
		status.Blocked += oneIf(slices.ContainsFunc(whole.BlockedNodes, isNode))
		status.Failed += oneIf(whole.Failed > 0 && slices.ContainsFunc(whole.FailedNodes, isNode))
		if offline && !updated {
			if status.OfflineBehind++; len(status.OfflineNodes) < namedNodes {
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

func oneIf(holds bool) int32 {
	if holds {
		return 1
	}
	return 0
}
