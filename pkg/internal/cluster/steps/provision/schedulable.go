package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// SetControlPlaneTaint makes the Nodes of control planes accept or refuse workloads, as their roles say. It needs no
// connection to the hosts.
func (b Builder) SetControlPlaneTaint(controlPlanes []*session.Host) *steps.Step {
	// getChanged returns nil if the Node is up to date.
	getChanged := func(ctx context.Context, h *session.Host) (*corev1.Node, error) {
		current := &corev1.Node{}
		if err := b.Session.API.Get(ctx, client.ObjectKey{Name: b.Desired.Record.HostEntry(h.Address).Node}, current); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		desired := current.DeepCopy()
		if setSchedulable(desired, state.FindHost(b.Desired.Record.Spec, h.Address)); equality.Semantic.DeepEqual(current, desired) {
			return nil, nil
		}
		return desired, nil
	}
	return &steps.Step{
		Name: stepid.SetControlPlaneTaint.Named("set control plane taint"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			changed, err := getChanged(ctx, h)
			return changed == nil && err == nil, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				changed, err := getChanged(ctx, h)
				if changed == nil {
					return err
				}
				return b.Session.API.Update(ctx, changed)
			})
		},
	}
}

// ListWorkloads returns the pods on a control plane that do not tolerate its taint, and have not terminated.
func (b Builder) ListWorkloads(ctx context.Context, h *session.Host) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := b.Session.API.List(ctx, &pods, client.MatchingFields{"spec.nodeName": b.Desired.Record.HostEntry(h.Address).Node})
	return lists.Filter(pods.Items, func(pod corev1.Pod) bool {
		terminated := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		static := metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
		return !terminated && !static && !scheduling.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &constants.ControlPlaneTaint, true)
	}), err
}

// DeleteExcludedDaemonPods stops the daemons that do not tolerate the taint of these control planes. Their pods could
// not be replaced, and so would block every later rollout.
func (b Builder) DeleteExcludedDaemonPods(controlPlanes []*session.Host) *steps.Step {
	remaining := func(ctx context.Context, h *session.Host) ([]corev1.Pod, error) {
		var node corev1.Node
		if err := b.Session.API.Get(ctx, client.ObjectKey{Name: b.Desired.Record.HostEntry(h.Address).Node}, &node); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		confirmsDeletion := kube.NodeReadyCondition(&node).Status == corev1.ConditionTrue
		pods, err := b.ListWorkloads(ctx, h)
		return lists.Filter(pods, func(pod corev1.Pod) bool {
			return metav1.HasLabel(pod.ObjectMeta, apps.DaemonLabel) && (pod.DeletionTimestamp == nil || confirmsDeletion)
		}), err
	}
	return &steps.Step{
		Name: stepid.DeleteExcludedDaemonPods.Named("delete daemon pods that do not tolerate the taint"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			pods, err := remaining(ctx, h)
			return len(pods) == 0 && err == nil, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return await.Until(ctx, "daemon pods to stop on "+h.Address, 5*time.Minute, func(ctx context.Context) error {
				pods, err := remaining(ctx, h)
				for _, pod := range pods {
					if pod.DeletionTimestamp == nil {
						err = errors.Join(err, client.IgnoreNotFound(b.Session.API.Delete(ctx, &pod)))
					}
					err = errors.Join(err, fmt.Errorf("pod %s/%s still exists", pod.Namespace, pod.Name))
				}
				return err
			})
		},
	}
}

// setSchedulable also sets the label that excludes a control plane from load balancers. With that label, a cluster of
// only control planes would have no node for a LoadBalancer Service.
func setSchedulable(node *corev1.Node, listed *clusterfile.Host) {
	if listed.Schedulable {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, clusterfile.IsControlPlaneTaint)
	} else {
		addTaints(node, []corev1.Taint{constants.ControlPlaneTaint})
	}
	if value, isListed := listed.Labels[corev1.LabelNodeExcludeBalancers]; isListed || !listed.Schedulable {
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, value)
	} else {
		delete(node.Labels, corev1.LabelNodeExcludeBalancers)
	}
}
