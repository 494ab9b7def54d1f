package remove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// drain evicts a node's pods, respecting PodDisruptionBudgets. A timeout of zero skips the drain.
//
// kubectl's drain.Helper is not used: it does not report which PodDisruptionBudget blocks, fails at the first server
// error, waits for each pod's full grace period on a dead node, and can exceed its timeout by 100 seconds.
func drain(ctx context.Context, s *session.Session, name string, timeout time.Duration) error {
	var node corev1.Node
	if err := s.API.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil || timeout == 0 {
		return client.IgnoreNotFound(err)
	}
	defer s.Out.StartTask(ui.ClusterTarget, stepid.DrainNode.Named("drain node "+name)).End()
	if !node.Spec.Unschedulable {
		before := client.MergeFrom(node.DeepCopy())
		node.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, state.CordonedForRemovalAnnotation, time.Now().UTC().Format(time.RFC3339))
		if err := s.API.Patch(ctx, &node, before); err != nil {
			return err
		}
	}
	err := await.Until(ctx, "pods to be evicted from node "+name, timeout, func(ctx context.Context) error {
		pods, err := evictablePods(ctx, s, name)
		if err := errors.Join(err, s.API.Get(ctx, client.ObjectKey{Name: name}, &node)); err != nil {
			return err
		}
		var remaining error
		for _, pod := range pods {
			switch {
			case pod.DeletionTimestamp == nil:
				err := cmp.Or(evict(ctx, s, &pod), errors.New("it was evicted"))
				remaining = errors.Join(remaining, fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err))
			case kube.NodeReadyCondition(&node).Status != corev1.ConditionUnknown: // An unreachable node never confirms the deletion.
				remaining = errors.Join(remaining, fmt.Errorf("pod %s/%s is terminating", pod.Namespace, pod.Name))
			}
		}
		return remaining
	})
	if err != nil {
		return fmt.Errorf("%w\nthe node was not removed and is still cordoned; free up capacity for its pods and retry, or skip the drain with --drain-timeout 0\n"+
			"to keep the node, apply a Clusterfile that lists it", err)
	}
	s.Out.Step(stepid.DrainNode.Named("drain node " + name))
	return nil
}

// evictablePods returns a node's pods, except DaemonSet pods and mirror pods.
func evictablePods(ctx context.Context, s *session.Session, node string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := s.API.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node})
	return lists.Filter(pods.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || owner.Kind != "DaemonSet" && owner.Kind != "Node"
	}), err
}

func evict(ctx context.Context, s *session.Session, pod *corev1.Pod) error {
	err := s.API.Evict(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
	if cause, blocked := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); blocked {
		return errors.New(cause.Message)
	}
	return client.IgnoreNotFound(err)
}

// podDataLossWarnings returns the plan's lines for a node's pods that will not be recreated, or that will lose data.
func podDataLossWarnings(ctx context.Context, s *session.Session, node string) (lines []stepid.Name, err error) {
	pods, err := evictablePods(ctx, s, node)
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		switch {
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil:
		case metav1.GetControllerOf(&pod) == nil:
			lines = append(lines, stepid.DeleteUnmanagedPod.Named("delete pod "+name+", which no controller will recreate"))
		case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
			lines = append(lines, stepid.DeleteEmptyDirData.Named("delete emptyDir data of pod "+name))
		}
	}
	return lines, err
}

// Uncordon makes a node schedulable again after a removal has cordoned it.
func Uncordon(ctx context.Context, s *session.Session, name string) error {
	var node corev1.Node
	if err := s.API.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return client.IgnoreNotFound(err)
	}
	before := client.MergeFrom(node.DeepCopy())
	node.Spec.Unschedulable = false
	delete(node.Annotations, state.CordonedForRemovalAnnotation)
	if err := s.API.Patch(ctx, &node, before); err != nil {
		return err
	}
	s.Out.Step(stepid.UncordonNode.Named("uncordon node " + name))
	return nil
}
