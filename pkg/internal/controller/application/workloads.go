package application

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pods"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pool"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// workloads are the workloads and pods of one namespace. They may be shared with a cache.
type workloads struct {
	all          []workload
	statefulSets []appsv1.StatefulSet
	// pods have not finished, and are sorted by name. pullPods only pull images.
	pods, pullPods []corev1.Pod
	// misplaced are the pods on a node that has left the pool. health finds them.
	misplaced []*corev1.Pod
}

type workload struct {
	kind string
	client.Object
}

func readWorkloads(ctx context.Context, api client.Reader, namespace string) (*workloads, error) {
	var (
		deployments  appsv1.DeploymentList
		statefulSets appsv1.StatefulSetList
		daemonSets   appsv1.DaemonSetList
		allPods      corev1.PodList
	)
	if err := errors.Join(lists.Map([]client.ObjectList{&deployments, &statefulSets, &daemonSets, &allPods}, func(list client.ObjectList) error {
		return api.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	})...); err != nil {
		return nil, err
	}
	w := &workloads{statefulSets: statefulSets.Items, all: slices.Concat(
		lists.Map(deployments.Items, func(object appsv1.Deployment) workload { return workload{"Deployment", &object} }),
		lists.Map(statefulSets.Items, func(object appsv1.StatefulSet) workload { return workload{"StatefulSet", &object} }),
		lists.Map(daemonSets.Items, func(object appsv1.DaemonSet) workload { return workload{"DaemonSet", &object} }),
	)}
	slices.SortFunc(allPods.Items, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	for _, pod := range allPods.Items {
		if metav1.HasLabel(pod.ObjectMeta, v1alpha1.PullLabel) {
			w.pullPods = append(w.pullPods, pod)
		} else if !podutil.IsPodTerminal(&pod) {
			w.pods = append(w.pods, pod)
		}
	}
	return w, nil
}

// ofRelease returns the workloads that a Helm release has created.
func (w *workloads) ofRelease(name string) (versions []v1alpha1.WorkloadVersion) {
	for _, object := range w.all {
		if object.GetAnnotations()["meta.helm.sh/release-name"] == name && object.GetDeletionTimestamp() == nil && metav1.GetControllerOfNoCopy(object) == nil {
			versions = append(versions, v1alpha1.WorkloadVersion{Kind: object.kind, Name: object.GetName(), Generation: object.GetGeneration()})
		}
	}
	return versions
}

// health checks the expected workloads. notReadyNodeWithPod is a node that has a pod and is not Ready.
func (w *workloads) health(ctx context.Context, nodes client.Reader, expected []v1alpha1.WorkloadVersion) (health rollout.ReleaseHealth, notReadyNodeWithPod string, err error) {
	for i := range w.pods {
		pod, node := &w.pods[i], &corev1.Node{}
		if pod.Spec.NodeName != "" {
			if err := nodes.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
				return health, "", err
			}
		}
		switch {
		case node.Name != "" && node.Labels[openyurt.NodePoolLabel] != releaseKeyOf(pod).pool:
			if pod.DeletionTimestamp == nil {
				w.misplaced = append(w.misplaced, pod)
			}
		case pod.Spec.NodeName != "" && !pool.IsReady(node):
			notReadyNodeWithPod = pod.Spec.NodeName
		default:
			health.Pods = append(health.Pods, rollout.ReleasePod{Pod: pods.Observe(pod), NodeReadySince: kube.NodeReadyCondition(node).LastTransitionTime.Time})
		}
	}
	for _, version := range expected {
		found := lists.Find(w.all, func(object *workload) bool { return object.kind == version.Kind && object.GetName() == version.Name })
		// An earlier generation is from a cache that is out of date, or the workload was deleted and created again.
		if found == nil || found.GetGeneration() < version.Generation {
			health.Problem, health.IsWorkloadMissing = fmt.Sprintf("%s %s is missing", version.Kind, version.Name), true
			break
		}
		if health.Problem == "" {
			if health.Problem, err = found.describeProblem(); err != nil {
				break
			}
		}
	}
	return health, notReadyNodeWithPod, err
}

// describeProblem applies the rules of helm --wait, and returns "" for a workload that is ready.
func (w workload) describeProblem() (string, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(w.Object)
	if err != nil {
		return "", err
	}
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind(w.kind))
	result, err := kstatus.Compute(object)
	if err != nil || result.Status == kstatus.CurrentStatus {
		return "", err
	}
	return fmt.Sprintf("%s %s is not ready (%s)", w.kind, w.GetName(), result.Message), nil
}

// findPodBlockingStatefulSet returns an outdated pod that is not ready, or nil. A StatefulSet does not replace such a
// pod, so neither a repair nor a rollback would take effect. While an updated pod is not ready, it is right to wait.
func (w *workloads) findPodBlockingStatefulSet() *corev1.Pod {
	for i := range w.statefulSets {
		set := &w.statefulSets[i]
		strategy := set.Spec.UpdateStrategy
		isPartitioned := strategy.RollingUpdate != nil && strategy.RollingUpdate.Partition != nil && *strategy.RollingUpdate.Partition > 0
		if strategy.Type != appsv1.RollingUpdateStatefulSetStrategyType || isPartitioned || set.Status.ObservedGeneration < set.Generation {
			continue
		}
		unready := lists.Filter(w.pods, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, set) && !podutil.IsPodReady(&pod) })
		if len(unready) > 0 && !slices.ContainsFunc(unready, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp != nil || pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision
		}) {
			return &unready[len(unready)-1]
		}
	}
	return nil
}
