// Package pool applies each NodePool's labels, annotations and taints to its nodes, and counts the nodes.
// Those are the pool's attributes. A node's appliedAnnotation records the ones that it has been given.
package pool

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

const (
	// NodeIndex is the field by which the manager's cache finds the nodes of a pool.
	NodeIndex = "pool"
	// noPool is the index key of the nodes that are in no pool but still have a pool's attributes. It is
	// not a valid pool name.
	noPool = "(none)"
)

// Setup adds the controller to a manager. Do not use it where OpenYurt's yurt-manager runs.
func Setup(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Node{}, NodeIndex, poolOf); err != nil {
		return err
	}
	enqueuePool := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, node client.Object) (requests []reconcile.Request) {
		for _, name := range poolOf(node) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Name: name}})
		}
		return requests
	})
	changed := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return hasRelevantChange(e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node))
	}}
	return builder.ControllerManagedBy(mgr).Named("pool").
		For(&openyurt.NodePool{}).
		Watches(&corev1.Node{}, enqueuePool, builder.WithPredicates(changed)).
		Complete(&reconciler{client: mgr.GetClient(), events: mgr.GetEventRecorder("pool")})
}

func poolOf(node client.Object) []string {
	if pool := node.GetLabels()[openyurt.NodePoolLabel]; pool != "" {
		return []string{pool}
	}
	if node.GetAnnotations()[appliedAnnotation] != "" {
		return []string{noPool}
	}
	return nil
}

// hasRelevantChange ignores heartbeats, and the labels that a rollout sets on every node.
func hasRelevantChange(a, b *corev1.Node) bool {
	isSubset := func(x, y map[string]string) bool {
		for key, value := range x {
			if other, ok := y[key]; (!ok || other != value) && !strings.HasPrefix(key, v1alpha1.NodeLabelPrefix) {
				return false
			}
		}
		return true
	}
	return IsReady(a) != IsReady(b) || !isSubset(a.Labels, b.Labels) || !isSubset(b.Labels, a.Labels) ||
		!maps.Equal(a.Annotations, b.Annotations) || !equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints)
}

// IsReady reports whether a node's Ready condition is true.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

type reconciler struct {
	client client.Client
	events events.EventRecorder
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var pool openyurt.NodePool
	if err := r.client.Get(ctx, request.NamespacedName, &pool); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.MatchingFields{NodeIndex: request.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, err
	}
	if pool.Name == "" {
		// The pool does not exist. Nodes keep their site and taints if their pool is deleted, which also happens when
		// its CRD is deleted. Only the attributes from another pool are removed.
		nodes.Items = slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return appliedAttributes(&node).Pool == request.Name })
	}
	return reconcile.Result{}, errors.Join(r.applyToNodes(ctx, &pool, nodes.Items), r.updateStatus(ctx, &pool, nodes.Items))
}

func (r *reconciler) applyToNodes(ctx context.Context, pool *openyurt.NodePool, nodes []corev1.Node) error {
	wanted, reserved := attributesOf(pool)
	if len(reserved) > 0 {
		r.events.Eventf(pool, nil, corev1.EventTypeWarning, "ReservedKey", "Apply", "A NodePool cannot set the reserved keys %.900s on its nodes. Remove them from the spec.", strings.Join(reserved, ", "))
	}
	var errs []error
	for i := range nodes {
		if wanted.isEmpty() && nodes[i].Annotations[appliedAnnotation] == "" {
			continue
		}
		node := nodes[i].DeepCopy()
		if err := wanted.apply(node); err != nil {
			return err
		}
		if !hasRelevantChange(&nodes[i], node) {
			continue
		}
		// A patch replaces the whole list of taints, so it must not be based on a stale copy.
		err := r.client.Patch(ctx, node, client.MergeFromWithOptions(&nodes[i], client.MergeFromWithOptimisticLock{}))
		if apierrors.IsInvalid(err) {
			r.events.Eventf(pool, nil, corev1.EventTypeWarning, "Invalid", "Apply", "NodePool has invalid labels, annotations or taints. Fix its spec: %.900s", err.Error())
			break
		}
		errs = append(errs, client.IgnoreNotFound(err))
	}
	return errors.Join(errs...)
}

func (r *reconciler) updateStatus(ctx context.Context, pool *openyurt.NodePool, nodes []corev1.Node) error {
	var status openyurt.NodePoolStatus
	for i := range nodes {
		status.Nodes = append(status.Nodes, nodes[i].Name)
		if IsReady(&nodes[i]) {
			status.ReadyNodeNum++
		} else {
			status.UnreadyNodeNum++
		}
	}
	slices.Sort(status.Nodes)
	if pool.Name == "" || equality.Semantic.DeepEqual(pool.Status, status) {
		return nil
	}
	pool.Status = status
	// After a conflict, the newer pool triggers another reconcile.
	if err := r.client.Status().Update(ctx, pool); !apierrors.IsConflict(err) {
		return client.IgnoreNotFound(err)
	}
	return nil
}
