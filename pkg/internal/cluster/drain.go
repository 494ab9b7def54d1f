package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// drain evicts a node's pods as their disruption budgets allow. A limit of zero skips it.
func (c *Cluster) drain(ctx context.Context, name string, limit time.Duration) error {
	var node corev1.Node
	if err := c.api.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil || limit == 0 {
		return client.IgnoreNotFound(err)
	}
	defer c.out.Begin(inCluster, "drain node "+name).End()
	before := client.MergeFrom(node.DeepCopy())
	node.Spec.Unschedulable = true
	if err := c.api.Patch(ctx, &node, before); err != nil {
		return err
	}
	err := await.Until(ctx, "the pods to leave node "+name, limit, func(ctx context.Context) error {
		var pods corev1.PodList
		if err := errors.Join(c.api.Get(ctx, client.ObjectKey{Name: name}, &node), c.api.List(ctx, &pods, client.MatchingFields{"spec.nodeName": name})); err != nil {
			return err
		}
		var staying error
		for _, pod := range pods.Items {
			owner := metav1.GetControllerOf(&pod)
			switch {
			case owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node"):
			case pod.DeletionTimestamp == nil:
				err := cmp.Or(c.evict(ctx, &pod), errors.New("it was evicted"))
				staying = errors.Join(staying, fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err))
			case kube.NodeReady(&node).Status != corev1.ConditionUnknown: // A silent node will never confirm it.
				staying = errors.Join(staying, fmt.Errorf("pod %s/%s is stopping", pod.Namespace, pod.Name))
			}
		}
		return staying
	})
	if err != nil {
		return fmt.Errorf("%w\nthe node stays, cordoned; make room for its pods and try again, or skip the drain with --drain-timeout 0", err)
	}
	c.out.Step("drain node " + name)
	return nil
}

func (c *Cluster) evict(ctx context.Context, pod *corev1.Pod) error {
	err := c.api.Evict(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
	if cause, blocked := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); blocked {
		return errors.New(cause.Message)
	}
	return client.IgnoreNotFound(err)
}
