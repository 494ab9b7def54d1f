package provision

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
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
