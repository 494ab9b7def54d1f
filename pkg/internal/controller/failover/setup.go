// Package failover moves the pods of a node that is dead according to the other nodes of its site.
package failover

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	workers   = 8
	siteIndex = "failoverSite"
)

// Setup adds the controller to a manager. It reconciles sites, by name.
func Setup(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Node{}, siteIndex, sitesOf); err != nil {
		return err
	}
	enqueueSite := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, node client.Object) []string { return sitesOf(node) })
	changed := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		a, b := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return a.Labels[nodeconfig.SiteLabel] != b.Labels[nodeconfig.SiteLabel] || !equality.Semantic.DeepEqual(a.Status.Conditions, b.Status.Conditions)
	}}
	return builder.TypedControllerManagedBy[string](mgr).Named("failover").
		WithOptions(controller.TypedOptions[string]{
			MaxConcurrentReconciles: workers, RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 10*time.Second),
		}).
		Watches(&corev1.Node{}, enqueueSite, builder.WithPredicates(changed)).
		Complete(&reconciler{
			client: mgr.GetClient(), apiReader: mgr.GetAPIReader(), events: mgr.GetEventRecorder("failover"), now: time.Now, detectors: map[string]detector{},
		})
}

// sitesOf returns the node's site. Nodes without one do not gossip. Such a node is a site of its own while it still
// has a condition to remove.
func sitesOf(node client.Object) []string {
	if site := node.GetLabels()[nodeconfig.SiteLabel]; site != "" {
		return []string{site}
	}
	if conditionOf(node.(*corev1.Node), nodeconfig.DeadCondition) != nil {
		return []string{"node/" + node.GetName()}
	}
	return nil
}
